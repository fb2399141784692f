"""An index that finds the word n-grams of reference texts, such as benchmark items, in other texts.

An n-gram is the shortest run of tokens whose weights add up to n words. A character of a script
without spaces weighs less than a word, so an n-gram has more tokens there. A reference that is
shorter than n words can count as one n-gram, if it has at least `MIN_WORDS` words.

The hash of an n-gram's first five tokens is its anchor. A search costs one Bloom filter test for
each token, and longer runs are looked up only where an anchor matches.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit

from endonym.text.characters import iter_code_points
from endonym.text.dedup_normalize import FULL_WORD_WEIGHT, hash_words, word_weight
from endonym.text.ngrams import extend_ngram_hash, ngram_hash
from endonym.text.ragged import Ragged

MIN_WORDS = 5
_BLOOM_BITS_PER_ENTRY = 32


class Ngrams(NamedTuple):
    """The n-grams of reference texts, as three arrays of equal length."""

    keys: np.ndarray
    """The hash of each n-gram."""
    anchors: np.ndarray
    """The hash of its first five tokens."""
    rows: np.ndarray
    """The index of the text that it comes from."""

    @classmethod
    def concatenate(cls, parts: Sequence["Ngrams"]) -> "Ngrams":
        """Join several lists of n-grams, without renumbering their `rows`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class NgramIndex(NamedTuple):
    """The n-grams to search for. Each entry belongs to a numbered group, such as its benchmark."""

    bits: np.ndarray
    """A Bloom filter of all the keys and anchors."""
    keys: np.ndarray
    """(entries,): the n-grams' hashes, sorted."""
    groups: np.ndarray
    """(entries,): the group of each entry."""

    def save(self, folder: Path) -> None:
        """Write the index to `folder`, so that other workers can load it."""
        for name, array in self._asdict().items():
            np.save(folder / f"{name}.npy", array)

    @classmethod
    def load(cls, folder: Path) -> "NgramIndex":
        """Memory-map an index that `save` wrote."""
        return cls(*(np.load(folder / f"{name}.npy", "c").view(np.ndarray) for name in cls._fields))


class SearchResult(NamedTuple):
    """The matches between some texts and an index."""

    first: np.ndarray
    """(texts, 3): the index entry, start token and end token of each text's first match, or -1."""
    groups: np.ndarray
    """(texts, groups): whether the text contains an n-gram of the group."""
    entries: np.ndarray
    """(entries,): whether any text contains the entry."""


def extract_ngrams(references: pa.Array, n: int, whole_if_short: np.ndarray) -> Ngrams:
    """List the n-grams of each reference text.

    `whole_if_short` says, for each text, whether it counts as one n-gram if it has under `n` words.
    """
    parts = [Ngrams(np.empty(0, np.uint64), np.empty(0, np.uint64), np.empty(0, int))]
    offset = 0
    for batch in map(hash_words, iter_code_points(references)):
        keys, anchors, rows = (np.empty(len(batch.values), array.dtype) for array in parts[0])
        count = _list_ngrams(*batch, n, whole_if_short[offset:], keys, anchors, rows)
        parts.append(Ngrams(keys[:count], anchors[:count], rows[:count] + offset))
        offset += len(batch.offsets) - 1
    return Ngrams.concatenate(parts)


def is_searchable(texts: Sequence[str]) -> np.ndarray:
    """Return whether each text is long enough to be found inside another: `MIN_WORDS` words."""
    ngrams = extract_ngrams(
        pa.array(texts, pa.large_string()), MIN_WORDS, np.zeros(len(texts), bool)
    )
    return np.bincount(ngrams.rows, minlength=len(texts)) > 0


def build_index(ngrams: Ngrams, groups: np.ndarray) -> tuple[NgramIndex, np.ndarray]:
    """Build an index that has one entry for each distinct pair of n-gram and group.

    Returns the index, and the position of the entry for each element of `ngrams`.
    """
    order = np.lexsort([groups, ngrams.keys])
    keys, groups = ngrams.keys[order], groups[order]
    is_new = np.concatenate([[True], (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])])
    entries = np.empty(len(order), np.int64)
    entries[order] = np.cumsum(is_new) - 1
    bits = np.zeros(2 ** int(_BLOOM_BITS_PER_ENTRY * is_new.sum() // 64).bit_length(), np.uint64)
    _bloom_add(bits, np.concatenate([ngrams.keys, ngrams.anchors]))
    return NgramIndex(bits, keys[is_new], groups[is_new].astype(np.int64)), entries


def search_index(index: NgramIndex, texts: pa.ChunkedArray, n: int) -> SearchResult:
    """Search each text for the index's n-grams."""
    first = np.full((len(texts), 3), -1)
    groups = np.zeros((len(texts), index.groups.max() + 1), bool)
    entries = np.zeros(len(index.keys), bool)
    offset = 0
    for batch in map(hash_words, iter_code_points(texts)):
        _search(*batch, n, *index, first[offset:], groups[offset:], entries)
        offset += len(batch.offsets) - 1
    return SearchResult(first, groups, entries)


def quote_spans(texts: pa.ChunkedArray, spans: np.ndarray) -> Iterator[str]:
    """Yield the original text of one span in each text. `spans` is (texts, 2), in tokens."""
    remaining_spans = iter(spans)
    for batch in iter_code_points(texts):
        starts = np.empty(len(batch.values) + 1, np.int64)
        starts_by_text = Ragged(starts, hash_words(batch, starts=starts).offsets)
        for row in range(len(batch.offsets) - 1):
            first_token, end_token = next(remaining_spans)
            token_starts = starts_by_text.row(row)
            end = token_starts[end_token] if end_token < len(token_starts) else None
            codepoints = batch.row(row)[token_starts[first_token] : end]
            yield codepoints.tobytes().decode("utf-32-le").strip()


@njit(inline="always")
def _bloom_position(bits: np.ndarray, key: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the index of a key's 64-bit block in the Bloom filter, and a mask of its two bits.

    The lowest bits of a key are not random, so they are not used.
    """
    u = np.uint64
    block = (key >> u(32)) & u(len(bits) - 1)
    return block, (u(1) << ((key >> u(26)) & u(63))) | (u(1) << ((key >> u(20)) & u(63)))


@njit(inline="always")
def _bloom_contains(bits: np.ndarray, key: np.uint64) -> bool:
    block, mask = _bloom_position(bits, key)
    return bool(bits[block] & mask == mask)


@njit(cache=True, nogil=True)
def _bloom_add(bits: np.ndarray, keys: np.ndarray) -> None:
    for key in keys:
        block, mask = _bloom_position(bits, key)
        bits[block] |= mask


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
    """Write the texts' n-grams into `keys`, `anchors` and `rows`, and return their number."""
    count = 0
    for row in range(len(bounds) - 1):
        for start in range(bounds[row], bounds[row + 1]):
            key, total, end = np.uint64(0), 0, start
            while total < n * FULL_WORD_WEIGHT and end < bounds[row + 1]:
                key, total, end = (
                    extend_ngram_hash(key, hashes[end]),
                    total + word_weight(hashes[end]),
                    end + 1,
                )
            whole = (
                start == bounds[row]
                and whole_if_short[row]
                and total >= MIN_WORDS * FULL_WORD_WEIGHT
            )
            if total < n * FULL_WORD_WEIGHT and not whole:
                break
            keys[count], anchors[count], rows[count] = (
                key,
                ngram_hash(hashes, start, MIN_WORDS),
                row,
            )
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
    matched_groups: np.ndarray,
    matched_entries: np.ndarray,
) -> None:
    """Search the texts, and fill the last three arrays, which are those of a `SearchResult`."""
    candidates = np.empty(len(hashes), np.int64)
    for row in range(len(bounds) - 1):
        text = hashes[bounds[row] : bounds[row + 1]]
        count = 0
        # This loop has no branch, so that the CPU can overlap its memory loads.
        for start in range(len(text) - MIN_WORDS + 1):
            candidates[count] = start
            count += _bloom_contains(bits, ngram_hash(text, start, MIN_WORDS))
        for start in candidates[:count]:
            key, total, end = np.uint64(0), 0, start
            while total < n * FULL_WORD_WEIGHT and end < len(text):
                key, total, end = (
                    extend_ngram_hash(key, text[end]),
                    total + word_weight(text[end]),
                    end + 1,
                )
                if total < MIN_WORDS * FULL_WORD_WEIGHT or not _bloom_contains(bits, key):
                    continue
                entry = np.searchsorted(keys, key)
                while entry < len(keys) and keys[entry] == key:
                    matched_entries[entry] = matched_groups[row, groups[entry]] = True
                    if first[row, 0] < 0:
                        first[row, 0], first[row, 1], first[row, 2] = entry, start, end
                    entry += 1
