"""Lists every step, and runs recipes of them.

To add a step, import it here and name it in `__all__`. That makes it a command, a recipe table,
an entry in the reference and an export of `endonym`.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from endonym.corpus.align.steps import Align
from endonym.corpus.gather.steps import Gather
from endonym.corpus.language_steps import Clean, Filter, LearnProfile
from endonym.corpus.sort.steps import Sort
from endonym.corpus.steps import (
    Audit,
    Boilerplate,
    Decontaminate,
    Dedup,
    Gate,
    Ingest,
    Redact,
    Remove,
    Sample,
    Split,
)
from endonym.data.corpus_view import with_documents
from endonym.evaluate.steps import Compare, Eval, Suite
from endonym.pipeline import runner
from endonym.pipeline.recipe import Recipe, load_recipe
from endonym.pipeline.runner import Artifact
from endonym.pipeline.schedule import run_steps
from endonym.pipeline.step import Step
from endonym.quality.steps import Quality
from endonym.release.steps import Export, Merge, Report
from endonym.study.steps import Corpora, Ladder, MatchedArms, Repetition, Tokenizers
from endonym.synth.feedback.steps import Feedback, ReviewScore, ReviewSheet
from endonym.synth.steps import (
    Backtranslate,
    MixRows,
    Translate,
    WritePassages,
    WritePrecision,
    WriteTools,
)
from endonym.tokenizer.steps import CompareTokenizers, ExtendTokenizer, TrainTokenizer
from endonym.train.steps import Dpo, Ftpo, MineLoops, Rehearse, Sft, Train

__all__ = [  # noqa: RUF022  (this is the order of `--help` and of the reference)
    "Gather",
    "Ingest",
    "Sort",
    "Align",
    "Gate",
    "Remove",
    "Clean",
    "LearnProfile",
    "Filter",
    "Dedup",
    "Boilerplate",
    "Redact",
    "Decontaminate",
    "Split",
    "Sample",
    "Audit",
    "Quality",
    "Translate",
    "Backtranslate",
    "WritePassages",
    "WritePrecision",
    "WriteTools",
    "MixRows",
    "ReviewSheet",
    "ReviewScore",
    "Feedback",
    "TrainTokenizer",
    "ExtendTokenizer",
    "CompareTokenizers",
    "Rehearse",
    "Train",
    "Sft",
    "Dpo",
    "MineLoops",
    "Ftpo",
    "Merge",
    "Export",
    "Suite",
    "Eval",
    "Compare",
    "Report",
]

STEPS: list[type[Step]] = [globals()[name] for name in __all__]
STUDIES: list[type[Step]] = [Corpora, Repetition, Ladder, MatchedArms, Tokenizers]
"""A study expands to many steps, so it can be a table of a recipe, but not a command."""


def run(
    step: Step, out: str | os.PathLike[str], *, overwrite: bool = False, **options: Any
) -> Artifact:
    """Run `step` into the folder `out`, unless its artifact is already there and up to date.

    Without `overwrite`, a training run with other settings or inputs is never replaced, and nor
    is the result of another kind of step. A corpus can be counted with `len` and iterated over.
    `options` are those of `pipeline.runner.run`, which a recipe sets.
    """
    return with_documents(runner.run(step, out, overwrite=overwrite, **options))


def run_recipe(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    until: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> dict[str, Artifact]:
    """Run a recipe into the folder `out`, and return each step's artifact by name.

    Each override has the form `step.field=value`. `until` limits the run to one step and those
    that it depends on. `workers` is the number of CPU cores for every step.
    """
    loaded = open_recipe(recipe, out, overrides, until, scheduler, workers)
    return {name: with_documents(artifact) for name, artifact in run_steps(loaded, overwrite)}


def open_recipe(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    overrides: Iterable[str] = (),
    until: str | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
) -> Recipe:
    """Load and validate a recipe, without running it."""
    recipe = load_recipe(Path(path), Path(out), [*STEPS, *STUDIES], overrides, scheduler)
    if workers is not None:
        recipe = recipe.with_workers(workers)
    return recipe.until(until) if until else recipe
