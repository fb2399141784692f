"""Everything that a process needs to take its part in a run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from endonym.pipeline.sources import Source
from endonym.train.mix import Mix
from endonym.train.packing import Packed
from endonym.train.regime import Regime
from endonym.train.steps import Train
from endonym.train.streams import Stream


@dataclass(frozen=True)
class Order:
    step: Train
    origin: Source
    """The base, or the tokenizer."""
    regime: Regime
    dtype: str
    streams: list[tuple[Packed, np.ndarray]]
    """Each with the documents that are held out of it."""
    counts: np.ndarray
    panels: dict[str, list[str]]
    """Held-out texts, by name."""
    english: list[str]
    """The panels that are in English."""
    out: Path
    checkpoint: Path
    logs: Path
    workers: int

    def mix(self, start: int) -> Mix:
        """A stream's order depends on the seed and its place alone, so others can be swapped."""
        streams = [
            Stream(packed.documents(), start, [*divmod(self.step.seed, 2**32), place], held)
            for place, (packed, held) in enumerate(self.streams)
        ]
        return Mix(streams, self.counts, self.step.context)
