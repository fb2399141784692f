"""Finds the word n-grams of reference texts, such as benchmark items, in other texts.

An n-gram is the shortest run that weighs n words, so it spans more characters in a script without
spaces. A reference that is shorter counts as one n-gram, from `SHORTEST` words up.

Each n-gram's first five hashes are its anchor. Searching costs one Bloom test for each word, and
only behind an anchor are longer runs looked up.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit

from endonym.text.characters import characters
from endonym.text.dedup_normalize import WORD, weight, words
from endonym.text.ngrams import extend, run_hash
from endonym.text.ragged import Ragged

SHORTEST = 5
_BITS_PER_ENTRY = 32


class Ngrams(NamedTuple):
    """N-grams of reference texts."""

    keys: np.ndarray
    anchors: np.ndarray
    rows: np.ndarray
    """Which text each is from."""

    @classmethod
    def joined(cls, parts: Sequence["Ngrams"]) -> "Ngrams":
        """Several lists as one."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Index(NamedTuple):
    """N-grams to look for. Each belongs to a numbered group, such as its benchmark."""

    bits: np.ndarray
    keys: np.ndarray
    groups: np.ndarray

    def save(self, folder: Path) -> None:
        """Store the index for other workers."""
        for name, array in self._asdict().items():
            np.save(folder / f"{name}.npy", array)

    @classmethod
    def load(cls, folder: Path) -> "Index":
        """Map a stored index into memory."""
        return cls(*(np.load(folder / f"{name}.npy", "c").view(np.ndarray) for name in cls._fields))


class Overlaps(NamedTuple):
    """What a search found."""

    first: np.ndarray
    """For each text: the index entry of its first match or -1, and that match's span in words."""
    groups: np.ndarray
    """For each text and group, whether they share an n-gram."""
    entries: np.ndarray
    """For each index entry, whether some text holds it."""


def ngrams(references: pa.Array, n: int, whole_if_short: np.ndarray) -> Ngrams:
    """The n-grams of each text."""
    parts, done = [Ngrams(np.empty(0, np.uint64), np.empty(0, np.uint64), np.empty(0, int))], 0
    for texts in map(words, characters(references)):
        keys, anchors, rows = (np.empty(len(texts.values), array.dtype) for array in parts[0])
        count = _list_ngrams(*texts, n, whole_if_short[done:], keys, anchors, rows)
        parts.append(Ngrams(keys[:count], anchors[:count], rows[:count] + done))
        done += len(texts.offsets) - 1
    return Ngrams.joined(parts)


def build_index(found: Ngrams, groups: np.ndarray) -> tuple[Index, np.ndarray]:
    """An index with one entry for each n-gram and group, and the entry of each of `found`."""
    order = np.lexsort([groups, found.keys])
    keys, groups = found.keys[order], groups[order]
    new = np.concatenate([[True], (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])])
    entries = np.empty(len(order), np.int64)
    entries[order] = np.cumsum(new) - 1
    bits = np.zeros(2 ** int(_BITS_PER_ENTRY * new.sum() // 64).bit_length(), np.uint64)
    _set_bits(bits, np.concatenate([found.keys, found.anchors]))
    return Index(bits, keys[new], groups[new].astype(np.int64)), entries


def search(index: Index, texts: pa.ChunkedArray, n: int) -> Overlaps:
    """Look for the index's n-grams in each text."""
    first = np.full((len(texts), 3), -1)
    groups = np.zeros((len(texts), index.groups.max() + 1), bool)
    entries = np.zeros(len(index.keys), bool)
    done = 0
    for part in map(words, characters(texts)):
        _search(*part, n, *index, first[done:], groups[done:], entries)
        done += len(part.offsets) - 1
    return Overlaps(first, groups, entries)


def quote(texts: pa.ChunkedArray, spans: np.ndarray) -> Iterator[str]:
    """Each text's span of words, as it was written."""
    bounds = iter(spans)
    for part in characters(texts):
        starts = np.empty(len(part.values) + 1, np.int64)
        places = Ragged(starts, words(part, starts=starts).offsets)
        for row in range(len(part.offsets) - 1):
            (first, after), begins = next(bounds), places.row(row)
            end = begins[after] if after < len(begins) else None
            yield part.row(row)[begins[first] : end].tobytes().decode("utf-32-le").strip()


@njit(inline="always")
def _place(bits: np.ndarray, key: np.uint64) -> tuple[np.uint64, np.uint64]:
    """A key's word in the Bloom filter, and its two bits there. Its lowest bits are not random."""
    u = np.uint64
    word = (key >> u(32)) & u(len(bits) - 1)
    return word, (u(1) << ((key >> u(26)) & u(63))) | (u(1) << ((key >> u(20)) & u(63)))


@njit(inline="always")
def _maybe(bits: np.ndarray, key: np.uint64) -> bool:
    word, mask = _place(bits, key)
    return bool(bits[word] & mask == mask)


@njit(cache=True, nogil=True)
def _set_bits(bits: np.ndarray, keys: np.ndarray) -> None:
    for key in keys:
        word, mask = _place(bits, key)
        bits[word] |= mask


@njit(cache=True, nogil=True)
def _list_ngrams(
    hashes: np.ndarray,
    bounds: np.ndarray,
    n: int,
    whole_if_short: np.ndarray,
    keys: np.ndarray,
    anchors: np.ndarray,
    rows: np.ndarray,
) -> int:
    count = 0
    for row in range(len(bounds) - 1):
        for start in range(bounds[row], bounds[row + 1]):
            run, total, at = np.uint64(0), 0, start
            while total < n * WORD and at < bounds[row + 1]:
                run, total, at = extend(run, hashes[at]), total + weight(hashes[at]), at + 1
            whole = start == bounds[row] and whole_if_short[row] and total >= SHORTEST * WORD
            if total < n * WORD and not whole:
                break
            keys[count], anchors[count], rows[count] = run, run_hash(hashes, start, SHORTEST), row
            count += 1
    return count


@njit(cache=True, nogil=True)
def _search(
    hashes: np.ndarray,
    bounds: np.ndarray,
    n: int,
    bits: np.ndarray,
    keys: np.ndarray,
    groups: np.ndarray,
    first: np.ndarray,
    found_groups: np.ndarray,
    found_entries: np.ndarray,
) -> None:
    candidates = np.empty(len(hashes), np.int64)
    for row in range(len(bounds) - 1):
        text = hashes[bounds[row] : bounds[row + 1]]
        count = 0
        for start in range(len(text) - SHORTEST + 1):  # without a branch, so that loads overlap
            candidates[count] = start
            count += _maybe(bits, run_hash(text, start, SHORTEST))
        for start in candidates[:count]:
            run, total, at = np.uint64(0), 0, start
            while total < n * WORD and at < len(text):
                run, total, at = extend(run, text[at]), total + weight(text[at]), at + 1
                if total < SHORTEST * WORD or not _maybe(bits, run):
                    continue
                entry = np.searchsorted(keys, run)
                while entry < len(keys) and keys[entry] == run:
                    found_entries[entry] = found_groups[row, groups[entry]] = True
                    if first[row, 0] < 0:
                        first[row, 0], first[row, 1], first[row, 2] = entry, start, at
                    entry += 1
