"""What training data looks like to the trainer: packed sequences of a fixed length."""

from typing import NamedTuple, Protocol

import numpy as np

IGNORE_INDEX = -1
"""The target of a token that the loss mask leaves out, such as a prompt token or padding."""


class Sequences(NamedTuple):
    """One packed sequence as `(T,)` arrays, or several as `(B, T)` arrays."""

    inputs: np.ndarray
    targets: np.ndarray
    """What to predict after each input token, or `IGNORE_INDEX`."""
    positions: np.ndarray
    """Position ids. They restart at 0 in each document, which keeps attention inside it."""


class MicroBatch(NamedTuple):
    """The sequences of one forward and backward pass."""

    sequences: Sequences
    indices: list[int]
    """The index of each sequence in the whole run, which does not depend on how it is batched."""
    loss_weights: np.ndarray
    """`(B, terms)` weights for each sequence's tokens, in each term of the loss. They are zero for
    a sequence that only fills the micro-batch up."""


class Dataset(Protocol):
    """An endless series of sequences. Each depends only on its index, so it has no saved state."""

    def sequence(self, index: int, context: int) -> Sequences:
        """Return sequence number `index`, which has `context` tokens."""

    def loss_counts(self, index: int, context: int) -> np.ndarray:
        """Return what this sequence adds to the denominator of each term of the batch's loss."""


class DataSource(Protocol):
    """Tokenised data on disk. It is small when pickled, and each process opens it for itself."""

    def open(self, bos_id: int, seed: list[int]) -> Dataset:
        """Memory-map the data. `seed` sets the order of each epoch."""
