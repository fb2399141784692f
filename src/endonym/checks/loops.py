"""A model that says the same thing over and over."""

from typing import NamedTuple

import numpy as np

from endonym.text.characters import joined
from endonym.text.ngrams import repeated_shares
from endonym.text.signature import words

COPIES, LONGEST_UNIT, SHORTEST_LOOP = 4, 1024, 60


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


def is_repetitive(text: str) -> bool:
    """It loops, or a third of its runs of four words have come before, as in a loop that varies."""
    return bool(find_loop(text) or repeated_shares(words(joined([text])), 4)[0] >= 1 / 3)
