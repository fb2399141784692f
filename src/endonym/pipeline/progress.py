"""Show progress on standard error: a bar on a terminal, or an occasional line in a log file."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from endonym.pipeline.privacy import mask_private

LOG_EVERY = 10  # seconds


class ProgressCallback(Protocol):
    """Reports that `amount` more units of work are done. `note` is shown beside the count."""

    def __call__(self, amount: int = 1, note: str = "") -> None: ...


def no_progress(amount: int = 1, note: str = "") -> None:
    """Show nothing. This is the `ProgressCallback` for work that is too brief to need a bar."""


def print_status(message: str) -> None:
    """Print a message on standard error, with API keys and contact details masked."""
    print(mask_private(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[ProgressCallback]:
    """Show how much of `total` is done, and how long the rest will take."""
    if not sys.stderr.isatty():
        yield _progress_logger(label, total, done)
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn

    note_column = TextColumn("{task.fields[note]}", markup=False)
    columns = (SpinnerColumn(), *Progress.get_default_columns(), note_column)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(mask_private(label), total=total, completed=done, note="")
        yield lambda amount=1, note="": bar.update(task, advance=amount, note=mask_private(note))


def _progress_logger(label: str, total: int, initially_done: int) -> ProgressCallback:
    """Return a callback that prints at most one line every `LOG_EVERY` seconds."""
    started_at = logged_at = time.monotonic()
    done = initially_done

    def advance(amount: int = 1, note: str = "") -> None:
        nonlocal logged_at, done
        done += amount
        now = time.monotonic()
        if now - logged_at < LOG_EVERY:
            return
        logged_at = now
        parts = [f"{label}: {done:,} of {total:,}"]
        if done > initially_done:
            seconds_left = (now - started_at) * (total - done) / (done - initially_done)
            parts.append(f"{timedelta(seconds=round(seconds_left))} left")
        if note:
            parts.append(note)
        print_status("  " + ", ".join(parts))

    return advance
