"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import written_whole
from endonym.pipeline.progress import progress, say
from endonym.train.mix import Mix
from endonym.train.streams import Rows

VALIDATIONS = 8
"""How many times, after the start, the held-out text is scored."""


@dataclass(frozen=True)
class Plan:
    """The numbers of one run."""

    rows: int
    rows_a_step: int
    rows_at_once: int
    learning_rate: float
    weight_decay: float
    bfloat16: bool
    checkpoint_every: int | None

    @property
    def steps(self) -> int:
        return math.ceil(self.rows / self.rows_a_step)

    def rate(self, step: int) -> float:
        """A linear rise over the first twentieth, then a cosine down to a tenth of the peak."""
        warm = max(1, min(self.steps // 20, 2000))
        if step < warm:
            return self.learning_rate * (step + 1) / warm
        angle = math.pi * (step - warm) / (self.steps - warm)
        return self.learning_rate * (0.55 + 0.45 * math.cos(angle))


@dataclass
class History:
    """What a run has measured. It is saved with each checkpoint."""

    losses: list[float]
    validation: dict[int, dict[str, float]]
    """Bits per byte by corpus, after so many steps."""
    seconds: float


def fit(
    model: Any, mix: Mix, plan: Plan, validate: Callable[[], dict[str, float]], checkpoint: Path
) -> History:
    """Train to the end of the mix, from the checkpoint if there is one."""
    weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
    before = {name: _fingerprint(weight) for name, weight in weights.items()}
    optimizer = _optimizer(list(weights.values()), plan)
    if checkpoint.exists():
        history = _restore(checkpoint, weights, optimizer)
        say(f"Going on from step {len(history.losses):,} of {plan.steps:,}")
    else:
        history = History([], {0: validate()}, 0.0)
    validations = {math.ceil(plan.steps * n / VALIDATIONS) for n in range(1, VALIDATIONS + 1)}

    due = time.monotonic() + 60
    with progress("Training", plan.steps, len(history.losses)) as advance:
        for step in range(len(history.losses), plan.steps):
            started = time.monotonic()
            rows = mix.rows(step * plan.rows_a_step, (step + 1) * plan.rows_a_step)
            history.losses.append(_step(model, optimizer, rows, plan, step))
            history.seconds += (now := time.monotonic()) - started
            if step + 1 in validations:
                history.validation[step + 1] = validate()
            if (step + 1) % plan.checkpoint_every == 0 if plan.checkpoint_every else now >= due:
                began = time.monotonic()
                _save(checkpoint, weights, optimizer, history)
                due = time.monotonic() + max(60, 50 * (time.monotonic() - began))
            advance(note=f"loss {history.losses[-1]:.3f}")

    # LoRA's first factors have no gradient until its second ones have left zero.
    still = [name for name, weight in weights.items() if _fingerprint(weight) == before[name]]
    if still and (plan.steps > 1 or len(still) == len(weights)):
        raise UserError(
            f"{len(still)} of {len(weights)} trained tensors did not move, such as {still[0]}. "
            "The learning rate is too low, or the text does not reach that part of the model."
        )
    return history


def accumulate(model: Any, rows: Rows, rows_at_once: int, bfloat16: bool) -> torch.Tensor:
    """Add the gradient of the mean loss over `rows`, a few rows at a time, and give that loss."""
    tensors = [torch.from_numpy(array).to(model.device).split(rows_at_once) for array in rows]
    total = torch.zeros((), device=model.device)
    for inputs, targets, positions in zip(*tensors, strict=True):
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16):
            logits = model(input_ids=inputs, position_ids=positions, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), targets.flatten(), reduction="sum"
        )
        (loss / rows.targets.size).backward()
        total += loss.detach()
    return total / rows.targets.size


def _step(model: Any, optimizer: torch.optim.Optimizer, rows: Rows, plan: Plan, step: int) -> float:
    model.train()
    loss = accumulate(model, rows, plan.rows_at_once, plan.bfloat16).item()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
    if not math.isfinite(loss + norm):
        raise UserError(f"The loss is no longer finite at step {step + 1}. Lower --learning-rate.")
    for group in optimizer.param_groups:
        group["lr"] = plan.rate(step)
    optimizer.step()
    optimizer.zero_grad()
    return loss


def _optimizer(weights: list[torch.Tensor], plan: Plan) -> torch.optim.Optimizer:
    groups = [
        {"params": [w for w in weights if w.dim() > 1], "weight_decay": plan.weight_decay},
        {"params": [w for w in weights if w.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, plan.learning_rate, betas=(0.9, 0.95), fused=True)


def _fingerprint(weight: torch.Tensor) -> float:
    return weight.detach().double().square().sum().item()


@contextmanager
def saving(place: Path) -> Iterator[None]:
    """torch and safetensors hide a full disk behind errors of their own."""
    try:
        yield
    except (RuntimeError, SafetensorError) as error:
        raise OSError(f"{place} could not be written; is the disk full? ({error})") from error


def _save(
    path: Path, weights: dict[str, torch.Tensor], optimizer: torch.optim.Optimizer, history: History
) -> None:
    state = {
        "weights": weights,
        "optimizer": optimizer.state_dict(),
        "history": vars(history),
        "random": torch.get_rng_state(),
    }
    for partial in path.parent.glob(f".{path.name}.*"):  # left by a kill
        partial.unlink()
    with saving(path), written_whole(path, durable=True) as file:
        torch.save(state, file)


@torch.no_grad()
def _restore(
    path: Path, weights: dict[str, torch.Tensor], optimizer: torch.optim.Optimizer
) -> History:
    state = torch.load(path, map_location="cpu", weights_only=True)
    for name, weight in weights.items():
        weight.copy_(state["weights"][name])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    return History(**state["history"])
