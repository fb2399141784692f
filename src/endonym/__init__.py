"""Give a low-resource language its own language model."""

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
from endonym.pipeline.errors import UserError
from endonym.pipeline.runner import Artifact, estimate, run
from endonym.pipeline.version import __version__
from endonym.quality.steps import Quality
from endonym.release.publish import publish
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
from endonym.train.steps import Ftpo, MineLoops, Sft, Train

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
    "Remove",
    "Report",
    "ReviewScore",
    "ReviewSheet",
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
    "publish",
    "run",
    "run_recipe",
]
