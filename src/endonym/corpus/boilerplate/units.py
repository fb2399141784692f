"""Hash the units of boilerplate removal: every line, and every paragraph of several lines."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit

from endonym.data.grouping import hash_strings
from endonym.text.characters import iter_code_points
from endonym.text.dedup_normalize import FULL_WORD_WEIGHT, hash_words, word_weight
from endonym.text.ngrams import extend_ngram_hash, mix_bits, ngram_hash
from endonym.text.ragged import Ragged


class Units(NamedTuple):
    """The lines and multi-line paragraphs of a shard. Each array has shape `(num_units,)`."""

    row: np.ndarray
    """The row of the unit's document in the shard, in ascending order."""
    start_line: np.ndarray
    """The index of the unit's first line in its document."""
    end_line: np.ndarray
    """The index of the line after its last one."""
    weight: np.ndarray
    """Its length, where one word counts as `FULL_WORD_WEIGHT`."""
    key: np.ndarray
    """The hash of its normalised words, XORed with its scope."""


def find_units(table: pa.Table, min_words: int) -> tuple[Units, np.ndarray, np.ndarray]:
    """Return a shard's units, the scope of each unit, and the hash of each document's source.

    The scope says where a unit's occurrences are counted. A unit of at least `min_words` words is
    counted across the whole corpus, and has scope 0. A shorter one may be a common heading, so it
    is counted only within its source, and its scope is the hash of that source (never 0).
    """
    units = Units(*map(np.concatenate, zip(*_units_by_slice(table), strict=True)))
    source_keys = hash_strings(table["source"]) | np.uint64(1)
    scopes = np.where(
        units.weight >= min_words * FULL_WORD_WEIGHT, np.uint64(0), source_keys[units.row]
    )
    return units._replace(key=units.key ^ scopes), scopes, source_keys


def _units_by_slice(table: pa.Table) -> Iterator[Units]:
    """Yield the units of a few documents at a time, so that the kernel's arrays stay small."""
    first_row = 0
    for texts in iter_code_points(table["text"]):
        after_newlines = np.flatnonzero(texts.values == ord("\n")) + 1
        line_starts = np.sort(np.append(texts.offsets, after_newlines))
        word_hashes = hash_words(Ragged(texts.values, line_starts))
        first_lines = np.searchsorted(line_starts, texts.offsets, "right") - 1
        fields = np.empty((2 * len(line_starts), 4), np.int64)
        keys = np.empty(2 * len(line_starts), np.uint64)
        count = _hash_units(*word_hashes, first_lines, fields, keys)
        row, start_line, end_line, weights = fields[:count].T
        yield Units(row + first_row, start_line, end_line, weights, keys[:count])
        first_row += len(texts.offsets) - 1


@njit(cache=True, nogil=True)
def _hash_units(
    word_hashes: np.ndarray,
    line_offsets: np.ndarray,
    first_lines: np.ndarray,
    fields: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Write each unit's `(row, start_line, end_line, weight)` and key. Return the number of units.

    `line_offsets` gives each line's range of words, and `first_lines` each document's range of
    lines. A line without words ends a paragraph. A paragraph's key depends only on its words, so
    it is the same wherever the lines were wrapped.
    """
    count = 0
    for row in range(len(first_lines) - 1):
        first, end = first_lines[row], first_lines[row + 1]
        paragraph_start, paragraph_hash, paragraph_weight = first, np.uint64(0), 0
        for line in range(first, end + 1):  # one extra, empty line ends the last paragraph
            num_words = line_offsets[line + 1] - line_offsets[line] if line < end else 0
            if num_words:
                line_weight = 0
                for word in word_hashes[line_offsets[line] : line_offsets[line + 1]]:
                    paragraph_hash = extend_ngram_hash(paragraph_hash, word)
                    line_weight += word_weight(word)
                fields[count] = row, line - first, line + 1 - first, line_weight
                keys[count] = mix_bits(ngram_hash(word_hashes, line_offsets[line], num_words))
                count += 1
                paragraph_weight += line_weight
                continue
            if line - paragraph_start > 1:
                fields[count] = row, paragraph_start - first, line - first, paragraph_weight
                keys[count] = mix_bits(paragraph_hash)
                count += 1
            paragraph_start, paragraph_hash, paragraph_weight = line + 1, np.uint64(0), 0
    return count
