"""Time whole commands, including start-up, and compare the figures with their targets."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

HERE = Path(__file__).parent


class Cost(NamedTuple):
    """The wall-clock seconds, CPU seconds and peak memory of a command and its child processes."""

    wall: float
    cpu: float
    peak_mb: float


def cost(*arguments: object, typed: Sequence[str] = ()) -> Cost:
    """Run Python with these arguments, and return its cost. `typed` lines go to standard input."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE)
    with child.stdin:
        child.stdin.write("\n".join(typed).encode())
    log = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{log.decode()[-2000:]}")
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    wall = time.perf_counter() - started
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_rss_unit / 1e6)


def endonym(*arguments: object, out: Path, repeats: int = 3) -> Cost:
    """Run an endonym command several times into an empty folder, and return the median cost."""
    costs = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        costs.append(cost("-m", "endonym", *arguments, "--out", out))
    return sorted(costs)[len(costs) // 2]


def show(name: str, measured: Cost, size: int) -> None:
    """Print the cost and the throughput of a command that read `size` bytes."""
    print(
        f"{name:42} {measured.wall:7.2f} s {measured.cpu:7.2f} CPU-s "
        f"{size / 1e6 / measured.cpu:7.1f} MB/CPU-s {measured.peak_mb:6.0f} MB peak",
        flush=True,
    )


def target(name: str, value: float, least: float = 0, most: float = float("inf")) -> bool:
    """Print a figure beside its target, and return whether the target is met."""
    met = least <= value <= most
    wanted = f"at least {least:g}" if least else f"at most {most:g}"
    print(f"  {'ok  ' if met else 'MISS'} {name}: {value:.4g} ({wanted})", flush=True)
    return met
