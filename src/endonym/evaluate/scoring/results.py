"""The scores of a task's individual items, before they are aggregated."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from endonym.data.scores import ExampleItem, Scale


class MetricInfo(NamedTuple):
    """The properties of a metric that do not depend on the model's answers."""

    scale: Scale = "share"
    chance: float | None = None
    """The random baseline."""
    majority: float | None = None
    """The majority-class baseline: the score for always giving the most common answer."""
    signature: str | None = None
    """sacrebleu's record of its settings, for chrF and BLEU."""


@dataclass
class ItemScores:
    """Everything that scoring one task produces."""

    rows: list[dict[str, Any]]
    """The task's rows of `items.jsonl`."""
    metrics: dict[str, MetricInfo] = field(default_factory=dict)
    predictions: dict[str, list[str | None]] = field(default_factory=dict)
    """The model's answers for each metric. They show if it always gives the same one."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """The settings that the scores depend on, such as the number of few-shot examples."""
    counts: dict[str, int] = field(default_factory=dict)
    """The numbers of replies, failures, truncated prompts and so on."""
    samples: list[ExampleItem] = field(default_factory=list)
    """A few items with the model's answers, for the report."""
    extra_fields: dict[str, Any] = field(default_factory=dict)
    """Further fields for the task's entry in `scores.json`."""
