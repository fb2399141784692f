"""Several streams in set shares. Every row is as long, so shares of rows are shares of tokens."""

from collections.abc import Sequence

import numpy as np

from endonym.train.streams import Rows, Stream


def apportion(weights: Sequence[float], total: int) -> np.ndarray:
    """Whole numbers in these proportions that add up to `total`."""
    bounds = np.round(np.cumsum(weights) / np.sum(weights) * total)
    return np.diff(bounds, prepend=0).astype(np.int64)


class Mix:
    """The rows of a whole run. Each stream's are spread evenly, so every batch has the shares."""

    def __init__(self, streams: Sequence[Stream], counts: np.ndarray, context: int) -> None:
        self.streams, self.context = streams, context
        turns = np.concatenate([np.arange(count) for count in counts])
        owners = np.repeat(np.arange(len(counts)), counts)
        order = np.argsort((turns + 0.5) / counts[owners], kind="stable")
        self._owners, self._turns = owners[order], turns[order]

    def __len__(self) -> int:
        return len(self._owners)

    def rows(self, start: int, end: int) -> Rows:
        """These rows, stacked. They depend on their numbers alone, so resuming needs no state."""
        rows = [
            self.streams[owner].row(int(turn), self.context)
            for owner, turn in zip(self._owners[start:end], self._turns[start:end], strict=True)
        ]
        return Rows(*map(np.stack, zip(*rows, strict=True)))
