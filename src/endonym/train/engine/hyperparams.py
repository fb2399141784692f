"""The numbers of one run: what the user set, and the defaults for the rest."""

import math
from dataclasses import dataclass
from typing import TypeVar

from endonym.pipeline.errors import UserError
from endonym.train.steps import Ftpo, Training

Number = TypeVar("Number", int, float)
Tuning = TypeVar("Tuning", bound=Training)


@dataclass(frozen=True)
class Regime:
    rows: int
    rows_a_step: int
    muon: bool
    learning_rate: float
    embedding_rate: float
    embedding_steps: int
    """The first steps, in which nothing else trains."""
    linear: bool
    final_rate: float
    warmup: int
    weight_decay: float
    dropout: float
    embedding_dropout: float
    averaged_steps: int

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.rows_a_step)

    def rows_in(self, step: int) -> range:
        return range(self.rows)[step * self.rows_a_step :][: self.rows_a_step]

    def share_of_peak(self, step: int) -> float:
        if step < self.warmup:
            return (step + 1) / self.warmup
        done = (step - self.warmup) / (self.steps - self.warmup)
        left = 1 - done if self.linear else (1 + math.cos(math.pi * done)) / 2
        return self.final_rate + (1 - self.final_rate) * left


def uses_muon(step: Training) -> bool:
    return step.optimizer == "muon" or (step.optimizer == "auto" and not step.base)


def rate_for(step: Training, width: int) -> float:
    muon = uses_muon(step)
    if isinstance(step, Ftpo):
        return step.learning_rate or 7e-5 * min(1, 576 / width) ** 0.85
    if step.base:
        return step.learning_rate or ((1e-3 if muon else 2e-4) if step.is_lora() else 3e-5)
    return step.learning_rate or (4e-3 if muon else 3e-3) * min(1, math.sqrt(384 / width))


def with_embeddings(step: Tuning) -> Tuning:
    """The same, with the embeddings sure to train."""
    rate = step.embedding_rate or (rate_for(step, 0) if step.is_lora() else None)
    return step.model_copy(update={"embedding_rate": rate})


def within(step: Tuning, limit: int | None, model: str) -> Tuning:
    """A context that the user did not set is shortened to the model's."""
    if limit and step.context > limit and "context" in step.model_fields_set:
        raise UserError(f"{model} reads {limit:,} tokens at most. Lower --context.")
    return step.model_copy(update={"context": min(step.context, limit or step.context)})


def regime_for(step: Training, rows: int, width: int, repetition: float) -> Regime:
    """docs/benchmarks.md has the runs behind these defaults."""
    tokens = rows * step.context
    keeps_a_gpu_busy = min(16_384, tokens / 400)
    batch = step.batch_tokens or 2 ** round(math.log2(max(2.5 * tokens**0.5, keeps_a_gpu_busy)))
    rows_a_step = min(rows, max(1, batch // step.context))
    steps, muon = math.ceil(rows / rows_a_step), uses_muon(step)
    rate = rate_for(step, width)
    linear = step.schedule == "linear" or (step.schedule == "auto" and muon)
    repeats = repetition if muon and step.new_size() else 0
    return Regime(
        rows=rows,
        rows_a_step=rows_a_step,
        muon=muon,
        learning_rate=rate,
        embedding_rate=step.embedding_rate or rate,
        embedding_steps=min(round(steps * step.embeddings_first), max(0, steps - 2)),
        linear=linear,
        final_rate=_chosen(step.final_rate, _rising(repeats, 8, 16, 0.1) if linear else 0.1),
        warmup=_chosen(step.warmup, max(1, min(steps // 20, 2000))),
        weight_decay=_chosen(step.weight_decay, _decay(repeats, steps, rate)),
        dropout=_chosen(step.dropout, _rising(repeats, 4, 16, 0.05)),
        embedding_dropout=_chosen(step.embedding_dropout, _rising(repeats, 4, 16, 0.15)),
        averaged_steps=round(steps * _chosen(step.average, 0.25 if repeats > 10 else 0)),
    )


def repetition_of(trained: list[int], unique: list[int], parameters: int) -> float:
    """The mix's mean epochs. Those of a stream too large for the model to memorise count less."""
    weighed = (
        tokens * tokens / size * min(1, math.sqrt(parameters / size))
        for tokens, size in zip(trained, unique, strict=True)
    )
    return sum(weighed) / sum(trained)


def _decay(epochs: float, steps: int, rate: float) -> float:
    """An update fades in 1 / (rate * decay) steps. With many epochs, that is less than one."""
    fadings_an_epoch = 1.3 * _rising(epochs, 1, 16, 1) ** 1.5
    return round(min(max(0.1, fadings_an_epoch * epochs / steps / rate), 5.0), 3)


def _rising(epochs: float, start: float, end: float, most: float) -> float:
    return round(most * min(max(0, epochs - start) / (end - start), 1), 3)


def _chosen(given: Number | None, default: Number) -> Number:
    return default if given is None else given
