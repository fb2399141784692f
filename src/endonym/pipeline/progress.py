"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from endonym.pipeline.privacy import mask_private

LOG_EVERY = 10  # seconds


class Advance(Protocol):
    """Reports that `amount` more is done."""

    def __call__(self, amount: int = 1, note: str = "") -> None: ...


def unseen(amount: int = 1, note: str = "") -> None:
    """The progress of work too brief to show."""


def say(message: str) -> None:
    """Tell the user what is going on, apart from the results. Keys and contacts are masked."""
    print(mask_private(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Show how much of `total` is done, and how long the rest will take."""
    if not sys.stderr.isatty():
        yield _log(label, total, done)
        return
    from rich import progress as bars
    from rich.console import Console

    note_column = bars.TextColumn("{task.fields[note]}", markup=False)
    columns = (bars.SpinnerColumn(), *bars.Progress.get_default_columns(), note_column)
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(mask_private(label), total=total, completed=done, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=mask_private(note))


def _log(label: str, total: int, before: int) -> Advance:
    started = shown = time.monotonic()
    done = before

    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal shown, done
        done += amount
        if (now := time.monotonic()) - shown < LOG_EVERY:
            return
        shown = now
        facts = [f"{label}: {done:,} of {total:,}"]
        if done > before:
            left = (now - started) * (total - done) / (done - before)
            facts.append(f"{timedelta(seconds=round(left))} left")
        say("  " + ", ".join([*facts, note] if note else facts))

    return advance
