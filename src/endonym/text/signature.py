"""The signature view as one 64-bit hash for each word, straight from UTF-8.

Each character acts on its word's hash as `hash * times + plus`. Such maps compose, so a character
that folds to several is still one table entry, and NFC and NFD come out the same. A combining mark
only adds, so the order of stacked marks does not matter either.
"""

import threading
import unicodedata
from functools import cache

import numpy as np
from numba import njit
from xxhash import xxh3_64_intdigest

from endonym.text.folding import Kind, fold
from endonym.text.ragged import Ragged

WORD = 6
"""The weight of one word of a spaced script. `weight` gives less to a single character."""

_BLOCK = 64
_CODE_POINTS = 0x110000
_UNKNOWN, _BREAK, _MARK, _LETTER = (int(kind) for kind in list(Kind)[:4])
_NO_STARTS = np.empty(0, np.int64)


class _Table:
    """Every code point's entry. Blocks are filled when first met: all of them would take seconds."""

    def __init__(self, zero_digits: bool) -> None:
        self.zero_digits = zero_digits
        self.kinds = np.zeros(_CODE_POINTS, np.uint8)
        self.maps = np.zeros((_CODE_POINTS, 2), np.uint64)
        self.lock = threading.Lock()

    def fill(self, block: int) -> None:
        with self.lock:
            for point in range(block * _BLOCK, (block + 1) * _BLOCK):
                kind, folded = fold(chr(point), self.zero_digits)
                times, plus = 1, 0
                for character in folded:
                    code = ord(character).to_bytes(4)
                    factor = 1 if unicodedata.combining(character) else xxh3_64_intdigest(code) | 1
                    times, plus = times * factor, plus * factor + xxh3_64_intdigest(code, seed=1)
                self.maps[point] = times % 2**64, plus % 2**64
                self.kinds[point] = kind  # last, since other threads are reading


_table = cache(_Table)


def words(texts: Ragged, zero_digits: bool = False, starts: np.ndarray = _NO_STARTS) -> Ragged:
    """The hashes of each text's words. `starts`, if given, receives each word's byte offset."""
    table = _table(zero_digits)
    count = len(texts.offsets) - 1
    # Only the pages that are written take memory.
    hashes = np.empty(texts.offsets[-1] - texts.offsets[0] + 1, np.uint64)
    offsets = np.zeros(count + 1, np.int64)
    unknown = np.zeros(_CODE_POINTS // _BLOCK, np.bool_)
    done = 0
    while done < count:
        done = _hash_words(*texts, done, table.kinds, table.maps, hashes, offsets, starts, unknown)
        for block in np.flatnonzero(unknown):
            table.fill(int(block))
        unknown[:] = False
    return Ragged(hashes[: offsets[-1]], offsets)


@njit(inline="always")
def mix(value: np.uint64) -> np.uint64:
    """Spread every bit of `value` over the whole word."""
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(32))


@njit(inline="always")
def weight(word: np.uint64) -> int:
    """How much of a word a hash stands for, out of `WORD`. Its lowest two bits say."""
    return (WORD, WORD // 2, WORD // 3)[np.int64(word & np.uint64(3))]


@njit(inline="always")
def _seal(state: np.uint64, kind: int) -> np.uint64:
    return (mix(state) & ~np.uint64(3)) | np.uint64(kind - _LETTER)


@njit(inline="always")
def decode(data: np.ndarray, at: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The code point at `at` in valid UTF-8, and where the next one starts."""
    u = np.uint64  # unsigned indices spare the check for negative ones
    lead = u(data[at])
    if lead < 0x80:
        return lead, at + u(1)
    point = (lead << u(6)) + u(data[at + u(1)])
    if lead < 0xE0:
        return point - u(0x3080), at + u(2)
    point = (point << u(6)) + u(data[at + u(2)])
    if lead < 0xF0:
        return point - u(0xE2080), at + u(3)
    return (point << u(6)) + u(data[at + u(3)]) - u(0x3C82080), at + u(4)


@njit(cache=True, nogil=True)
def _hash_words(
    data: np.ndarray,
    bounds: np.ndarray,
    first: int,
    kinds: np.ndarray,
    maps: np.ndarray,
    hashes: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    unknown: np.ndarray,
) -> int:
    """Hash texts from `first` on. Stop at one with unknown characters, and say which it is."""
    for row in range(first, len(bounds) - 1):
        at, end = np.uint64(bounds[row]), np.uint64(bounds[row + 1])
        count, state, within, known = offsets[row], np.uint64(0), _BREAK, True
        while at < end:
            point, after = decode(data, at)
            kind = np.int64(kinds[point])
            if kind == _MARK or (kind == _LETTER and within == _LETTER):
                state = state * maps[point, 0] + maps[point, 1]
            elif kind == _UNKNOWN:
                unknown[np.int64(point) // _BLOCK] = True
                known = False
            else:
                if within != _BREAK:
                    hashes[count] = _seal(state, within)
                    count += 1
                state, within = maps[point, 1], kind
                if len(starts):
                    starts[count] = at
            at = after
        if not known:
            return row
        if within != _BREAK:
            hashes[count] = _seal(state, within)
            count += 1
        offsets[row + 1] = count
    return len(bounds) - 1
