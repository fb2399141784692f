"""The signature view as one 64-bit hash for each word.

Each character acts on its word's hash as `hash * times + plus`. Such maps compose, so a character
that folds to several is still one table entry, and NFC and NFD come out the same. A combining mark
only adds, so the order of stacked marks does not matter either. No map but that of a word's first
character touches the two lowest bits, which hold its weight.
"""

import unicodedata
from functools import cache

import numpy as np
from numba import njit
from xxhash import xxh3_64_intdigest

from endonym.text.char_folding import Kind, fold
from endonym.text.ragged import Ragged

WORD = 6
"""The weight of one word of a spaced script. `weight` gives less to a single character."""

_IN_WORD, _LETTER, _MARK, _KNOWN = (np.uint64(1 << bit) for bit in range(4))
_FLAGS = {
    Kind.BREAK: _KNOWN,
    Kind.MARK: _KNOWN | _MARK,
    Kind.LETTER: _KNOWN | _IN_WORD | _LETTER,
    Kind.IDEOGRAPH: _KNOWN | _IN_WORD,
    Kind.SYLLABLE: _KNOWN | _IN_WORD,
}
_WEIGHT_BITS = {Kind.IDEOGRAPH: 1, Kind.SYLLABLE: 2}
_NO_STARTS = np.empty(0, np.int64)


class _Table:
    """Each code point's entry, made when it is first met. All of them would take seconds."""

    def __init__(self, zero_digits: bool) -> None:
        self.zero_digits = zero_digits
        self.flags = np.zeros(0x110000, np.uint8)
        self.maps = np.zeros((0x110000, 2), np.uint64)

    def learn(self, points: np.ndarray) -> None:
        for point in np.unique(points[self.flags[points] == 0]).tolist():
            kind, folded = fold(chr(point), self.zero_digits)
            times, plus = 1, 0
            for character in folded:
                code = ord(character).to_bytes(4)
                factor = 1 if unicodedata.combining(character) else 4 * xxh3_64_intdigest(code) + 1
                times, plus = times * factor, plus * factor + 4 * xxh3_64_intdigest(code, seed=1)
            self.maps[point] = times % 2**64, (plus + _WEIGHT_BITS.get(kind, 0) * times) % 2**64
            self.flags[point] = _FLAGS[kind]  # last, since other threads are reading


_table = cache(_Table)


def words(texts: Ragged, zero_digits: bool = False, starts: np.ndarray = _NO_STARTS) -> Ragged:
    """The hashes of each text's words. `starts`, if given, gets each one's place in its text."""
    table = _table(zero_digits)
    hashes = np.empty(len(texts.values) + 1, np.uint64)  # only written pages take memory
    offsets = np.zeros(len(texts.offsets), np.int64)
    while not _hash_words(*texts, table.flags, table.maps, hashes, offsets, starts):
        table.learn(texts.values)
    return Ragged(hashes[: offsets[-1]], offsets)


@njit(inline="always")
def weight(word: np.uint64) -> int:
    """How much of a word a hash stands for, out of `WORD`."""
    return (WORD, WORD // 2, WORD // 3)[np.int64(word & np.uint64(3))]


@njit(cache=True, nogil=True)
def _hash_words(
    points: np.ndarray,
    bounds: np.ndarray,
    flags: np.ndarray,
    maps: np.ndarray,
    hashes: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
) -> bool:
    """Say whether every character was known. Masks stand in for branches, which mispredict."""
    zero, one = np.uint64(0), np.uint64(1)
    count, known = zero, _KNOWN
    for row in range(len(bounds) - 1):
        state, within = zero, zero
        for at in range(np.uint64(bounds[row]), np.uint64(bounds[row + 1])):
            point = points[at]
            flag = np.uint64(flags[point])
            is_mark = (flag & _MARK) // _MARK
            goes_on = is_mark | (flag & within & _LETTER) // _LETTER
            hashes[count] = state
            count += within & ~goes_on & one
            if len(starts) and not goes_on:
                starts[count] = np.int64(at) - bounds[row]
            state = state * (maps[point, 0] & (zero - goes_on)) + maps[point, 1]
            within = (within & (zero - is_mark)) | (flag & (_IN_WORD | _LETTER))
            known &= flag
        hashes[count] = state
        count += within & one
        offsets[row + 1] = count
    return bool(known)
