"""`scores.json`: what an evaluation found, and `compare`'s differences between several."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, model_validator

from endonym.data.jsonl_io import read_lines, write_lines
from endonym.pipeline.manifest import refuse_newer
from endonym.text.languages import language_name

Scale = Literal["share", "rate", "bits", "chrf", "bleu"]
"""A share runs from 0 to 1, and so does a rate, in which lower is better, as it is in bits."""

Items = dict[str, list[dict[str, Any]]]
"""The rows of `items.jsonl`, by task."""

FORMAT_VERSION = 2
BITS = "bits_per_byte"

GRADING = 2
"""The version of the rules by which replies are graded. Under 1, no reply failed outright."""
FAILURES = {
    "cut_off": "cut off",
    "looped": "looped",
    "echoed": "echoed the prompt",
    "copied": "copied an example",
    "empty": "empty",
    "refused": "refused by the server",
}
"""Why a reply fails every metric: the key in a task's `counts`, and its label."""


class Interval(BaseModel):
    """A value and its 95% interval, which one item alone cannot give."""

    value: float
    low: float | None = None
    high: float | None = None
    count: int

    def span(self, sign: str = "") -> str:
        if self.low is None or self.high is None:
            return ""
        return f"{self.low:{sign}.3f} to {self.high:{sign}.3f}"

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high


class Metric(Interval):
    scale: Scale
    chance: float | None = None
    """The score of an answer at random."""
    majority: float | None = None
    """The score of the commonest answer, given every time."""
    signature: str | None = None

    @property
    def lower_is_better(self) -> bool:
        return self.scale in ("rate", "bits")

    def label(self, name: str) -> str:
        return f"{name} ↓" if self.lower_is_better else name


class Sample(BaseModel):
    """One item, for people to read."""

    id: str
    prompt: str
    answer: str
    expected: str = ""


class TaskScores(BaseModel):
    kind: str
    language: str | None = None
    data: list[str] = []
    items_digest: str
    """The same for the same items, however they were asked."""
    metrics: dict[str, Metric]
    """The first is the task's headline."""
    conditions: dict[str, Any] = {}
    """How it was asked: shots, format, sampling."""
    counts: dict[str, int] = {}
    """Items whose prompt was shortened, and replies that were cut off or held no answer."""
    trained_on: int | None = None
    """How many of the items are in the model's training data. None if that was not checked."""
    groups: list[dict[str, Interval]] = []
    """The headline, broken down in each of the task's ways."""
    against_english: dict[str, Interval] = {}
    """The difference from the English control, on the items that both have."""
    samples: list[Sample] = []

    model_config = {"extra": "allow"}

    def grading(self, metric: str) -> int | None:
        """The version of the rules behind a metric of replies. Two versions do not compare."""
        is_written = self.kind == "reply" or metric == "reply_acc"
        return self.conditions.get("grading", 1) if is_written else None

    def caveats(self) -> list[str]:
        """What a reader must know beside the scores, as phrases."""
        counts, found = self.counts, []
        if self.trained_on:
            items = max(metric.count for metric in self.metrics.values())
            found.append(f"was trained on {self.trained_on:,} of the {items:,} items")
        if counts.get("failed"):
            causes = ", ".join(f"{counts[k]:,} {FAILURES[k]}" for k in FAILURES if counts.get(k))
            found.append(f"failed {counts['failed']:,} of {counts['replies']:,} replies ({causes})")
        if any(self.grading(name) not in (None, GRADING) for name in self.metrics):
            found.append("was graded by an earlier release, which let looping replies score")
        return found

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """It had only bits per byte, with half of the interval as `margin`."""
        if "metrics" in fields:
            return fields
        value, margin = fields[BITS], fields["margin"]
        span = {} if margin is None else {"low": value - margin, "high": value + margin}
        metric = {"value": value, "count": fields["documents"], "scale": "bits", **span}
        return {
            **fields,
            "kind": "bits",
            "items_digest": fields["text_digest"],
            "metrics": {BITS: metric},
        }


class Evaluation(BaseModel):
    format_version: int = 1
    model: str
    model_digest: str | None = None
    dtype: str | None = None
    context: int | None = None
    judge: str | None = None
    tasks: dict[str, TaskScores]


def write_evaluation(folder: Path, evaluation: Evaluation, items: Items) -> None:
    (folder / "scores.json").write_text(evaluation.model_dump_json(indent=1), encoding="utf-8")
    rows = ({"task": name, **row} for name, some in items.items() for row in some)
    write_lines(folder / "items.jsonl", rows)


def read_evaluation(folder: Path) -> tuple[Evaluation, Items]:
    path = folder / "scores.json"
    evaluation = Evaluation(**refuse_newer(json.loads(path.read_bytes()), FORMAT_VERSION, path))
    items: Items = {name: [] for name in evaluation.tasks}
    for row in read_lines(folder / "items.jsonl"):
        items[row["task"]].append(row)
    return evaluation, items


class Change(BaseModel):
    """One model's score, against the first model's on the same items."""

    model: str
    score: Metric
    difference: Interval | None = None
    verdict: Literal[
        "", "better", "worse", "no clear change", "one item cannot tell", "contexts differ"
    ] = ""

    @classmethod
    def of(cls, model: str, score: Metric, gap: Interval | None) -> "Change":
        """Better or worse only if the paired interval leaves out no change."""
        if not gap or not gap.span():
            return cls(model=model, score=score, difference=gap, verdict="one item cannot tell")
        if not gap.excludes(0):
            return cls(model=model, score=score, difference=gap, verdict="no clear change")
        better = (gap.value < 0) == score.lower_is_better
        return cls(
            model=model, score=score, difference=gap, verdict="better" if better else "worse"
        )


def notes_on(models: Sequence[tuple[str, TaskScores]]) -> list[str]:
    """Return sentences on each model's caveats for one task, and on contexts that differ."""
    notes = [f"{model} {caveat}." for model, scores in models for caveat in scores.caveats()]
    contexts = {model: size for model, one in models if (size := one.conditions.get("context"))}
    if len(set(contexts.values())) > 1 and any(one.counts.get("windowed", 1) for _, one in models):
        sizes = ", ".join(f"{size:,} tokens for {model}" for model, size in contexts.items())
        notes.append(
            f"The contexts differ ({sizes}), and a longer one lowers bits per byte on long "
            f"documents. To compare fairly, give each eval --context {min(contexts.values())}."
        )
    return notes


class Contrast(BaseModel):
    """Several models on one metric of one task."""

    task: str
    language: str | None = None
    items_digest: str
    metric: str
    headline: bool
    changes: list[Change]
    notes: list[str] = []
    """Sentences on what could make these scores, or the differences between them, mislead."""

    def label(self) -> str:
        return f"{language_name(self.language)} ({self.task})" if self.language else self.task
