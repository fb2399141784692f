"""Every kind of step. Commands and recipes know a step by its place in this list."""

import os
from collections.abc import Iterable
from pathlib import Path

from endonym.corpus.steps import Decontaminate, Dedup, Ingest, Split
from endonym.evaluate.steps import Eval
from endonym.pipeline.recipe import load_recipe, run_steps
from endonym.pipeline.runner import Artifact
from endonym.pipeline.step import Step
from endonym.release.steps import Report
from endonym.tokenizer.steps import CompareTokenizers, TrainTokenizer
from endonym.train.steps import Train

STEPS: list[type[Step]] = [
    Ingest,
    Dedup,
    Decontaminate,
    Split,
    TrainTokenizer,
    CompareTokenizers,
    Train,
    Eval,
    Report,
]


def run_recipe(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    overwrite: bool = False,
) -> dict[str, Artifact]:
    """Run a recipe into `out`, and give each step's artifact. An override is `step.field=value`."""
    steps = load_recipe(Path(recipe), Path(out), STEPS, overrides)
    return dict(run_steps(steps, Path(out), overwrite))
