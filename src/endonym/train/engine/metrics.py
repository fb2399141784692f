"""What a run has measured, told as it goes: on the terminal, in a file, and to TensorBoard."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from endonym.pipeline.progress import say

_WORSE = 1.03
_TERAFLOPS = {"H200": 989, "H100 PCIe": 756, "H100": 989, "A100": 312, "L40S": 362}
_TERAFLOPS |= {"RTX 5090": 210, "RTX 4090": 165, "RTX 3090": 71}  # makers' dense bfloat16 figures


@dataclass
class History:
    """It is saved with each checkpoint."""

    losses: list[float] = field(default_factory=list)
    validation: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    """Bits per byte by panel, after so many steps."""
    bits_by_text: list[dict[str, list[float]]] = field(default_factory=list)
    """For each entry of `validation`, the bits of every text, which tell a change from noise."""
    first_step: tuple[int, float] = (0, 0.0)
    """Tokens and seconds, which include compiling."""
    other_steps: tuple[int, float] = (0, 0.0)
    wins: list[float] = field(default_factory=list)
    """In FTPO, the share of the chosen tokens that won, in each of the last rows."""
    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def tokens_a_second(self) -> float:
        tokens, seconds = self.other_steps if self.other_steps[0] else self.first_step
        return tokens / seconds


class Alarm(NamedTuple):
    panel: str
    kind: Literal["forgetting", "worse", "memorising"]
    words: str


def alarms(history: History, english: list[str]) -> Iterator[Alarm]:
    """For each panel that is now clearly worse than at the start, or than at its best."""
    for name in history.validation[0][1]:
        pooled = [scores[name] for _, scores in history.validation]
        by_text = [bits[name] for bits in history.bits_by_text]
        start, now, best = pooled[0], pooled[-1], pooled.index(min(pooled))
        moved = f"{name} went from {start:.3f} to {now:.3f} bits per byte"
        is_worse = is_clearly_worse(by_text[0], by_text[-1])
        if is_worse and name in english:
            told = f"English is being forgotten: {moved}. Replay more English, or lower the rate."
            yield Alarm(name, "forgetting", told)
        elif is_worse:
            yield Alarm(name, "worse", f"{moved}, which is worse.")
        elif name not in english and is_clearly_worse(by_text[best], by_text[-1]):
            told = (
                f"{name} was best at step {history.validation[best][0]:,}, with {pooled[best]:.3f} "
                f"bits per byte, and is now {now:.3f}. The model is memorising: train for fewer "
                "epochs."
            )
            yield Alarm(name, "memorising", told)


def is_clearly_worse(before: list[float], after: list[float]) -> bool:
    """Return whether the same texts now cost over 3% more bits, and more than chance explains.

    The test is a one-sided paired t-test, at 5%, on the ratio of the totals. A lone text has no
    spread to test against.
    """
    from scipy.special import stdtrit

    total, count = sum(before), len(before)
    if not sum(after) > _WORSE * total > 0:
        return False
    if count == 1:
        return True
    ratio = sum(after) / total
    residuals = np.array(after) - ratio * np.array(before)
    error = np.sqrt(count) * residuals.std(ddof=1) / total
    return bool(ratio - 1 > stdtrit(count - 1, 0.95) * error)


def peak_flops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak * 1e12 for card, peak in _TERAFLOPS.items() if card in name), None)


class Log:
    """`metrics.jsonl` and TensorBoard's events. What came after the checkpoint is dropped."""

    def __init__(self, folder: Path, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder.mkdir(exist_ok=True)
        path = folder / "metrics.jsonl"
        lines = path.read_bytes().splitlines() if steps_done and path.exists() else []
        for events in folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._file, self._board = path.open("w", buffering=1), SummaryWriter(str(folder))
        self._alarmed: set[str] = set()
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):  # a line that was cut off or damaged
                if (measures := json.loads(line))["step"] <= steps_done:
                    self.write(**measures)

    def write(self, step: int, **measures: Any) -> None:
        self._file.write(json.dumps({"step": step, **measures}) + "\n")
        for name, value in measures.items():
            parts = value.items() if isinstance(value, dict) else [("", value)]
            for part, number in parts:
                if number is not None:
                    self._board.add_scalar(f"{name}/{part}".rstrip("/"), number, step)

    def validated(self, history: History, english: list[str]) -> None:
        steps, scores = history.validation[-1]
        if scores:
            self.write(steps, bits_per_byte=scores)
            say(f"  Step {steps:,}: " + ", ".join(f"{n} {bits:.3f}" for n, bits in scores.items()))
        for alarm in alarms(history, english):
            if alarm.panel not in self._alarmed:
                say(f"  Alarm: {alarm.words}")
                self._alarmed.add(alarm.panel)

    def close(self) -> None:
        self._file.close()
        self._board.close()
