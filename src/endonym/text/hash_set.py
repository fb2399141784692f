"""Sets of 64-bit hashes for numba kernels, by open addressing with linear probing.

A set is a uint64 array whose length is a power of two. 0 marks an empty slot, so no hash may be 0.
"""

import numpy as np
from numba import njit


@njit(cache=True, inline="always")
def hash_table_size(entries: int) -> int:
    """Return the table length, a power of two, for a set of up to `entries` hashes.

    Small tables get a lower load factor, which makes the branches of a lookup more predictable.
    """
    size = 16
    while size < min(8 * entries, 4096 + 3 * entries // 2):
        size *= 2
    return size


@njit(inline="always")
def find_slot(table: np.ndarray, shingle: np.uint64) -> np.uint64:
    """Return the index of `shingle` in `table`, or of the empty slot where it would go."""
    mask = np.uint64(len(table) - 1)
    slot = (shingle >> np.uint64(1)) & mask
    while table[slot] != 0 and table[slot] != shingle:
        slot = (slot + np.uint64(1)) & mask
    return slot


@njit(inline="always")
def fill_hash_set(shingles: np.ndarray, table: np.ndarray) -> int:
    """Clear `table`, insert `shingles`, uint64 `(n,)`, and return the number of distinct values.

    The distinct values are also moved to the front of `shingles`, in place.
    """
    table[:] = 0
    size = 0
    for shingle in shingles:
        slot = find_slot(table, shingle)
        if table[slot] == 0:
            table[slot] = shingles[size] = shingle
            size += 1
    return size
