"""Times whole commands, start-up included, and holds the figures against their targets."""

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
    """What one command took, with the processes that it started."""

    wall: float
    cpu: float
    peak_mb: float


def cost(*arguments: object, typed: Sequence[str] = ()) -> Cost:
    """Run Python with these arguments, and these lines as its input."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE)
    with child.stdin:
        child.stdin.write("\n".join(typed).encode())
    log = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{log.decode()[-2000:]}")
    kilobyte = 1 if sys.platform == "darwin" else 1024
    wall = time.perf_counter() - started
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * kilobyte / 1e6)


def endonym(*arguments: object, out: Path, repeats: int = 3) -> Cost:
    """The median run of a step into an empty folder."""
    costs = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        costs.append(cost("-m", "endonym", *arguments, "--out", out))
    return sorted(costs)[len(costs) // 2]


def show(name: str, spent: Cost, size: int) -> None:
    """One line of measurements."""
    print(
        f"{name:42} {spent.wall:7.2f} s {spent.cpu:7.2f} CPU-s {size / 1e6 / spent.cpu:7.1f} "
        f"MB/CPU-s {spent.peak_mb:6.0f} MB peak",
        flush=True,
    )


def target(name: str, value: float, least: float = 0, most: float = float("inf")) -> bool:
    """Print a figure beside its target, and say whether it is met."""
    met = least <= value <= most
    wanted = f"at least {least:g}" if least else f"at most {most:g}"
    print(f"  {'ok  ' if met else 'MISS'} {name}: {value:.4g} ({wanted})", flush=True)
    return met
