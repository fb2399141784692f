"""What scoring one task gives, before it is summed up."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from endonym.data.scores import Sample, Scale


class Measure(NamedTuple):
    """What is known of a metric apart from the model's answers."""

    scale: Scale = "share"
    chance: float | None = None
    majority: float | None = None
    signature: str | None = None


@dataclass
class Marks:
    rows: list[dict[str, Any]]
    """As in `items.jsonl`."""
    measures: dict[str, Measure] = field(default_factory=dict)
    answers: dict[str, list[str | None]] = field(default_factory=dict)
    """What the model answered under a metric, to see whether that is always the same."""
    conditions: dict[str, Any] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)
    """Further fields for `scores.json`."""
