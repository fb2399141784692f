"""Hash word n-grams: shingles for MinHash deduplication, and measures of repetition."""

import numpy as np
from numba import njit
from xxhash import xxh3_64_intdigest

from endonym.text.dedup_normalize import FULL_WORD_WEIGHT, hash_words, word_weight
from endonym.text.hash_set import fill_hash_set, hash_table_size
from endonym.text.ragged import Ragged, offsets_of

SHINGLE_WORDS = 5


@njit(inline="always")
def mix_bits(value: np.uint64) -> np.uint64:
    """Mix a uint64 so that each of its bits affects all bits of the result."""
    value = (value ^ (value >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return value ^ (value >> np.uint64(32))


@njit(inline="always")
def extend_ngram_hash(ngram: np.uint64, word: np.uint64) -> np.uint64:
    """Return the uint64 hash of an n-gram with one word appended. The empty n-gram's hash is 0."""
    return ngram * np.uint64(0x9E3779B97F4A7C15) + word


@njit(inline="always")
def ngram_hash(hashes: np.ndarray, start: int, count: int) -> np.uint64:
    """Return the hash of `count` words from index `start` of `hashes`, uint64 `(n_words,)`."""
    ngram = np.uint64(0)
    for index in range(count):
        ngram = extend_ngram_hash(ngram, hashes[np.uint64(start + index)])
    return ngram


def hash_shingles(texts: Ragged, zero_digits: bool = False) -> Ragged:
    """Return each text's shingles (word 5-grams) in order, as uint64 hashes that are never 0.

    `texts` holds code points. A text of under five words has one shingle of all its words. A text
    without words has one shingle of its characters, so that different strings of emoji are not
    duplicates.
    """
    hashes, bounds = hash_words(texts, zero_digits)
    counts = np.diff(bounds)
    offsets = offsets_of(np.maximum(counts - SHINGLE_WORDS + 1, 1))
    values = np.empty(offsets[-1], np.uint64)
    _fill_shingles(hashes, bounds, values, offsets)
    for row in np.flatnonzero(counts == 0):
        values[offsets[row]] = xxh3_64_intdigest(texts.row(int(row)).data) | 1
    return Ragged(values, offsets)


@njit(cache=True, nogil=True)
def _fill_shingles(
    hashes: np.ndarray, bounds: np.ndarray, out: np.ndarray, offsets: np.ndarray
) -> None:
    """Write each text's shingle hashes to `out`.

    - `hashes`: uint64 `(n_words,)`, with text offsets `bounds`, int64 `(n_texts + 1,)`.
    - `out`: uint64 `(n_shingles,)`, with text offsets `offsets`, int64 `(n_texts + 1,)`.
    """
    for row in range(len(bounds) - 1):
        text, text_shingles = (
            hashes[bounds[row] : bounds[row + 1]],
            out[offsets[row] : offsets[row + 1]],
        )
        if len(text) < SHINGLE_WORDS:
            text_shingles[0] = mix_bits(ngram_hash(text, 0, len(text))) | np.uint64(1)
        else:
            for index in range(len(text_shingles)):
                text_shingles[index] = mix_bits(ngram_hash(text, index, SHINGLE_WORDS)) | np.uint64(
                    1
                )


def repeated_ngram_fractions(texts: Ragged, n: int) -> np.ndarray:
    """Return the fraction of each text's n-grams that occurred earlier in the same text.

    `texts` holds word hashes. The result is float64 `(n_texts,)`.
    """
    fractions = np.zeros(len(texts.offsets) - 1)
    _repeated_fractions(
        *texts, n, np.empty(hash_table_size(texts.sizes().max()), np.uint64), fractions
    )
    return fractions


@njit(cache=True, nogil=True)
def _repeated_fractions(
    hashes: np.ndarray, bounds: np.ndarray, n: int, table: np.ndarray, fractions: np.ndarray
) -> None:
    """Write each text's fraction of repeated n-grams to `fractions`, float64 `(n_texts,)`.

    - `hashes`: uint64 `(n_words,)`, with text offsets `bounds`, int64 `(n_texts + 1,)`.
    - `table`: uint64 scratch space, large enough for a hash set of the longest text.
    """
    for row in range(len(bounds) - 1):
        text = hashes[bounds[row] : bounds[row + 1]]
        total = 1
        for word in text:
            total += word_weight(word)
        # Use longer n-grams in scripts without spaces, where each hash is only part of a word.
        length = round(n * FULL_WORD_WEIGHT * len(text) / total)
        if len(text) > 2 * length:
            ngrams = np.empty(len(text) - length + 1, np.uint64)
            for index in range(len(ngrams)):
                ngrams[index] = mix_bits(ngram_hash(text, index, length)) | np.uint64(1)
            fractions[row] = 1 - fill_hash_set(ngrams, table[: hash_table_size(len(ngrams))]) / len(
                ngrams
            )
