"""Many requests: a few at a time, each paid for once, within a budget."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from endonym.data.conversations import Prompt, Reply
from endonym.endpoint.server import Refused, Server, most_tokens
from endonym.endpoint.settings import Asking
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import Unfinished
from endonym.pipeline.progress import Advance

Result = TypeVar("Result")
Errand: TypeAlias = Generator[tuple[Server, Prompt], Reply, Result]
"""Yields each request and is sent its reply, or has `Refused` raised in it."""

_GIVE_UP = 8  # failures in a row
_AHEAD = 32  # errands for each place, that may end before an earlier one does


class Account:
    """What has been asked for one artifact, in all its runs and of all its servers."""

    def __init__(self, settings: Asking, cache: Cache) -> None:
        self.settings, self.cache, self._lock = settings, cache, threading.Lock()
        self._used = cache.get("used") or {"requests": 0, "tokens_in": 0, "tokens_out": 0}

    def usage(self) -> dict[str, Any]:
        """Requests and tokens, and their cost if there is a price."""
        return {**self._used, "cost": self.spent() if self.settings.price else None}

    def in_words(self) -> str:
        requests, tokens_in, tokens_out = self._used.values()
        cost = f", costing {self.spent():,.2f}" if self.settings.price else ""
        return f"{requests:,} requests so far, {tokens_in:,} tokens in and {tokens_out:,} out{cost}"

    def spent(self) -> float:
        return self.settings.cost(self._used["tokens_in"], self._used["tokens_out"])

    def replies(self, server: Server, prompts: Sequence[Prompt], advance: Advance) -> list[Reply]:
        """A reply to each prompt, in order, or `Unfinished`. A failure is never a reply."""

        def ask(prompt: Prompt) -> Errand[Reply]:
            return (yield server, prompt)

        return list(
            self.results(map(ask, prompts), len(prompts), advance, "requests have no reply")
        )

    def results(
        self,
        errands: Iterable[Errand[Result]],
        count: int,
        advance: Advance,
        lack: str = "items are unfinished",
    ) -> Generator[Result, None, None]:
        """Each errand's result, in order. If any has none, `Unfinished` follows the others'."""
        pool = ThreadPoolExecutor(self.settings.concurrency)
        traffic, finished = _Traffic(self, pool), 0
        try:
            for result in traffic.results(iter(errands)):
                finished += 1
                advance()
                yield result
        finally:
            pool.shutdown(cancel_futures=True)  # what is in flight is paid for, and so is kept
        if traffic.trouble:
            raise Unfinished(
                f"{count - finished:,} of {count:,} {lack}: {traffic.trouble.rstrip('.')}. "
                "The others are saved, and the same command goes on from here."
            )

    def ask(self, server: Server, key: str, prompt: Prompt) -> Reply:
        reply, tokens_in, tokens_out = server.answer(prompt)
        with self._lock:
            more = {"requests": 1, "tokens_in": tokens_in, "tokens_out": tokens_out}
            self._used = {name: self._used[name] + count for name, count in more.items()}
            self.cache.put("used", self._used)
            self.cache.put(key, reply._asdict())
        return reply


@dataclass
class _Task:
    errand: Errand[Any]
    ended: bool = False
    results: tuple[Any, ...] = ()
    """One, or none if it failed."""


@dataclass
class _Request:
    key: str
    server: Server
    prompt: Prompt
    worst: float
    """The most that it could cost."""
    askers: list[_Task]


class _Traffic:
    """Errands all run in the caller's thread. Only their requests go to the pool."""

    def __init__(self, account: Account, pool: ThreadPoolExecutor) -> None:
        self._account, self._settings, self._pool = account, account.settings, pool
        self._open: dict[str, _Request] = {}
        self._waiting: deque[_Request] = deque()
        self._answered: SimpleQueue[tuple[_Request, Future[Reply]]] = SimpleQueue()
        self._sent, self._at_stake, self._in_a_row = 0, 0.0, 0
        self.trouble = ""

    def results(self, errands: Iterator[Errand[Any]]) -> Iterator[Any]:
        tasks: deque[_Task] = deque()
        places = self._settings.concurrency
        while True:
            while tasks and tasks[0].ended:
                yield from tasks.popleft().results
            self._send()
            has_room = len(self._waiting) < places and len(tasks) < max(_AHEAD * places, 256)
            if has_room and self._answered.empty() and (errand := next(errands, None)):
                tasks.append(_Task(errand))
                self._go_on(tasks[-1], None)
            elif self._sent:
                self._receive(*self._answered.get())
            else:
                break
        yield from (result for task in tasks for result in task.results)
        if self._waiting and self._in_a_row < _GIVE_UP:
            self.trouble = (
                f"the next could pass the budget of {self._settings.budget:g}, "
                f"of which {self._account.spent():.4g} is spent, so raise it"
            )

    def _go_on(self, task: _Task, answer: Reply | Refused | None) -> None:
        """Run an errand until it ends, or wants a reply that is not in the cache."""
        resume: Any = task.errand.throw if isinstance(answer, Refused) else task.errand.send
        try:
            server, prompt = resume(answer)
            while (key := f"{server.identity} {prompt.key()}") not in self._open:
                if (saved := self._account.cache.get(key)) is None:
                    self._open[key] = _Request(key, server, prompt, self._worst(prompt), [])
                    self._waiting.append(self._open[key])
                else:
                    server, prompt = task.errand.send(Reply(**saved))
        except StopIteration as end:
            task.ended, task.results = True, (end.value,)
        else:
            self._open[key].askers.append(task)

    def _worst(self, prompt: Prompt) -> float:
        if self._settings.budget is None:
            return 0
        return self._settings.cost(most_tokens(prompt), prompt.max_tokens)

    def _send(self) -> None:
        """While there is a place, and money for the worst that those in flight could cost."""
        budget = self._settings.budget
        while self._waiting and self._sent < self._settings.concurrency:
            request = self._waiting[0]
            at_stake = self._at_stake + request.worst
            if self._in_a_row >= _GIVE_UP or (
                budget is not None and self._account.spent() + at_stake > budget
            ):
                return
            self._waiting.popleft()
            self._sent, self._at_stake = self._sent + 1, at_stake
            asked = self._pool.submit(
                self._account.ask, request.server, request.key, request.prompt
            )
            asked.add_done_callback(lambda done, own=request: self._answered.put((own, done)))  # type: ignore[misc]

    def _receive(self, request: _Request, asked: Future[Reply]) -> None:
        self._sent, self._at_stake = self._sent - 1, self._at_stake - request.worst
        del self._open[request.key]
        if isinstance(error := asked.exception(), Unfinished) and not isinstance(error, Refused):
            return self._fail(request, request.askers, error)
        if not error:
            self._in_a_row = 0
            self._send()  # first, so that the place is not idle while the reply is checked
        for task in request.askers:
            try:
                self._go_on(task, error if isinstance(error, Refused) else asked.result())
            except Refused as unhandled:
                self._fail(request, [task], unhandled)
        return None

    def _fail(self, request: _Request, tasks: list[_Task], error: Unfinished) -> None:
        prompt = request.prompt
        said = prompt.messages[-1]["content"] if prompt.messages else prompt.text
        self.trouble = self.trouble or f"{error} (when asked {said[:80]!r})"
        self._in_a_row += 1
        for task in tasks:
            task.ended = True
