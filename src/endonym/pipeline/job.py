"""What a running step is given: its inputs, its folders, and a resumable parallel map."""

import gc
import io
import pickle
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from endonym.pipeline.progress import progress
from endonym.pipeline.sources import Source
from endonym.pipeline.workers import process_pool, thread_pool

Result = TypeVar("Result")

# A receipt can be missing or truncated, or name a class that has since been moved or renamed.
_UNUSABLE_RECEIPT = OSError, EOFError, pickle.UnpicklingError, ImportError, AttributeError


@dataclass
class Job:
    """One run of one step. Its folders survive a killed process, so that the step can resume."""

    sources: dict[str, list[Source]]
    """The resolved inputs, by the name of the step's field."""
    out: Path
    """The folder whose files become the artifact."""
    scratch: Path
    """A folder for intermediate files. It is deleted when the step finishes."""
    checkpoint: Path
    """A folder for expensive progress. Unfinished work in it is discarded only with --overwrite."""
    cache: Path
    """The file for replies that were paid for. It is kept even when the step's settings change."""
    logs: Path
    """A folder that the user can read while the step runs. It is not part of the artifact."""
    workers: int
    memory: int
    """The bytes that one worker may use to group records before it spills them to disk."""
    cluster: Executor | None
    dry_run: bool = False
    """Whether this is a dry run, in which the step only estimates its work."""
    _scratch_counts: Counter[str] = field(default_factory=Counter)

    def scratch_dir(self, name: str) -> Path:
        """Create a scratch folder that no other call shares.

        Folders are numbered in the order of the calls, so a resumed run gets the same ones.
        """
        self._scratch_counts[name] += 1
        path = self.scratch / f"{name}-{self._scratch_counts[name]}"
        path.mkdir(exist_ok=True)
        return path

    def map(
        self,
        label: str,
        task: Callable[..., Result],
        arguments: Iterable[tuple[Any, ...]],
        use_processes: bool = False,
    ) -> list[Result]:
        """Call `task` with each tuple of arguments in parallel, and return the results in order.

        A task must be idempotent, and its result must contain the path of every file that it
        wrote. Each result is saved in a *receipt* with the sizes of those files. On resuming, a
        task runs again only if it has no receipt or one of its files has changed size.

        Tasks run in threads by default. Use processes for a task that holds the GIL.
        """
        receipts = self.scratch_dir("receipts")
        results: dict[int, Result] = {}
        pending: dict[int, tuple[Any, ...]] = {}
        for index, values in enumerate(arguments):
            try:
                results[index] = _read_receipt(receipts / str(index))
            except _UNUSABLE_RECEIPT:
                pending[index] = values

        finished: SimpleQueue[Future[Result]] = SimpleQueue()
        with self._executor(min(self.workers, len(pending)), use_processes) as pool:
            running = {
                pool.submit(_run_task, task, values): index for index, values in pending.items()
            }
            for future in running:
                future.add_done_callback(finished.put)
            with progress(label, len(results) + len(running), len(results)) as advance:
                while running:
                    try:
                        future = finished.get(timeout=1)
                    except Empty:
                        advance(0)  # Show that the step is still alive.
                        continue
                    index = running.pop(future)
                    results[index] = future.result()
                    _write_receipt(receipts / str(index), results[index])
                    advance()
        return [results[index] for index in range(len(results))]

    def _executor(self, workers: int, use_processes: bool) -> AbstractContextManager[Executor]:
        if self.cluster:
            return nullcontext(self.cluster)
        if use_processes and workers > 1:
            return process_pool(workers)
        return thread_pool(max(workers, 1))


def _run_task(task: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    result = task(*arguments)
    # An exception that a library caught leaves a reference cycle, whose frames hold the shard.
    gc.collect(0)
    return result


def _write_receipt(path: Path, result: Any) -> None:
    """Save a task's result, with the size of every file whose path occurs in it."""
    sizes = {}

    class SizeRecordingPickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Path):
                sizes[value] = value.stat().st_size
            return NotImplemented

    pickled = io.BytesIO()
    SizeRecordingPickler(pickled).dump(result)
    path.write_bytes(pickle.dumps((str(path), sizes, pickled.getvalue())))


def _read_receipt(path: Path) -> Any:
    """Return a task's saved result. Raise if the folder has moved or a file has changed size."""
    original_path, sizes, pickled = pickle.loads(path.read_bytes())
    has_moved = original_path != str(path)
    if has_moved or any(file.stat().st_size != size for file, size in sizes.items()):
        raise EOFError("the task's files were moved or truncated")
    return pickle.loads(pickled)
