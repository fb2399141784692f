"""Where tasks run: threads, processes or a Dask cluster, each as an `Executor`."""

import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from endonym.pipeline.errors import UserError
from endonym.pipeline.version import __version__


def usable_cores() -> int:
    """The cores that this process may run on, which under Slurm is fewer than the machine's."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Once a block this large has been freed, glibc keeps freed memory for reuse.

    Until then it gives each megabyte back, and page faults take a tenth of a corpus step's time.
    """
    bytes(2**24)


@contextmanager
def threads(count: int) -> Iterator[Executor]:
    """For tasks that spend their time in Arrow and numba, which release the GIL."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def processes(count: int, environment: dict[str, str] | None = None) -> Iterator[Executor]:
    """For tasks in Python. loky's, unlike the standard ones, never run the user's script again."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, initializer=_serve, initargs=(os.getpid(),), env=environment)
    try:
        yield pool
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise OSError("a worker died; if memory ran out, lower --workers") from None
        raise
    pool.shutdown()


def _serve(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
    keep_freed_memory()


@contextmanager
def cluster(address: str, scratch: Path) -> Iterator[Executor]:
    """The workers of a Dask scheduler. It hands a dead worker's tasks to the others."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UserError("--scheduler needs the 'dask' extra: pip install '.[dask]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        (probe := scratch / f"probe-{uuid.uuid4().hex}").touch()
        for worker, version in client.run(_version_if_shared, probe).items():
            if version != __version__:
                raise UserError(
                    f"The worker at {worker} must run endonym {__version__}, and see {scratch} "
                    "and the inputs at the same paths."
                )
        try:
            yield client.get_executor(pure=False)
        except KilledWorker as error:
            raise OSError(
                f"a task killed several workers; give them more memory ({error})"
            ) from None


def _version_if_shared(probe: Path) -> str | None:
    keep_freed_memory()
    return __version__ if probe.exists() else None
