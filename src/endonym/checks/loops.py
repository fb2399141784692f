"""A model that says the same thing over and over."""

import re
from typing import NamedTuple

import numpy as np

from endonym.checks.normalization import normal
from endonym.checks.repetition import repeated_characters
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.ngrams import repeated_shares

COPIES, LONGEST_UNIT, SHORTEST_LOOP = 4, 1024, 60
PARTLY, MOSTLY = 0.3, 0.55
"""Repeated fractions that make a loop: of prose, and of text whose form repeats by nature."""

_LAYOUT = re.compile(r"[-=_*|:─ ]{8,250}")  # a table's rules and padding
_MARKUP = re.compile(r"\\(?:begin|end)\{\w+\*?\}|\\[a-zA-Z]+|\]\([^()\s]*\)")  # LaTeX, and links
_NUMBER = re.compile(r"\d+(?: \d{3}\b)*")
_PRIVATE_USE = 0xF0000
_TAIL = 200  # characters


class Loop(NamedTuple):
    start: int
    unit: int
    """The characters in one copy."""


def find_loop(text: str) -> Loop | None:
    """The earliest run of four or more whole copies of a unit, 60 characters or more in all."""
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    loops = []
    for unit in range(1, min(LONGEST_UNIT, len(points) // COPIES) + 1):
        # In a run, each character is the one that stands a unit later.
        needed = unit * (max(COPIES, -(-SHORTEST_LOOP // unit)) - 1)
        start = (points[:-unit] == points[unit:]).tobytes().find(b"\1" * needed)
        loops += [Loop(start, unit)] if start >= 0 else []
    return min(loops, default=None)


def has_exact_loop(text: str) -> bool:
    """Whether `find_loop` finds one, other than in the rules of a table."""
    return find_loop(_LAYOUT.sub(" ", text)) is not None


def has_varied_loop(text: str, enough: float = PARTLY, cut_off: bool = False) -> bool:
    """Whether the fraction `enough` of the text says for a third time what it has said twice.

    In a text that was `cut_off`, a loop may have only begun, so its end is judged alone as well.
    Each number counts as one character, or a million would be a loop of zeros.
    """
    numbers: dict[str, str] = {}
    plain = _NUMBER.sub(
        lambda found: numbers.setdefault(found[0], chr(_PRIVATE_USE + len(numbers) % 2**16)),
        normal(_MARKUP.sub(" ", text)),
    )
    repeated = repeated_characters(plain)
    return bool(repeated.mean() >= enough or (cut_off and repeated[-_TAIL:].mean() >= 0.85))


def is_repetitive(text: str) -> bool:
    """It loops, or a third of its runs of four words have come before, as in a loop that varies."""
    return bool(find_loop(text) or repeated_shares(words(joined([text])), 4)[0] >= 1 / 3)
