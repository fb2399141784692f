"""Detects repetition loops, in which a model generates the same text again and again."""

import re
from typing import NamedTuple

import numpy as np

from endonym.checks.normalization import normalize_answer
from endonym.checks.repetition import repeated_characters
from endonym.text.characters import to_code_points
from endonym.text.dedup_normalize import hash_words
from endonym.text.ngrams import repeated_ngram_fractions

MIN_COPIES = 4
MAX_PERIOD_CHARS = 1024
MIN_LOOP_CHARS = 60
PROSE_LOOP_THRESHOLD = 0.3
"""The repeated fraction at which prose counts as a loop."""
STRUCTURED_LOOP_THRESHOLD = 0.55
"""The repeated fraction at which naturally repetitive text, such as a calculation, counts."""

_TABLE_LAYOUT = re.compile(r"[-=_*|:─ ]{8,250}")  # a table's lines and padding
_MARKUP = re.compile(r"\\(?:begin|end)\{\w+\*?\}|\\[a-zA-Z]+|\]\([^()\s]*\)")  # LaTeX and links
_NUMBER = re.compile(r"\d+(?: \d{3}\b)*")
_PRIVATE_USE_START = 0xF0000
_TAIL_CHARS = 200


class Loop(NamedTuple):
    """The position of an exact loop in a text."""

    start: int
    """The index of its first character."""
    period: int
    """The number of characters in one copy."""


def find_loop(text: str) -> Loop | None:
    """Find the earliest exact loop: 4 or more consecutive copies, of 60 or more characters in all.

    Of two loops that start together, the one with the shorter period is returned.
    """
    codepoints = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    loops = []
    for period in range(1, min(MAX_PERIOD_CHARS, len(codepoints) // MIN_COPIES) + 1):
        # Inside a loop, every character equals the character one period later.
        copies = max(MIN_COPIES, (MIN_LOOP_CHARS + period - 1) // period)
        is_repeated = codepoints[:-period] == codepoints[period:]
        start = is_repeated.tobytes().find(b"\1" * (period * (copies - 1)))
        if start >= 0:
            loops.append(Loop(start, period))
    return min(loops, default=None)


def has_exact_loop(text: str) -> bool:
    """Return whether `find_loop` finds a loop, not counting the lines and padding of a table."""
    return find_loop(_TABLE_LAYOUT.sub(" ", text)) is not None


def has_approximate_loop(
    text: str, threshold: float = PROSE_LOOP_THRESHOLD, cut_off: bool = False
) -> bool:
    """Return whether the text loops with small variations.

    It does if at least the fraction `threshold` of it has already occurred twice. In a text that
    was `cut_off` at the token limit a loop may have only just begun, so its end is also checked by
    itself. Each number counts as one character; otherwise a large number would be a loop of zeros.
    """
    symbols: dict[str, str] = {}

    def to_symbol(number: re.Match[str]) -> str:
        return symbols.setdefault(number[0], chr(_PRIVATE_USE_START + len(symbols) % 2**16))

    simplified = _NUMBER.sub(to_symbol, normalize_answer(_MARKUP.sub(" ", text)))
    is_repeated = repeated_characters(simplified)
    if is_repeated.mean() >= threshold:
        return True
    return bool(cut_off and is_repeated[-_TAIL_CHARS:].mean() >= 0.85)


def is_repetitive(text: str) -> bool:
    """Return whether the text has an exact loop, or a third of its word 4-grams are repeats."""
    return bool(
        find_loop(text)
        or repeated_ngram_fractions(hash_words(to_code_points([text])), 4)[0] >= 1 / 3
    )
