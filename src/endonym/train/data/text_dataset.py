"""Sequence packing for pretraining: concatenate shuffled documents, and cut them to length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.sequences import Sequences


class HeldOutTail(NamedTuple):
    """The last `tokens` tokens of one document, which are used for validation only."""

    document: int
    tokens: int


class TextDataset:
    """Documents laid end to end, in a new order for each epoch.

    Every token of a document is a target, from the first (predicted from BOS) to its EOS. A
    document that does not fit continues in the next sequence.
    """

    def __init__(
        self,
        documents: Ragged,
        bos_id: int,
        seed: list[int],
        held_out: Sequence[int] | np.ndarray = (),
        tail: HeldOutTail | None = None,
    ) -> None:
        self._documents, self._bos_id, self._seed = documents, bos_id, seed
        self._sizes = documents.sizes().copy()
        self._trained = np.delete(np.arange(len(self._sizes)), np.asarray(held_out, int))
        if tail:
            self._sizes[tail.document] -= tail.tokens
        self.tokens_per_epoch = int(self._sizes[self._trained].sum())
        self._epoch = -1

    def sequence(self, index: int, context: int) -> Sequences:
        """Return sequence number `index` as `(T,)` arrays, whatever was read before it."""
        inputs, targets, positions = [], [], []
        for document, begin, end in self._spans(index * context, (index + 1) * context):
            previous_token = document[begin - 1] if begin else self._bos_id
            inputs.append(np.append(previous_token, document[begin : end - 1]))
            targets.append(document[begin:end])
            positions.append(np.arange(end - begin))
        fields = inputs, targets, positions
        return Sequences(*(np.concatenate(parts, dtype=np.int64) for parts in fields))

    def loss_counts(self, index: int, context: int) -> np.ndarray:
        """Return the number of tokens that have a loss, which is all of them."""
        return np.array([context])

    def tokens_read_per_document(self, total_tokens: int) -> np.ndarray:
        """Return how many tokens come from each document, among the first `total_tokens`."""
        epochs, remainder = divmod(total_tokens, self.tokens_per_epoch)
        self._shuffle(epochs)
        sizes, read = np.diff(self._offsets), np.zeros(len(self._sizes), np.int64)
        read[self._order] = epochs * sizes + np.clip(remainder - self._offsets[:-1], 0, sizes)
        return read

    def _spans(self, start: int, stop: int) -> Iterator[tuple[np.ndarray, int, int]]:
        """Yield the documents that cover tokens `start` to `stop`, each with the range to read."""
        while start < stop:
            epoch, offset = divmod(start, self.tokens_per_epoch)
            self._shuffle(epoch)
            order_index = np.searchsorted(self._offsets, offset, side="right") - 1
            number = self._order[order_index]
            document = self._documents.row(number)[: self._sizes[number]]
            begin = offset - int(self._offsets[order_index])
            end = min(len(document), begin + stop - start)
            yield document, begin, end
            start += end - begin

    def _shuffle(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._order = np.random.RandomState([*self._seed, epoch]).permutation(self._trained)
            self._offsets, self._epoch = offsets_of(self._sizes[self._order]), epoch
