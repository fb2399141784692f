"""Hashes of runs of words."""

import numpy as np
from numba import njit
from xxhash import xxh3_64_intdigest

from endonym.text.dedup_normalize import WORD, weight, words
from endonym.text.hash_set import as_set, table_size
from endonym.text.ragged import Ragged, offsets_of

SHINGLE = 5


@njit(inline="always")
def mix(value: np.uint64) -> np.uint64:
    """Spread every bit of `value` over the whole hash."""
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(32))


@njit(inline="always")
def extend(run: np.uint64, word: np.uint64) -> np.uint64:
    """The hash of a run of words with one more at its end. An empty run is 0."""
    return run * np.uint64(0x9E3779B97F4A7C15) + word


@njit(inline="always")
def run_hash(hashes: np.ndarray, start: int, count: int) -> np.uint64:
    """The hash of `count` words from `start`."""
    run = np.uint64(0)
    for at in range(count):
        run = extend(run, hashes[np.uint64(start + at)])
    return run


def shingles(texts: Ragged, zero_digits: bool = False) -> Ragged:
    """Each text's word 5-grams in order, as hashes that are never 0.

    A shorter text has one shingle, of all its words. One without words has one of its
    characters, so that two different rows of emoji do not become copies.
    """
    hashes, bounds = words(texts, zero_digits)
    counts = np.diff(bounds)
    offsets = offsets_of(np.maximum(counts - SHINGLE + 1, 1))
    values = np.empty(offsets[-1], np.uint64)
    _shingle(hashes, bounds, values, offsets)
    for row in np.flatnonzero(counts == 0):
        values[offsets[row]] = xxh3_64_intdigest(texts.row(int(row)).data) | 1
    return Ragged(values, offsets)


@njit(cache=True, nogil=True)
def _shingle(hashes: np.ndarray, bounds: np.ndarray, out: np.ndarray, offsets: np.ndarray) -> None:
    for row in range(len(bounds) - 1):
        text, into = hashes[bounds[row] : bounds[row + 1]], out[offsets[row] : offsets[row + 1]]
        if len(text) < SHINGLE:
            into[0] = mix(run_hash(text, 0, len(text))) | np.uint64(1)
        else:
            for at in range(len(into)):
                into[at] = mix(run_hash(text, at, SHINGLE)) | np.uint64(1)


def repeated_shares(texts: Ragged, n: int) -> np.ndarray:
    """For texts given as word hashes, the share of n-grams that the same text has had before."""
    shares = np.zeros(len(texts.offsets) - 1)
    _repeated_shares(*texts, n, np.empty(table_size(texts.sizes().max()), np.uint64), shares)
    return shares


@njit(cache=True, nogil=True)
def _repeated_shares(
    hashes: np.ndarray, bounds: np.ndarray, n: int, room: np.ndarray, shares: np.ndarray
) -> None:
    for row in range(len(bounds) - 1):
        text = hashes[bounds[row] : bounds[row + 1]]
        total = 1
        for word in text:
            total += weight(word)
        length = round(n * WORD * len(text) / total)  # more where a character is less than a word
        if len(text) > 2 * length:
            runs = np.empty(len(text) - length + 1, np.uint64)
            for at in range(len(runs)):
                runs[at] = mix(run_hash(text, at, length)) | np.uint64(1)
            shares[row] = 1 - as_set(runs, room[: table_size(len(runs))]) / len(runs)
