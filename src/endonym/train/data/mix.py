"""Several streams in set shares. Every row is as long, so shares of rows are shares of tokens."""

import math
from collections.abc import Sequence

import numpy as np

from endonym.pipeline.errors import UserError
from endonym.train.data.bin_packing import ExampleStream
from endonym.train.data.text_dataset import Rows, Stream
from endonym.train.steps import Train, read_phase

Phases = Sequence[tuple[float, Sequence[float]]]
"""The share of the run at which each begins, and its weights."""


def apportion(weights: Sequence[float] | np.ndarray, total: int) -> np.ndarray:
    """Whole numbers in these proportions that add up to `total`."""
    bounds = np.round(np.cumsum(weights) / np.sum(weights) * total)
    return np.diff(bounds, prepend=0).astype(np.int64)


def shares_in(phases: Phases) -> np.ndarray:
    """Each phase's and stream's share of the whole run."""
    lengths = np.diff([start for start, _ in phases], append=1)
    weights = np.array([weights for _, weights in phases], float)
    return lengths[:, None] * weights / weights.sum(1, keepdims=True)


def plan_rows(phases: Phases, rows: int, most: np.ndarray) -> np.ndarray | None:
    """The rows of each stream in each phase, or None if they cannot stay within `most`.

    A stream that would pass its limit is thinned alike in all phases, and the others fill in.
    """
    shares = shares_in(phases)
    lengths = apportion(shares.sum(1), rows)
    for _ in range(1000):
        counts = np.array([apportion(some, n) for some, n in zip(shares, lengths, strict=True)])
        if not (over := counts.sum(0) > most).any():
            return counts
        wanted = (shares / shares.sum(1, keepdims=True) * lengths[:, None]).sum(0)
        shares[:, over] *= np.clip(most[over] / wanted[over], 1e-9, 1 - 0.5 / rows)
        shares /= shares.sum(1, keepdims=True)
    return None


def rows_for(step: Train, names: list[str], unique: list[int], flops_a_token: float) -> np.ndarray:
    """The rows of each stream in each phase, for streams of so many tokens."""
    phases = [(0.0, list(step.weights or [1])), *map(read_phase, step.phases)]
    tokens = step.tokens or (step.flops or 0) / flops_a_token
    tokens = tokens or (step.epochs or 0) * unique[0] / shares_in(phases)[:, 0].sum()
    rows = max(1, (math.ceil if step.tokens else math.floor)(tokens / step.context))
    most = np.floor(np.array(unique) * (step.max_epochs or math.inf) / step.context)
    if (counts := plan_rows(phases, rows, most)) is None:
        have = ", ".join(f"{name} has {size:,}" for name, size in zip(names, unique, strict=True))
        raise UserError(
            f"{rows * step.context:,} tokens cannot be drawn with at most {step.max_epochs:g} "
            f"epochs of each stream: {have}. Lower --tokens, raise --max-epochs, or add text."
        )
    if not counts.sum(0).all():
        raise UserError(
            f"{names[counts.sum(0).argmin()]} would get none of the {rows:,} rows. "
            "Raise its weight or --tokens."
        )
    return counts


class Mix:
    """The rows of a whole run. Each stream's are spread evenly, so every batch has the shares."""

    def __init__(
        self, streams: Sequence[Stream | ExampleStream], counts: np.ndarray, context: int
    ) -> None:
        """`counts` has a line for each phase."""
        self.streams, self.context = streams, context
        all_owners, all_turns = [], []
        for some, before in zip(counts, np.cumsum(counts, 0) - counts, strict=True):
            turns = np.concatenate([np.arange(count) for count in some])
            owners = np.repeat(np.arange(len(some)), some)
            order = np.argsort((turns + 0.5) / some[owners], kind="stable")
            all_owners.append(owners[order])
            all_turns.append((turns + before[owners])[order])
        self._owners, self._turns = np.concatenate(all_owners), np.concatenate(all_turns)

    def __len__(self) -> int:
        return len(self._owners)

    def rows(self, numbers: Sequence[int]) -> Rows:
        """These rows, stacked. They depend on their numbers alone, so resuming needs no state."""
        rows = [
            self.streams[self._owners[n]].row(int(self._turns[n]), self.context) for n in numbers
        ]
        return Rows(*map(np.stack, zip(*rows, strict=True)))

    def counts(self, numbers: Sequence[int]) -> np.ndarray:
        """What the loss of these rows is divided by."""
        found = (
            self.streams[self._owners[n]].counts(int(self._turns[n]), self.context) for n in numbers
        )
        return np.sum(list(found), 0)
