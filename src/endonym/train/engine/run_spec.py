"""Everything that a process needs to take its part in a run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from endonym.pipeline.ancestry import TrainingRun
from endonym.pipeline.sources import Source
from endonym.train.data.bin_packing import Examples
from endonym.train.data.mix import Mix
from endonym.train.data.tokenized_corpus import Text
from endonym.train.engine.hyperparams import Regime
from endonym.train.objectives.ftpo import Preferences
from endonym.train.steps import Training

Supply = Text | Examples


@dataclass(frozen=True)
class Order:
    step: Training
    origin: Source
    """The base, or the tokenizer."""
    tokenizer: Source
    regime: Regime
    dtype: str
    supplies: list[Supply]
    counts: np.ndarray
    preferences: Preferences | None
    """If there are any, the objective is FTPO."""
    panels: dict[str, list[str]]
    """Held-out texts, by name."""
    english: list[str]
    """The panels that are in English."""
    record: TrainingRun
    """What each checkpoint says of its origin."""
    out: Path
    checkpoint: Path
    logs: Path
    workers: int

    def mix(self, start: int) -> Mix:
        streams = [one.stream(start, seed_of(self.step, n)) for n, one in enumerate(self.supplies)]
        return Mix(streams, self.counts, self.step.context)


def seed_of(step: Training, place: int) -> list[int]:
    """A stream's order depends on the seed and its place alone, so others can be swapped."""
    return [*divmod(step.seed, 2**32), place]
