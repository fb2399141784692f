"""Many requests: a few at a time, each paid for once, within a budget."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from endonym.data.conversations import Prompt, Reply
from endonym.endpoint.server import Server, most_tokens
from endonym.endpoint.settings import Asking
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import Unfinished
from endonym.pipeline.progress import Advance

_GIVE_UP = 8  # failures in a row


class Account:
    """What has been asked for one artifact, in all its runs and of all its servers."""

    def __init__(self, settings: Asking, cache: Cache) -> None:
        self._settings, self._cache, self._lock = settings, cache, threading.Lock()
        self._used = cache.get("used") or {"requests": 0, "tokens_in": 0, "tokens_out": 0}

    def usage(self) -> dict[str, Any]:
        """Requests and tokens, and their cost if there is a price."""
        return {**self._used, "cost": self._spent() if self._settings.price else None}

    def replies(self, server: Server, prompts: Sequence[Prompt], advance: Advance) -> list[Reply]:
        """A reply to each prompt, in order, or `Unfinished`. A failure is never a reply."""
        keys = [f"{server.identity} {prompt.key()}" for prompt in prompts]
        fresh = {k: p for k, p in zip(keys, prompts, strict=True) if self._cache.get(k) is None}
        advance(len(prompts) - len(fresh))
        failure = self._ask_all(server, deque(fresh.items()), advance)
        found = [self._cache.get(key) for key in keys]
        if missing := found.count(None):
            why = failure or (
                f"the next could pass the budget of {self._settings.budget:g}, "
                f"of which {self._spent():.4g} is spent, so raise it"
            )
            raise Unfinished(
                f"{missing:,} of {len(prompts):,} requests have no reply: {why.rstrip('.')}. "
                "The others are saved, and the same command goes on from here."
            )
        return [Reply(**reply) for reply in found]

    def _ask_all(self, server: Server, waiting: deque[tuple[str, Prompt]], advance: Advance) -> str:
        """The first failure, if there was one."""
        running: dict[Future[None], Prompt] = {}
        failure, in_a_row = "", 0
        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            while True:
                while waiting and in_a_row < _GIVE_UP and self._admits(waiting[0][1], running):
                    key, prompt = waiting.popleft()
                    running[pool.submit(self._ask, server, key, prompt)] = prompt
                if not running:
                    return failure
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    asked = running.pop(future)
                    try:
                        future.result()
                    except Unfinished as error:
                        said = asked.messages[-1]["content"] if asked.messages else asked.text
                        failure = failure or f"{error} (when asked {said[:80]!r})"
                        in_a_row += 1
                    else:
                        in_a_row = 0
                        advance()

    def _admits(self, prompt: Prompt, running: dict[Future[None], Prompt]) -> bool:
        """Whether there is a place, and money for the worst that those in flight could cost."""
        if len(running) >= self._settings.concurrency:
            return False
        if self._settings.budget is None:
            return True
        worst = sum(self._cost(most_tokens(p), p.max_tokens) for p in (prompt, *running.values()))
        return self._spent() + worst <= self._settings.budget

    def _ask(self, server: Server, key: str, prompt: Prompt) -> None:
        reply, tokens_in, tokens_out = server.answer(prompt)
        with self._lock:
            more = {"requests": 1, "tokens_in": tokens_in, "tokens_out": tokens_out}
            self._used = {name: self._used[name] + count for name, count in more.items()}
            self._cache.put("used", self._used)
            self._cache.put(key, reply._asdict())

    def _spent(self) -> float:
        return self._cost(self._used["tokens_in"], self._used["tokens_out"])

    def _cost(self, tokens_in: int, tokens_out: int) -> float:
        price_in, price_out = self._settings.price
        return (price_in * tokens_in + price_out * tokens_out) / 1e6
