"""Finds the answer in a reply: a letter, a label, a number or a formula."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import regex

from endonym.text.folding import is_unspaced, spaced_fold
from endonym.text.numbers import numbers_in, one_number

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

_FINAL = re.compile(r"####|\\boxed\s*\{")
_ALONE = r"(?<![\p{Latin}\p{N}]|\p{L}['’ʼ-])(%s)(?![\p{Latin}\p{N}]|['’ʼ-]\p{Latin})"
_ANNOUNCED = regex.compile(r"(?r)[^\n][:՝][ *(]*\Z")
_LEADING = regex.compile(r"(?rm)^[ *(]*\Z")
_SET_OFF = regex.compile(r"[ \t]*(?:[.,:;!)\]*\"'”’»}։।。]|$)", regex.MULTILINE)


def normal(text: str) -> str:
    """Text in the signature view: no case or punctuation, but every accent, digit and sign."""
    if (number := one_number(text.strip().rstrip("."), "eng")) is not None:
        return f"{number.normalize():f}"  # or -5 would be 5
    plain = " ".join("".join(map(spaced_fold, text)).split())
    return unicodedata.normalize("NFC", plain or text.strip())


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words."""
    return bool(_whole(normal(phrase)).search(normal(text)))


def _whole(phrase: str) -> regex.Pattern[str]:
    if is_unspaced(phrase):
        return regex.compile(regex.escape(phrase))
    return regex.compile(
        rf"(?<![\p{{L}}\p{{M}}\p{{N}}]){regex.escape(phrase)}(?![\p{{L}}\p{{M}}\p{{N}}])"
    )


def chosen_label(reply: str, labels: Sequence[str]) -> int | None:
    """The one label that the reply names. `Nac ydw` does not name `Ydw` as well."""
    if all(len(label) == 1 and label.isascii() and label.isupper() for label in labels):
        return chosen_letter(reply, labels)
    rest, named = normal(reply), []
    for at in sorted(range(len(labels)), key=lambda at: -len(labels[at])):
        rest, count = _whole(normal(labels[at])).subn("|", rest)
        named += [at] if count else []
    return named[0] if len(named) == 1 else None


def chosen_letter(reply: str, letters: Sequence[str], texts: Sequence[str] = ()) -> int | None:
    """The letter that the reply gives, or else the one of `texts` that it repeats.

    A and I are words too, unless punctuation sets them off. Of several letters, it is the one
    after a colon, or the one that opens a line. A reply that lists them all gives none.
    """
    reply = unicodedata.normalize("NFKC", reply)
    if (only := normal(reply).upper()) in list(letters):
        return letters.index(only)
    found = list(regex.finditer(_ALONE % "|".join(letters), reply))
    sure = [m for m in found if m[1] not in "AI" or _SET_OFF.match(reply, m.end())]
    if not sure and texts and (by_text := chosen_label(reply, texts)) is not None:
        return by_text
    given = sure or found
    announced = [m for m in given if _ANNOUNCED.search(reply, endpos=m.start())]
    leading = [m for m in given if _LEADING.search(reply, endpos=m.start())]
    for some in (given, announced, [m for m in leading if _SET_OFF.match(reply, m.end())]):
        if len(named := {match[1] for match in some}) == 1:
            return letters.index(named.pop())
    return None


def final_number(reply: str, language: str) -> Decimal | None:
    """The number after `####` or in `\\boxed{}`, or else the last one."""
    reply = reply.replace("{,}", ",").replace("\\,", "\u202f")
    reply = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", reply)
    marked = _FINAL.split(reply)[1:]
    if marked and (numbers := numbers_in(marked[-1].strip().partition("\n")[0], language)):
        return numbers[0]
    return next(reversed(numbers_in(reply, language)), None)


def same_number(one: Decimal, other: Decimal) -> bool:
    return abs(one - other) <= Decimal("1e-6")


def same_maths(reply: str, expected: str, language: str) -> bool | None:
    """Whether the reply ends in a value equal to the LaTeX `expected`. None if it has none."""
    from math_verify import parse, verify

    number = one_number(expected, language)
    ending = _FINAL.split(reply)[-1]
    if number is not None and not re.search(r"[\\^$]", ending):
        found = final_number(reply, language)
        return None if found is None else same_number(found, number)
    seconds = 5 if threading.current_thread() is threading.main_thread() else None  # by a signal
    if not (given := parse(reply, parsing_timeout=seconds)):
        return None
    gold = parse(f"\\boxed{{{expected}}}", parsing_timeout=seconds)
    return bool(verify(gold, given, timeout_seconds=seconds))
