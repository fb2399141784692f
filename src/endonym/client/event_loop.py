"""Run coroutines from synchronous code, even inside a notebook's running event loop."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")


class PrivateLoop:
    """An event loop in the caller's thread. Its tasks advance only during calls to `run`.

    A background thread would not do: math-verify limits its running time with a signal, which
    works only in the main thread.
    """

    def __init__(self) -> None:
        # With a factory, the runner leaves the thread's default loop as it is.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)

    def run(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run the loop until `coroutine` ends. Ctrl-C cancels it, and leaves other tasks intact."""
        with _outer_loop_suspended():
            return self._runner.run(coroutine)

    def close(self) -> None:
        """Cancel any remaining tasks and close the loop."""
        with _outer_loop_suspended():
            self._runner.close()


@contextmanager
def _outer_loop_suspended() -> Iterator[None]:
    """Hide the thread's running loop, if any, because asyncio refuses to start a second one.

    The outer loop is blocked by our synchronous call anyway. These two functions are the hooks
    that asyncio exports for third-party event loops.
    """
    outer_loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer_loop)
