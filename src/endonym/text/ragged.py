"""Ragged arrays: rows of unequal length, which is how the numba kernels take and return text."""

from typing import NamedTuple

import numpy as np


class Ragged(NamedTuple):
    """Rows of unequal length in two flat arrays. Row `i` is `values[offsets[i] : offsets[i + 1]]`.

    `values` has shape `(total_length,)`, and `offsets` has shape `(n_rows + 1,)`.
    """

    values: np.ndarray
    offsets: np.ndarray

    def row(self, number: int) -> np.ndarray:
        """Return one row, as a view."""
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def sizes(self) -> np.ndarray:
        """Return the length of each row: `(n_rows,)`."""
        return self.offsets[1:] - self.offsets[:-1]


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Convert row lengths `(n_rows,)` to offsets: int64 `(n_rows + 1,)`, starting with 0."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
