"""Rows of unequal length in two flat arrays, which is how kernels take and give text."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Ragged(NamedTuple):
    """Row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    def row(self, number: int) -> np.ndarray:
        """One row, as a view."""
        return self.values[self.offsets[number] : self.offsets[number + 1]]


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where rows of these sizes start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def utf8(texts: pa.Array | pa.ChunkedArray) -> Ragged:
    """The bytes of each string, in Arrow's own buffer."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
    _, offsets, values = texts.cast(pa.large_string()).buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    # One array type, whatever Arrow allows, so that each kernel is compiled once.
    return Ragged(np.frombuffer(memoryview(values or b"").toreadonly(), np.uint8), bounds.copy())
