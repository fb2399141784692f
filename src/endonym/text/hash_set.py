"""Sets of 64-bit hashes inside kernels, by open addressing. No hash may be 0."""

import numpy as np
from numba import njit


@njit(cache=True, inline="always")
def table_size(entries: int) -> int:
    """A power of two. Small tables are left emptier, which makes each look-up predictable."""
    size = 16
    while size < min(8 * entries, 4096 + 3 * entries // 2):
        size *= 2
    return size


@njit(inline="always")
def slot_of(table: np.ndarray, shingle: np.uint64) -> np.uint64:
    """Where `shingle` is in an open-addressed set, or the empty place where it would go."""
    mask = np.uint64(len(table) - 1)
    slot = (shingle >> np.uint64(1)) & mask
    while table[slot] != 0 and table[slot] != shingle:
        slot = (slot + np.uint64(1)) & mask
    return slot


@njit(inline="always")
def as_set(text: np.ndarray, table: np.ndarray) -> int:
    """Put a document's shingles into `table`, and move the distinct ones to its front."""
    table[:] = 0
    size = 0
    for shingle in text:
        slot = slot_of(table, shingle)
        if table[slot] == 0:
            table[slot] = text[size] = shingle
            size += 1
    return size
