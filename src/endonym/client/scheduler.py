"""Many requests: a few at a time, each paid for once, within a budget."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from endonym.client.openai_client import Server, Unusable
from endonym.client.parameters import Parameters
from endonym.client.responses import most_tokens
from endonym.client.settings import Asking
from endonym.data.conversations import Prompt, Reply, without_thinking
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import Unfinished
from endonym.pipeline.progress import Advance

Result = TypeVar("Result")
Errand: TypeAlias = Generator[tuple[Server, Prompt], Reply, Result]
"""Yields each request and is sent its reply, which may be a refusal."""

_GIVE_UP = 8  # failures in a row
_AHEAD = 32  # errands for each place, that may end before an earlier one does


class Account:
    """What has been asked for one artifact, in all its runs and of all its servers."""

    def __init__(self, settings: Asking, cache: Cache) -> None:
        self.settings, self.cache, self._lock = settings, cache, threading.Lock()
        self._used = _usage_in(cache)
        self._warnings: dict[str, list[str]] = {}

    def usage(self) -> dict[str, Any]:
        """Requests and tokens, their cost if there is a price, and any `warnings`."""
        usage = {**self._used, "cost": self.spent() if self.settings.price else None}
        return usage | ({"adaptations": self.warnings()} if self.warnings() else {})

    def warnings(self) -> list[str]:
        """The changes that servers asked for and that can affect a result, in any run."""
        return sorted({warning for some in self._warnings.values() for warning in some})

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

    def saved(self, server: Server, key: str, prompt: Prompt) -> Reply | None:
        """The cached reply, if there is one that still holds."""
        if server.identity not in self._warnings:
            self._warnings[server.identity] = self.cache.get(f"{server.identity} warnings") or []
        if not isinstance(saved := self.cache.get(key), dict):
            return None
        saved.pop("used", None)
        if not {"text", "cut_off"} <= saved.keys() <= {*Reply._fields, "context"}:
            return None  # It is damaged.
        if saved.pop("context", server.context) != server.context:
            return None  # A prompt that was too long may fit now.
        if "refused" not in saved:  # An older release saved it, and may have left reasoning in.
            saved["text"] = without_thinking(saved["text"], prompt).strip()
        return Reply(**saved)

    def ask(self, server: Server, key: str, prompt: Prompt, parameters: Parameters) -> Reply | None:
        """Send one request and save its reply. None means that it must be sent again."""
        reply, tokens_in, tokens_out, ask_again = server.attempt(prompt, parameters)
        with self._lock:
            more = {"requests": 1, "tokens_in": tokens_in, "tokens_out": tokens_out}
            self._used = {name: self._used[name] + count for name, count in more.items()}
            self.cache.put("used", self._used)
            known = self._warnings[server.identity]
            if new := [warning for warning in server.warnings() if warning not in known]:
                known += new
                self.cache.put(f"{server.identity} warnings", known)
            if ask_again:
                return None
            context = {"context": server.context} if reply.refused else {}
            self.cache.put(key, reply._asdict() | context | {"used": self._used})
        return reply


def _usage_in(cache: Cache) -> dict[str, int]:
    """What has been used so far. Each reply holds the totals too, in case the cache is damaged."""
    nothing = {"requests": 0, "tokens_in": 0, "tokens_out": 0}
    if isinstance(used := cache.get("used"), dict) and used.keys() == nothing.keys():
        return used
    copies = (value["used"] for value in cache.values() if type(value) is dict and "used" in value)
    return max(copies, key=lambda copy: copy["requests"], default=nothing)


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
    askers: list[_Task]
    worst: float = 0
    """The most that it could cost, once it is sent."""


class _Traffic:
    """Errands all run in the caller's thread. Only their requests go to the pool."""

    def __init__(self, account: Account, pool: ThreadPoolExecutor) -> None:
        self._account, self._settings, self._pool = account, account.settings, pool
        self._open: dict[str, _Request] = {}
        self._waiting: deque[_Request] = deque()
        self._answered: SimpleQueue[tuple[_Request, Future[Reply | None]]] = SimpleQueue()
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

    def _go_on(self, task: _Task, reply: Reply | None) -> None:
        """Run an errand until it ends, or wants a reply that is not in the cache."""
        resume: Any = task.errand.send
        try:
            server, prompt = resume(reply)
            while (key := f"{server.identity} {prompt.key()}") not in self._open:
                if (saved := self._account.saved(server, key, prompt)) is None:
                    self._open[key] = _Request(key, server, prompt, [])
                    self._waiting.append(self._open[key])
                else:
                    server, prompt = resume(saved)
        except StopIteration as end:
            task.ended, task.results = True, (end.value,)
        else:
            self._open[key].askers.append(task)

    def _worst(self, prompt: Prompt, parameters: Parameters) -> float:
        if self._settings.budget is None:
            return 0
        return self._settings.cost(most_tokens(prompt), parameters.limit(prompt))

    def _send(self) -> None:
        """While there is a place, and money for the worst that those in flight could cost."""
        budget = self._settings.budget
        while self._waiting and self._sent < self._settings.concurrency:
            request = self._waiting[0]
            parameters = request.server.parameters  # which another thread may replace
            request.worst = self._worst(request.prompt, parameters)
            at_stake = self._at_stake + request.worst
            if self._in_a_row >= _GIVE_UP or (
                budget is not None and self._account.spent() + at_stake > budget
            ):
                return
            self._waiting.popleft()
            self._sent, self._at_stake = self._sent + 1, at_stake
            asked = self._pool.submit(
                self._account.ask, request.server, request.key, request.prompt, parameters
            )
            asked.add_done_callback(lambda done, own=request: self._answered.put((own, done)))  # type: ignore[misc]

    def _receive(self, request: _Request, asked: Future[Reply | None]) -> None:
        self._sent, self._at_stake = self._sent - 1, self._at_stake - request.worst
        try:
            reply = asked.result()
        except Unfinished as error:
            return self._fail(request, error)
        if reply is None:
            return self._waiting.appendleft(request)
        del self._open[request.key]
        self._in_a_row = 0
        self._send()  # first, so that the place is not idle while the reply is checked
        for task in request.askers:
            self._go_on(task, reply)
        return None

    def _fail(self, request: _Request, error: Unfinished) -> None:
        del self._open[request.key]
        self.trouble = self.trouble or str(error)
        self._in_a_row += _GIVE_UP if isinstance(error, Unusable) else 1
        for task in request.askers:
            task.ended = True
