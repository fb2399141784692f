"""Every kind of step. Commands and recipes know a step by its place in this list."""

import os
from collections.abc import Iterable
from pathlib import Path

from endonym.corpus.language_steps import Clean, Filter, LearnProfile
from endonym.corpus.steps import (
    Audit,
    Boilerplate,
    Decontaminate,
    Dedup,
    Gate,
    Ingest,
    Redact,
    Remove,
    Split,
)
from endonym.evaluate.steps import Compare, Eval, Suite
from endonym.pipeline.recipe import load_recipe, run_steps
from endonym.pipeline.runner import Artifact
from endonym.pipeline.step import Step
from endonym.quality.steps import Quality
from endonym.release.steps import Export, Merge, Report
from endonym.synth.steps import (
    MixRows,
    ReviewScore,
    ReviewSheet,
    Translate,
    WritePassages,
    WritePrecision,
    WriteTools,
)
from endonym.tokenizer.steps import CompareTokenizers, ExtendTokenizer, TrainTokenizer
from endonym.train.steps import Ftpo, MineLoops, Sft, Train

STEPS: list[type[Step]] = [
    Ingest,
    Gate,
    Remove,
    Clean,
    LearnProfile,
    Filter,
    Dedup,
    Boilerplate,
    Redact,
    Decontaminate,
    Split,
    Audit,
    Quality,
    Translate,
    WritePassages,
    WritePrecision,
    WriteTools,
    MixRows,
    ReviewSheet,
    ReviewScore,
    TrainTokenizer,
    ExtendTokenizer,
    CompareTokenizers,
    Train,
    Sft,
    MineLoops,
    Ftpo,
    Merge,
    Export,
    Suite,
    Eval,
    Compare,
    Report,
]


def run_recipe(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    scheduler: str | None = None,
    overwrite: bool = False,
) -> dict[str, Artifact]:
    """Run a recipe into `out`, and give each step's artifact. An override is `step.field=value`."""
    steps = load_recipe(Path(recipe), Path(out), STEPS, overrides, scheduler)
    return dict(run_steps(steps, Path(out), overwrite))
