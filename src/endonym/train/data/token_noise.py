"""Token noise: replace some input tokens at random, so that repeated data is harder to memorise.

In a translation it also makes the model rely on the request, since its own reply so far cannot be
trusted. The targets are never changed.
"""

from typing import NamedTuple

import numpy as np

from endonym.train.data.sequences import IGNORE_INDEX, Dataset, DataSource, Sequences

_NOISY_FRACTION = 0.8
"""The rest of the run has no noise, so that the model ends on input like what it will be given."""


class NoisySource(NamedTuple):
    """A data source with noise in its text and replies. Prompts stay as they are."""

    source: DataSource
    rate: float
    """The fraction of those tokens that are replaced, each by another from the same sequence."""
    sequences: int
    """The number of sequences that the run reads from this source."""

    def open(self, bos_id: int, seed: list[int]) -> "_NoisyDataset":
        """Open the source. `seed` also sets which tokens are replaced."""
        return _NoisyDataset(self.source.open(bos_id, seed), self, seed)


class _NoisyDataset(NamedTuple):
    clean: Dataset
    settings: NoisySource
    seed: list[int]

    def sequence(self, index: int, context: int) -> Sequences:
        sequence = self.clean.sequence(index, context)
        if index < _NOISY_FRACTION * self.settings.sequences:
            inputs, targets, positions = sequence
            was_predicted = (np.roll(targets, 1) != IGNORE_INDEX) & (positions > 0)
            rng = np.random.default_rng([*self.seed, index])
            is_replaced = was_predicted & (rng.random(context) < self.settings.rate)
            inputs[is_replaced] = rng.choice(inputs[was_predicted], is_replaced.sum())
        return sequence

    def loss_counts(self, index: int, context: int) -> np.ndarray:
        return self.clean.loss_counts(index, context)
