"""What a run has measured, told as it goes: on the terminal, in a file, and to TensorBoard."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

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
    """For each panel that is now worse than at the start, or than at its best."""
    for name, start in history.validation[0][1].items():
        steps, best = min(((n, s[name]) for n, s in history.validation), key=lambda pair: pair[1])
        now = history.validation[-1][1][name]
        moved = f"{name} went from {start:.3f} to {now:.3f} bits per byte"
        if now > _WORSE * start and name in english:
            told = f"English is being forgotten: {moved}. Replay more English, or lower the rate."
            yield Alarm(name, "forgetting", told)
        elif now > _WORSE * start:
            yield Alarm(name, "worse", f"{moved}, which is worse.")
        elif now > _WORSE * best and name not in english:
            told = (
                f"{name} was best at step {steps:,}, with {best:.3f} bits per byte, and is now "
                f"{now:.3f}. The model is memorising: train for fewer epochs."
            )
            yield Alarm(name, "memorising", told)


def peak_flops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak * 1e12 for card, peak in _TERAFLOPS.items() if card in name), None)


class Log:
    """`metrics.jsonl` and TensorBoard's events. What came after the checkpoint is dropped."""

    def __init__(self, folder: Path, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder.mkdir(exist_ok=True)
        path = folder / "metrics.jsonl"
        lines = path.read_text().splitlines(keepends=True) if steps_done and path.exists() else []
        kept = [
            line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= steps_done
        ]
        for events in folder.glob("events.out.tfevents.*"):
            events.unlink()
        self._file, self._board = path.open("w", buffering=1), SummaryWriter(str(folder))
        self._alarmed: set[str] = set()
        for line in kept:
            self.write(**json.loads(line))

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
