"""Kernels for near duplicates: MinHash proposes pairs, and exact Jaccard similarity decides."""

from hashlib import shake_128
from typing import NamedTuple

import numpy as np
from numba import njit

from endonym.text.hash_set import as_set, slot_of, table_size
from endonym.text.ngrams import extend, run_hash
from endonym.text.ragged import Ragged

HASHES = 112
MISS_RATE = 1e-3
"""The most that banding may miss of pairs right at the threshold."""
DEPTH = 16
"""How many kept documents of one bucket a document is compared with: those nearest in length.

Pages of one template share buckets by the thousand, and comparing them all would be quadratic.
"""

_TIMES, _PLUS = np.frombuffer(shake_128().digest(8 * HASHES), "<u4").reshape(2, -1) | np.uint32(1)


class Verdicts(NamedTuple):
    """For each document, the kept one that it is a copy of (or -1), and how similar they are."""

    keeper: np.ndarray
    similarity: np.ndarray


def band_width(threshold: float) -> int:
    """The most hashes in a band, hence the fewest false pairs, that still finds the true ones."""
    missed = {width: (1 - threshold**width) ** (HASHES // width) for width in range(1, 17)}
    return max(width for width, rate in missed.items() if rate <= MISS_RATE)


def band_keys(shingles: Ragged, width: int) -> np.ndarray:
    """A row of keys that are equal only for exact copies, then a row for each band."""
    keys = np.empty((HASHES // width + 1, len(shingles.offsets) - 1), np.uint64)
    _band_keys(*shingles, _TIMES, _PLUS, width, keys)
    return keys


@njit(cache=True, nogil=True)
def _band_keys(
    shingles: np.ndarray,
    bounds: np.ndarray,
    times: np.ndarray,
    plus: np.ndarray,
    width: int,
    keys: np.ndarray,
) -> None:
    least = np.empty(HASHES, np.uint32)
    for row in range(len(bounds) - 1):
        text = shingles[bounds[row] : bounds[row + 1]]
        least[:] = 0xFFFFFFFF
        last = len(text) - 1
        for at in range(0, len(text), 4):  # four at once saves loads and stores of `least`
            a, b = _top(text[at]), _top(text[min(at + 1, last)])
            c, d = _top(text[min(at + 2, last)]), _top(text[min(at + 3, last)])
            for k in range(HASHES):  # in 32 bits, so that this loop runs on vector units
                t, p = times[k], plus[k]
                ab = min(np.uint32(t * a + p), np.uint32(t * b + p))
                least[k] = min(least[k], ab, np.uint32(t * c + p), np.uint32(t * d + p))
        for band in range(1, len(keys)):
            key = np.uint64(band)
            for k in range((band - 1) * width, band * width):
                key = extend(key, np.uint64(least[k]))
            keys[band, row] = key
        keys[0, row] = run_hash(text, 0, len(text))


@njit(inline="always")
def _top(shingle: np.uint64) -> np.uint32:
    return np.uint32(shingle >> np.uint64(32))


@njit(cache=True, nogil=True)
def join(parent: np.ndarray, these: np.ndarray, those: np.ndarray) -> None:
    """Put each pair into one group of a union-find forest. A group's root is its lowest member."""
    for pair in range(len(these)):
        a, b = these[pair], those[pair]
        while parent[a] != parent[b]:
            if parent[a] < parent[b]:
                a, b = b, a
            parent[a], a = parent[b], parent[a]


@njit(cache=True, nogil=True)
def gather(
    source: np.ndarray, starts: np.ndarray, rows: np.ndarray, out: np.ndarray, offsets: np.ndarray
) -> None:
    """Fill these rows of a ragged array from these places in `source`."""
    for at in range(len(rows)):
        into = out[offsets[rows[at]] : offsets[rows[at] + 1]]
        for k in range(len(into)):
            into[k] = source[starts[at] + k]


def judge(shingles: Ragged, protected: np.ndarray, threshold: float) -> Verdicts:
    """Go through the documents in order, and keep each that is not a copy of one already kept.

    Similarity does not chain: a removed document is never a reason to remove another.
    """
    count = len(protected)
    keys = band_keys(shingles, band_width(threshold))[1:]
    buckets = np.unique(keys.T, return_inverse=True)[1].reshape(count, -1)
    verdicts = Verdicts(np.full(count, -1), np.zeros(count))
    table = np.empty(table_size(np.diff(shingles.offsets).max()), np.uint64)
    _judge(*shingles, buckets, protected, threshold, table, *verdicts)
    return verdicts


@njit(inline="always")
def _jaccard(table: np.ndarray, size: int, other: np.ndarray, threshold: float) -> float:
    """The similarity of two sets, or 0 as soon as it cannot reach `threshold`."""
    needed = int(threshold * (size + len(other)) / (1 + threshold))
    shared = len(other)
    if size < needed:
        return 0.0
    for shingle in other:
        shared -= table[slot_of(table, shingle)] == 0
        if shared < needed:
            return 0.0
    return shared / (size + len(other) - shared)


@njit(cache=True, nogil=True)
def _judge(
    shingles: np.ndarray,
    bounds: np.ndarray,
    buckets: np.ndarray,
    protected: np.ndarray,
    threshold: float,
    room: np.ndarray,
    keeper: np.ndarray,
    similarity: np.ndarray,
) -> None:
    count, bands = buckets.shape
    newest = np.full(count * bands, -1, np.int32)  # each bucket is a list of its kept documents
    older = np.empty((count, bands), np.int32)
    sizes = np.empty(count, np.int64)
    compared = np.full(count, -1)
    for row in range(count):
        text = shingles[bounds[row] : bounds[row + 1]]
        table = room[: table_size(len(text))]
        sizes[row] = as_set(text, table)
        for band in range(0 if protected[row] else bands):
            other, depth = newest[buckets[row, band]], 0
            while other >= 0 and depth < DEPTH:
                if compared[other] != row:
                    compared[other] = row
                    distinct = shingles[bounds[other] : bounds[other] + sizes[other]]
                    score = _jaccard(table, sizes[row], distinct, threshold)
                    if score >= threshold and score > similarity[row]:
                        keeper[row], similarity[row] = other, score
                other, depth = older[other, band], depth + 1
        if keeper[row] < 0:
            for band in range(bands):
                older[row, band], newest[buckets[row, band]] = newest[buckets[row, band]], row
