"""A stream: one corpus as tokens on disk, read as an endless run of shuffled epochs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from endonym.text.ragged import Ragged, offsets_of

UNTRAINED = -1
"""The target of a place that adds nothing to the loss."""


class Rows(NamedTuple):
    """Tokens to read, tokens to predict, and positions that restart with each document.

    The restarts tell the model to keep each document's attention to itself.
    """

    inputs: np.ndarray
    targets: np.ndarray
    positions: np.ndarray


class Tail(NamedTuple):
    """The last tokens of one document."""

    row: int
    tokens: int


class Stream:
    """Documents end to end. Each is predicted from the start token on, up to its end token."""

    def __init__(
        self,
        documents: Ragged,
        start: int,
        seed: list[int],
        left_out: Sequence[int] | np.ndarray = (),
        tail: Tail | None = None,
    ) -> None:
        self.documents, self.start, self.seed = documents, start, seed
        self._kept = np.delete(np.arange(len(documents.offsets) - 1), np.asarray(left_out, int))
        self._sizes = documents.sizes().copy()
        if tail:
            self._sizes[tail.row] -= tail.tokens
        self.tokens = int(self._sizes[self._kept].sum())
        self._epoch = -1

    def row(self, number: int, context: int) -> Rows:
        """The same row for the same number, whatever was read before."""
        inputs, targets, positions = [], [], []
        for document, begin, end in self._spans(number * context, (number + 1) * context):
            first = document[begin - 1] if begin else self.start
            inputs.append(np.append(first, document[begin : end - 1]))
            targets.append(document[begin:end])
            positions.append(np.arange(end - begin))
        return Rows(*(np.concatenate(x, dtype=np.int64) for x in (inputs, targets, positions)))

    def counts(self, number: int, context: int) -> np.ndarray:
        """Its tokens that are trained."""
        return np.array([context])

    def trained_of_each(self, tokens: int) -> np.ndarray:
        """Return how many tokens of each document are among the stream's first `tokens`."""
        epochs, rest = divmod(tokens, self.tokens)
        self._shuffle(epochs)
        sizes, found = np.diff(self._starts), np.zeros(len(self.documents.offsets) - 1, np.int64)
        found[self._order] = epochs * sizes + np.clip(rest - self._starts[:-1], 0, sizes)
        return found

    def _spans(self, at: int, until: int) -> Iterator[tuple[np.ndarray, int, int]]:
        while at < until:
            epoch, place = divmod(at, self.tokens)
            self._shuffle(epoch)
            turn = np.searchsorted(self._starts, place, side="right") - 1
            row = self._order[turn]
            document = self.documents.row(row)[: self._sizes[row]]
            begin = place - int(self._starts[turn])
            end = min(len(document), begin + until - at)
            yield document, begin, end
            at += end - begin

    def _shuffle(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._order = np.random.RandomState([*self.seed, epoch]).permutation(self._kept)
            self._starts, self._epoch = offsets_of(self._sizes[self._order]), epoch
