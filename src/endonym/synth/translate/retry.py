"""One item's translation: masked, checked, and redone with feedback until it holds."""

from collections.abc import Callable, Sequence

from endonym.checks.loops import PARTLY
from endonym.client.scheduler import Errand
from endonym.synth.filters.rows import loop_in
from endonym.synth.rows import REFUSED, Fields, Rejected
from endonym.synth.teacher import Teacher
from endonym.synth.translate.placeholders import Masked
from endonym.text.char_folding import split_words

ATTEMPTS = 3
_FEW_WORDS = 4  # may be a name, and the same in both languages
_COPIED = 0.9
_SHORTEST = 0.35  # of the English, in bytes, which differ between scripts less than characters do
_LONG = 80  # bytes

Check = Callable[[list[str]], Errand[Fields]]
"""Given the translated parts, makes the row or raises `Rejected`."""


def translated(
    teacher: Teacher, parts: Sequence[str], check: Check, names: Sequence[str] = ()
) -> Errand[Fields]:
    """Each attempt is a request of its own, and the last goes to the stronger model."""
    masked, feedback = Masked.of(parts, names), ""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            reply = yield from teacher.write(
                "translate",
                masked.text(),
                masked.text(),
                who=teacher.step.stronger or "" if attempt == ATTEMPTS else "",
                seed=attempt,
                temperature=0.3 * (attempt - 1),
                feedback=feedback,
            )
            found = masked.like(reply)
            if not teacher.estimate:
                _check_prose(teacher, masked.prose(), found.prose())
            return (yield from check(found.restored())) | {"attempts": attempt}
        except Rejected as fault:
            if attempt == ATTEMPTS or fault.reason in ("unjudged", "unsolved", REFUSED):
                raise
            feedback = fault.problem
    raise AssertionError


def check_meaning(teacher: Teacher, english: Sequence[str], found: Sequence[str]) -> Errand[None]:
    if not (yield from teacher.passes("translation", {"english": english, "translation": found})):
        problem = "It does not say what the English says, part by part, or is badly written."
        raise Rejected("meaning", problem, "\n".join(found))


def _bytes(prose: str) -> int:
    return len("".join(prose.split()).encode())


def _check_prose(teacher: Teacher, english: list[str], found: list[str]) -> None:
    for ours, theirs in zip(english, found, strict=True):
        known, words = set(split_words(ours)), split_words(theirs)
        if len(known) >= _FEW_WORDS and sum(w in known for w in words) >= _COPIED * len(words):
            raise Rejected("language", "Some or all of it was not translated.", theirs)
        teacher.tongue.check_prose(theirs)
        if (size := _bytes(ours)) >= _LONG and _bytes(theirs) < _SHORTEST * size:
            raise Rejected("cut_off", "It leaves out much of the text.", theirs)
    teacher.tongue.check_prose("\n".join(found))
    if (loop := loop_in(" ".join(found))) and not loop_in(" ".join(english), PARTLY):
        raise loop
