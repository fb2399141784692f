"""The description of one training run, which is pickled to every process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from endonym.pipeline.ancestry import TrainingRun
from endonym.pipeline.sources import Source
from endonym.train.data.mix import DataMix
from endonym.train.data.sequences import DataSource
from endonym.train.data.validation_sets import ValidationSets
from endonym.train.engine.hyperparams import Hyperparams
from endonym.train.objectives.base import Objective
from endonym.train.steps import TrainingStep


@dataclass(frozen=True)
class RunSpec:
    """Everything that a process needs to take part in a run."""

    step: TrainingStep
    """The user's settings."""
    base: Source
    """The model to start from. When training from scratch, this is the tokenizer."""
    tokenizer: Source
    hyperparams: Hyperparams
    dtype: str
    """The compute dtype: float32, bfloat16 or float8."""
    objective: Objective
    data_sources: list[DataSource]
    sequence_counts: np.ndarray
    """`(phases, sources)` numbers of sequences to train on."""
    validation_sets: ValidationSets
    english_sets: list[str]
    """The names of the validation sets that are in English."""
    provenance: TrainingRun
    """The run's settings and inputs, which each checkpoint records."""
    out: Path
    checkpoint_dir: Path
    log_dir: Path
    workers: int
    """The CPU cores that the processes on one machine share."""

    def open_mix(self, bos_id: int) -> DataMix:
        """Open the data sources in this process, and return their mix."""
        datasets = [
            source.open(bos_id, shuffle_seed(self.step, index))
            for index, source in enumerate(self.data_sources)
        ]
        return DataMix(datasets, self.sequence_counts, self.step.context)


def shuffle_seed(step: TrainingStep, source_index: int) -> list[int]:
    """Return the seed of one data source's order.

    It depends only on the run's seed and the source's index, so replacing one source leaves the
    order of the others unchanged.
    """
    return [*divmod(step.seed, 2**32), source_index]
