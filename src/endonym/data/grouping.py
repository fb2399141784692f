"""Finds equal keys across a whole corpus."""

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest


def string_keys(strings: pa.ChunkedArray, seed: int = 0) -> np.ndarray:
    """A 64-bit hash of each string."""
    values = strings.cast(pa.binary()).to_pylist()
    return np.fromiter((xxh3_64_intdigest(v, seed) for v in values), np.uint64, len(values))


def repeats(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions whose key has been seen before, and for each the position that had it first."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(keys)])
    firsts = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    later = order != firsts
    return order[later], firsts[later]
