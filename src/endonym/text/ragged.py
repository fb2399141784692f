"""Rows of unequal length in two flat arrays, which is how kernels take and give text."""

from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """Row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    def row(self, number: int) -> np.ndarray:
        """One row, as a view."""
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def sizes(self) -> np.ndarray:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where rows of these sizes start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
