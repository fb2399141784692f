"""Give a low-resource language its own language model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    Sample,
    Split,
)
from endonym.evaluate.steps import Compare, Eval, Suite
from endonym.pipeline.errors import UserError
from endonym.pipeline.runner import Artifact, estimate, run
from endonym.pipeline.version import __version__
from endonym.quality.steps import Quality
from endonym.release.publish.run import publish
from endonym.release.steps import Export, Merge, Report
from endonym.steps import run_recipe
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
from endonym.train.steps import Ftpo, MineLoops, Rehearse, Sft, Train

if TYPE_CHECKING:
    from endonym.plan.init.run import init
    from endonym.plan.plan import plan_recipe
    from endonym.plan.trial import try_recipe

__all__ = [
    "Artifact",
    "Audit",
    "Boilerplate",
    "Clean",
    "Compare",
    "CompareTokenizers",
    "Decontaminate",
    "Dedup",
    "Eval",
    "Export",
    "ExtendTokenizer",
    "Filter",
    "Ftpo",
    "Gate",
    "Ingest",
    "LearnProfile",
    "Merge",
    "MineLoops",
    "MixRows",
    "Quality",
    "Redact",
    "Rehearse",
    "Remove",
    "Report",
    "ReviewScore",
    "ReviewSheet",
    "Sample",
    "Sft",
    "Split",
    "Suite",
    "Train",
    "TrainTokenizer",
    "Translate",
    "UserError",
    "WritePassages",
    "WritePrecision",
    "WriteTools",
    "__version__",
    "estimate",
    "init",
    "plan_recipe",
    "publish",
    "run",
    "run_recipe",
    "try_recipe",
]

_LATE = {"init": "init.run", "plan_recipe": "plan", "try_recipe": "trial"}


def __getattr__(name: str) -> Any:
    """These bring their engines with them, which would slow every command down."""
    if name not in _LATE:
        raise AttributeError(f"module 'endonym' has no attribute '{name}'")
    return getattr(import_module(f"endonym.plan.{_LATE[name]}"), name)
