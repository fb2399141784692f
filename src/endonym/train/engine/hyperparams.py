"""The hyperparameters of a run: the user's settings, with defaults for the rest.

docs/benchmarks.md has the experiments behind the defaults.
"""

import math
from dataclasses import dataclass, replace
from typing import TypeVar

from endonym.pipeline.errors import UserError
from endonym.train.steps import TrainingStep

Number = TypeVar("Number", int, float)
AnyTrainingStep = TypeVar("AnyTrainingStep", bound=TrainingStep)
FULL_BATCH_TOKENS = 16_384
"""The batch size that keeps a GPU busy, and that the default learning rates suit."""
_DECAY_TIMESCALES = 3
"""With replay, the run lasts this many timescales of the weights' decay towards the base."""
_MIN_MOMENTUM, _MAX_MOMENTUM = 0.8, 0.95
_MOMENTUM_TIMESCALES = 20
"""With replay, the run lasts at least this many timescales of Muon's momentum, if it can."""


@dataclass(frozen=True)
class Hyperparams:
    """The resolved values that the trainer and the optimizer use."""

    sequences: int
    """The number of sequences in the whole run."""
    batch_size: int
    """The batch size: sequences in one optimizer step, over all processes."""
    muon: bool
    learning_rate: float
    """The peak of the learning-rate schedule, which is in optim/lr_schedule.py."""
    embedding_learning_rate: float
    embedding_only_steps: int
    """The number of steps at the start in which only the embeddings train."""
    linear_decay: bool
    """Whether the learning rate decays linearly. Otherwise it follows a cosine."""
    final_lr_fraction: float
    warmup_steps: int
    weight_decay: float
    dropout: float
    embedding_dropout: float
    averaged_steps: int
    """The number of final steps whose weights are averaged."""
    muon_momentum: float = _MAX_MOMENTUM
    decays_to_base: bool = False
    """Whether weight decay pulls towards the base's weights (L2-SP), and not towards zero."""
    max_weight_decay: float | None = None
    """If this is set, the weight decay follows the learning rate, up to this limit."""
    cooldown_from: int | None = None
    """The step from which the learning rate falls quickly to zero, to end the run early."""

    @property
    def steps(self) -> int:
        return math.ceil(self.sequences / self.batch_size)

    @property
    def last_step(self) -> int:
        """The number of steps after which the run ends. A cooldown takes a tenth of the run."""
        if self.cooldown_from is None:
            return self.steps
        return min(self.steps, self.cooldown_from + math.ceil(self.steps / 10))

    def with_learning_rate(self, learning_rate: float) -> "Hyperparams":
        """Return a copy with another peak learning rate, and with the settings that follow it."""
        embedding = self.embedding_learning_rate * learning_rate / self.learning_rate
        changed = replace(self, learning_rate=learning_rate, embedding_learning_rate=embedding)
        if self.max_weight_decay is None:
            return changed
        decay = _decay_to_base(self.steps, learning_rate, self.max_weight_decay)
        return replace(changed, weight_decay=decay)

    def for_probe(self, steps: int) -> "Hyperparams":
        """Return the hyperparameters of a short run with the same schedule."""
        return replace(
            self,
            sequences=steps * self.batch_size,
            warmup_steps=max(1, steps // 4),
            embedding_only_steps=0,
            averaged_steps=0,
        )

    def batch_indices(self, step: int) -> range:
        """Return the indices of the sequences in this step's batch. The last may be smaller."""
        return range(self.sequences)[step * self.batch_size :][: self.batch_size]

    def as_results(self) -> dict[str, float]:
        """Return the values under the keys that the manifest stores."""
        return {
            "rows": self.sequences,
            "rows_a_step": self.batch_size,
            "muon": self.muon,
            "learning_rate": self.learning_rate,
            "embedding_rate": self.embedding_learning_rate,
            "embedding_steps": self.embedding_only_steps,
            "linear": self.linear_decay,
            "final_rate": self.final_lr_fraction,
            "warmup": self.warmup_steps,
            "weight_decay": self.weight_decay,
            "dropout": self.dropout,
            "embedding_dropout": self.embedding_dropout,
            "averaged_steps": self.averaged_steps,
        }


def resolve_hyperparams(
    step: TrainingStep,
    sequences: int,
    hidden_size: int,
    epochs: float,
    default_learning_rate: float | None = None,
) -> Hyperparams:
    """Fill in the hyperparameters that the user did not set.

    With replay, or from scratch with Muon, regularisation grows with `epochs`, the result of
    `effective_epochs`.
    `default_learning_rate` is the objective's, and replaces that of the training method.
    """
    batch_tokens = step.batch_tokens or _default_batch_tokens(sequences * step.context)
    batch_size = min(sequences, max(1, batch_tokens // step.context))
    steps, muon = math.ceil(sequences / batch_size), uses_muon(step)
    learning_rate = (
        step.learning_rate or default_learning_rate or _method_learning_rate(step, hidden_size)
    )
    linear_decay = step.schedule == "linear" or (step.schedule == "auto" and muon)
    max_decay = min(max(1, epochs), _DECAY_TIMESCALES)
    if not (muon and step.scratch_parameters()):
        epochs = 0
    default_final = _ramp(epochs, 8, 16, 0.1) if linear_decay else 0.1
    default_decay = _default_weight_decay(epochs, steps, learning_rate)
    embedding_lr = step.embedding_rate or learning_rate
    if step.uses_kl_replay():
        default_decay = _decay_to_base(steps, learning_rate, max_decay)
        embedding_lr = step.embedding_rate or learning_rate / 2
    return Hyperparams(
        sequences=sequences,
        batch_size=batch_size,
        muon=muon,
        learning_rate=learning_rate,
        embedding_learning_rate=embedding_lr,
        embedding_only_steps=min(round(steps * step.embeddings_first), max(0, steps - 2)),
        linear_decay=linear_decay,
        final_lr_fraction=_or_default(step.final_rate, default_final),
        warmup_steps=_or_default(step.warmup, max(1, min(steps // 20, 2000))),
        weight_decay=_or_default(step.weight_decay, default_decay),
        dropout=_or_default(step.dropout, _ramp(epochs, 4, 16, 0.05)),
        embedding_dropout=_or_default(step.embedding_dropout, _ramp(epochs, 4, 16, 0.15)),
        averaged_steps=round(steps * _or_default(step.average, 0.25 if epochs > 10 else 0)),
        muon_momentum=_momentum_with_replay(steps) if step.uses_kl_replay() else _MAX_MOMENTUM,
        decays_to_base=step.uses_kl_replay(),
        max_weight_decay=max_decay if step.uses_kl_replay() and step.weight_decay is None else None,
    )


def replay_batch_size(hyperparams: Hyperparams, replay_share: float) -> int:
    """Return the sequences to replay in each step, so that they are this fraction of them all."""
    return max(1, round(hyperparams.batch_size * replay_share / (1 - replay_share)))


def uses_muon(step: TrainingStep) -> bool:
    """Return whether the run uses Muon, which is the default from scratch and with replay."""
    if step.optimizer == "auto":
        return not step.base or step.uses_kl_replay()
    return step.optimizer == "muon"


def with_trained_embeddings(step: AnyTrainingStep) -> AnyTrainingStep:
    """Return a copy of the step that trains the embeddings, which LoRA otherwise leaves frozen."""
    embedding_rate = step.embedding_rate
    if step.is_lora() and not embedding_rate:
        embedding_rate = step.learning_rate or _lora_learning_rate(step)
    return step.model_copy(update={"embedding_rate": embedding_rate})


def clamp_context(step: AnyTrainingStep, limit: int | None, model_name: str) -> AnyTrainingStep:
    """Shorten a default context to the model's limit, and refuse a longer one that the user set."""
    if limit and step.context > limit and "context" in step.model_fields_set:
        raise UserError(
            f"{model_name} has a context length of {limit:,} tokens, but --context is "
            f"{step.context:,}. Lower --context."
        )
    return step.model_copy(update={"context": min(step.context, limit or step.context)})


def effective_epochs(trained_tokens: list[int], unique_tokens: list[int], parameters: int) -> float:
    """Return the mean number of epochs over the data sources, weighted by tokens trained on.

    A source with more tokens than the model has parameters is hard to memorise, and counts less.
    """
    weighted = (
        trained * trained / unique * min(1, math.sqrt(parameters / unique))
        for trained, unique in zip(trained_tokens, unique_tokens, strict=True)
    )
    return sum(weighted) / sum(trained_tokens)


def _default_batch_tokens(total_tokens: int) -> int:
    """Return a power of two that grows with the square root of the token budget."""
    keeps_a_gpu_busy = min(FULL_BATCH_TOKENS, total_tokens / 400)
    return int(2 ** round(math.log2(max(2.5 * total_tokens**0.5, keeps_a_gpu_busy))))


def _method_learning_rate(step: TrainingStep, hidden_size: int) -> float:
    """Return the default peak learning rate for LoRA, full fine-tuning or a new model."""
    if step.is_lora():
        return _lora_learning_rate(step)
    if step.base:
        return min(7e-4, 0.4 / hidden_size) if step.uses_kl_replay() else 3e-5
    return (4e-3 if uses_muon(step) else 3e-3) * min(1, math.sqrt(384 / hidden_size))


def _lora_learning_rate(step: TrainingStep) -> float:
    return 1e-3 if uses_muon(step) else 2e-4


def _default_weight_decay(epochs: float, steps: int, learning_rate: float) -> float:
    """Return a weight decay between 0.1 and 5 that grows with the number of epochs.

    An update fades with a timescale of 1 / (learning rate * decay) steps. From 16 epochs on, the
    decay is chosen so that this is about three quarters of an epoch.
    """
    timescales_per_epoch = 1.3 * _ramp(epochs, 1, 16, 1) ** 1.5
    return round(min(max(0.1, timescales_per_epoch * epochs / steps / learning_rate), 5.0), 3)


def _decay_to_base(steps: int, learning_rate: float, maximum: float) -> float:
    """Return the weight decay of a run with replay.

    It lets the optimizer's noise fade, and with it drift that the new data does not keep up.
    """
    return round(min(_DECAY_TIMESCALES / (steps * learning_rate), maximum), 3)


def _momentum_with_replay(steps: int) -> float:
    """Return Muon's momentum. It is lower in a short run, which then forgets less."""
    return min(max(_MIN_MOMENTUM, 1 - _MOMENTUM_TIMESCALES / steps), _MAX_MOMENTUM)


def _ramp(epochs: float, start: float, end: float, maximum: float) -> float:
    """Return a value that rises linearly from 0 at `start` epochs to `maximum` at `end`."""
    return round(maximum * min(max(0, epochs - start) / (end - start), 1), 3)


def _or_default(setting: Number | None, default: Number) -> Number:
    return default if setting is None else setting
