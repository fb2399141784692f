"""Detect generated text that repeats itself (a loop) or repeats its prompt (an echo)."""

import regex
from rapidfuzz.fuzz import ratio

from endonym.checks.loops import MOSTLY, PARTLY, SHORTEST_LOOP, find_loop, has_varied_loop
from endonym.checks.normalization import normal
from endonym.checks.repetition import copied_fraction, preface_of_echo
from endonym.synth.rows import RowRejected
from endonym.synth.translate.placeholders import prose_only

_NON_LETTER_RUN = regex.compile(rf"\P{{L}}{{{SHORTEST_LOOP},}}")
_LETTER = regex.compile(r"[\p{L}\p{M}]")
_ECHO_SIMILARITY = 90  # out of 100
_MAX_ANSWER_IN_REQUEST = 0.8


def loop_rejection(prose: str, min_fraction: float = MOSTLY) -> RowRejected | None:
    """Return a rejection if `prose` loops, or None.

    A loop is an exact repetition, or one with variations that fills `min_fraction` of the text.
    Long runs without letters, such as a line of dashes, are ignored.
    """
    text = _NON_LETTER_RUN.sub(" ", " ".join(prose.split()))
    if loop := find_loop(text):
        return RowRejected("loop", "It repeats itself.", text[loop.start :])
    if len(_LETTER.findall(text)) >= SHORTEST_LOOP and has_varied_loop(text, min_fraction):
        return RowRejected("loop", "It repeats itself.", text)
    return None


def check_no_loop(text: str) -> None:
    """Reject text that the teacher wrote, for any turn, if even a part of it loops."""
    if rejection := loop_rejection(prose_only(text), PARTLY):
        raise rejection


def is_echo(reply: str, source: str) -> bool:
    """Return whether `reply` nearly equals `source`, or is all of it after a short preface."""
    reply, source = normal(reply), normal(source)
    return ratio(reply, source) > _ECHO_SIMILARITY or preface_of_echo(reply, source) is not None


def copies_input(text: str, user_input: str, template: str) -> bool:
    """Return whether `text` echoes the teacher's whole input, or its passage or its question.

    In backtranslation, a request that contains most of its own answer counts too.
    """
    passage, _, question = user_input.rpartition("\n\n")
    if any(is_echo(text, part) for part in (user_input, passage, question) if part):
        return True
    if template != "backtranslate":
        return False
    return copied_fraction(normal(user_input), normal(text)) > _MAX_ANSWER_IN_REQUEST
