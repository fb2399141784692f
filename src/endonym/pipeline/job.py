"""What a running step is handed: its inputs, its folders and the cores."""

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
from endonym.pipeline.workers import processes, threads

Result = TypeVar("Result")


@dataclass
class Job:
    """One run of one step. Its places survive a kill, until the step is finished."""

    sources: dict[str, list[Source]]
    """By the name of the step's field."""
    out: Path
    """What is written here becomes the artifact."""
    scratch: Path
    checkpoint: Path
    """A folder for costly progress, which is discarded only when the user says so."""
    cache: Path
    """One file for what was paid for. It outlives the step, whatever its settings become."""
    logs: Path
    """A folder to be read while the step runs. It is no part of the artifact."""
    workers: int
    memory: int
    """Bytes for one grouping."""
    cluster: Executor | None
    dry: bool = False
    _places: Counter[str] = field(default_factory=Counter)

    def place(self, name: str) -> Path:
        """A scratch folder of its own for each call, and the same ones again on resuming."""
        self._places[name] += 1
        path = self.scratch / f"{name}-{self._places[name]}"
        path.mkdir(exist_ok=True)
        return path

    def map(
        self,
        label: str,
        task: Callable[..., Result],
        arguments: Iterable[tuple[Any, ...]],
        in_python: bool = False,
    ) -> list[Result]:
        """Call `task` with each tuple of arguments, on all cores, and give the results in order.

        A task is idempotent and returns the paths that it wrote. On resuming, it runs again only
        if it never finished or one of those files has changed size. Tasks that hold the GIL
        are `in_python`, and get processes instead of threads.
        """
        receipts = self.place("receipts")
        results: dict[int, Result] = {}
        pending: dict[int, tuple[Any, ...]] = {}
        for index, values in enumerate(arguments):
            try:
                results[index] = _read_receipt(receipts / str(index))
            except (OSError, EOFError, pickle.UnpicklingError):
                pending[index] = values

        finished: SimpleQueue[Future[Result]] = SimpleQueue()
        with self._executor(min(self.workers, len(pending)), in_python) as pool:
            running = {pool.submit(_call, task, values): index for index, values in pending.items()}
            for future in running:
                future.add_done_callback(finished.put)
            with progress(label, len(results) + len(running), len(results)) as advance:
                while running:
                    try:
                        future = finished.get(timeout=1)
                    except Empty:
                        advance(0)
                        continue
                    index = running.pop(future)
                    results[index] = future.result()
                    _write_receipt(receipts / str(index), results[index])
                    advance()
        return [results[index] for index in range(len(results))]

    def _executor(self, workers: int, in_python: bool) -> AbstractContextManager[Executor]:
        if self.cluster:
            return nullcontext(self.cluster)
        return processes(workers) if in_python and workers > 1 else threads(max(workers, 1))


def _call(task: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    result = task(*arguments)
    gc.collect(0)  # a library's caught exception is a cycle, and its frames hold the whole shard
    return result


def _write_receipt(path: Path, result: Any) -> None:
    sizes = {}

    class Measuring(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Path):
                sizes[value] = value.stat().st_size
            return NotImplemented

    pickled = io.BytesIO()
    Measuring(pickled).dump(result)
    path.write_bytes(pickle.dumps((str(path), sizes, pickled.getvalue())))


def _read_receipt(path: Path) -> Any:
    place, sizes, pickled = pickle.loads(path.read_bytes())
    if place != str(path) or any(file.stat().st_size != size for file, size in sizes.items()):
        raise EOFError("the work was moved or cut off")
    return pickle.loads(pickled)
