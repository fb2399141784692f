"""Record a run's metrics, and log them to the terminal, a JSONL file and TensorBoard."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch

from endonym.pipeline.progress import print_status
from endonym.train.objectives.base import Metrics
from endonym.train.optim.loss_scaling import INITIAL_LOSS_SCALE

_REGRESSION_RATIO = 1.03
_PEAK_TERAFLOPS = {  # The makers' figures for dense 16-bit matmuls. The first match is used.
    "H200": 989,
    "H100 PCIe": 756,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "RTX 5090": 210,
    "RTX 4090": 165,
    "RTX 3090": 71,
    "Tesla T4": 65,
}


@dataclass
class History:
    """What a run has measured so far. Each checkpoint stores it under these field names."""

    losses: list[float] = field(default_factory=list)
    """The training loss of every step."""
    validation: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    """For each validation, the steps done and the bits per byte of each validation set."""
    bits_by_text: list[dict[str, list[float]]] = field(default_factory=list)
    """For each validation, the bits of every text, which tell a real change from noise."""
    first_step: tuple[int, float] = (0, 0.0)
    """The tokens and seconds of the first step, which includes compiling."""
    other_steps: tuple[int, float] = (0, 0.0)
    """The total tokens and seconds of all other steps."""
    facts: dict[str, Any] = field(default_factory=dict)
    """How the run was executed, for the manifest's results."""
    warnings: list[str] = field(default_factory=list)
    learning_rate: float | None = None
    """The peak learning rate, if probes chose it."""
    cooldown_from: int | None = None
    """The step at which overfitting made the run start to end early."""
    replay_kl: list[float] = field(default_factory=list)
    """The KL from the base on each step's replay batch, in nats per token."""
    held_out_kl: list[dict[str, float]] = field(default_factory=list)
    """For each validation, the KL on each held-out sample of replay data."""
    held_out_kl_ratio: float = 1
    """How much higher the worst of those was than the KL of the training batches."""
    kl_control: float = 0
    """The output of the KL controller, which sets the KL weight and scales the learning rate."""
    held_out_losses: list[dict[str, float]] = field(default_factory=list)
    """For each validation, the loss on each held-out sample of pairs, in nats per token."""
    loss_scale: float = INITIAL_LOSS_SCALE
    """The loss scale of the next step, if that is in float16."""
    objective_metrics: Metrics = field(default_factory=dict)
    """These are stored beside the other fields, each under its own name."""

    def tokens_per_second(self) -> float:
        """Return the training throughput, without the first step if there are others."""
        tokens, seconds = self.other_steps if self.other_steps[0] else self.first_step
        return tokens / seconds

    def to_json(self) -> bytes:
        """Serialise the history for a checkpoint."""
        stored = asdict(self)
        objective_metrics = stored.pop("objective_metrics")
        return json.dumps(objective_metrics | stored).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        """Read the history of a checkpoint."""
        stored = json.loads(data)
        values = {f.name: stored.pop(f.name) for f in fields(cls) if f.name in stored}
        return cls(**values, objective_metrics=stored)


class Regression(NamedTuple):
    """A validation set on which the model has become clearly worse."""

    name: str
    kind: Literal["forgetting", "worse", "memorising"]
    message: str


def find_regressions(history: History, english_sets: list[str]) -> Iterator[Regression]:
    """Yield each validation set that is now clearly worse than at the start, or at its best."""
    for name in history.validation[0][1]:
        curve = [scores[name] for _, scores in history.validation]
        by_text = [bits[name] for bits in history.bits_by_text]
        best = curve.index(min(curve))
        change = f"{name} went from {curve[0]:.3f} to {curve[-1]:.3f} bits per byte"
        worse_than_start = is_clearly_worse(by_text[0], by_text[-1])
        if worse_than_start and name in english_sets:
            remedy = "Add more English to the mix, or lower the learning rate."
            if history.held_out_kl:
                remedy = "To forget less, and also learn less, lower --max-kl."
            yield Regression(name, "forgetting", f"English is being forgotten: {change}. {remedy}")
        elif worse_than_start:
            yield Regression(name, "worse", f"{change}, so training has made it worse.")
        elif name not in english_sets and is_clearly_worse(by_text[best], by_text[-1]):
            message = (
                f"{name} was best at step {history.validation[best][0]:,}, with {curve[best]:.3f} "
                f"bits per byte, and is now {curve[-1]:.3f}. The model is memorising its training "
                "text (overfitting). Train for fewer epochs."
            )
            yield Regression(name, "memorising", message)


def is_clearly_worse(before: list[float], after: list[float]) -> bool:
    """Return whether the same texts now cost over 3% more bits, and more than chance explains.

    The test is a one-sided paired t-test, at 5%, on the ratio of the totals. A single text has no
    variance to test against, so only the 3% applies.
    """
    from scipy.special import stdtrit

    total, count = sum(before), len(before)
    if not sum(after) > _REGRESSION_RATIO * total > 0:
        return False
    if count == 1:
        return True
    ratio = sum(after) / total
    residuals = np.array(after) - ratio * np.array(before)
    standard_error = np.sqrt(count) * residuals.std(ddof=1) / total
    return bool(ratio - 1 > stdtrit(count - 1, 0.95) * standard_error)


def peak_flops(device: torch.device) -> float | None:
    """Return the GPU's peak 16-bit FLOPs per second, or None for a CPU or an unknown GPU."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak * 1e12 for gpu, peak in _PEAK_TERAFLOPS.items() if gpu in name), None)


class MetricsLogger:
    """Writes `metrics.jsonl` and TensorBoard events.

    On resuming, it rewrites both without the entries that came after the checkpoint.
    """

    def __init__(self, folder: Path, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder.mkdir(exist_ok=True)
        path = folder / "metrics.jsonl"
        earlier_lines = path.read_bytes().splitlines() if steps_done and path.exists() else []
        for events in folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._file, self._tensorboard = path.open("w", buffering=1), SummaryWriter(str(folder))
        self._warned: set[str] = set()
        for line in earlier_lines:
            with suppress(ValueError, KeyError, TypeError):  # Skip a truncated or damaged line.
                entry = json.loads(line)
                if entry["step"] <= steps_done:
                    self.log(**entry)

    def log(self, step: int, **metrics: Any) -> None:
        """Log one step's metrics, each of which is a number, None, or a dict of numbers."""
        self._file.write(json.dumps({"step": step, **metrics}) + "\n")
        for name, value in metrics.items():
            scalars = value.items() if isinstance(value, dict) else [("", value)]
            for key, scalar in scalars:
                if scalar is not None:
                    self._tensorboard.add_scalar(f"{name}/{key}".rstrip("/"), scalar, step)

    def log_validation(self, history: History, english_sets: list[str]) -> None:
        """Log and print the latest validation, and warn once about each set that regresses."""
        steps, scores = history.validation[-1]
        if scores:
            self.log(steps, bits_per_byte=scores)
            listed = ", ".join(f"{name} {bits:.3f}" for name, bits in scores.items())
            print_status(f"  Step {steps:,}, bits per byte: {listed}")
        for key, label, entries in (
            ("held_out_loss", "Loss on held-out pairs", history.held_out_losses),
            ("held_out_kl", "KL from the base", history.held_out_kl),
        ):
            if entries and entries[-1]:
                self.log(steps, **{key: entries[-1]})
                listed = ", ".join(f"{name} {value:.3f}" for name, value in entries[-1].items())
                print_status(f"    {label}: {listed}")
        for regression in find_regressions(history, english_sets):
            # With replay, much of the forgetting is undone by the end, so only the result warns.
            may_recover = regression.kind == "forgetting" and history.held_out_kl
            if regression.name not in self._warned and not may_recover:
                print_status(f"  Warning: {regression.message}")
                self._warned.add(regression.name)

    def close(self) -> None:
        """Flush and close both logs."""
        self._file.close()
        self._tensorboard.close()
