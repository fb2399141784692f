"""Writes many replies at once. One that ends gives its place to the next prompt."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from endonym.data.conversations import Prompt, Reply
from endonym.model.chat.renderer import Format
from endonym.model.inference.kv_cache import Slots, rows_that_fit
from endonym.model.inference.sampling import Draft, choose
from endonym.model.inference.wrapper import Network
from endonym.pipeline.cache import Cache
from endonym.pipeline.progress import Advance

_STOCK_ROWS = 16


class Writer(NamedTuple):
    """With a cache, finished replies are not written again."""

    network: Network
    form: Format
    context: int
    cache: Cache
    until_a_loop: bool = False
    """Whether a reply ends once it is seen to loop."""

    def replies(self, prompts: Sequence[Prompt], advance: Advance) -> list[Reply]:
        """A reply to each prompt, in order."""
        return [Reply(**found["reply"]) for found in self._written(prompts, advance)]

    def tokens(self, prompts: Sequence[Prompt], advance: Advance) -> list[list[int]]:
        """The same, as it was written."""
        return [found["tokens"] for found in self._written(prompts, advance)]

    def _written(self, prompts: Sequence[Prompt], advance: Advance) -> list[dict[str, Any]]:
        keys = [f"reply {prompt.key()}" for prompt in prompts]
        fresh = {k: p for k, p in zip(keys, prompts, strict=True) if self.cache.get(k) is None}
        advance(len(prompts) - len(fresh))
        asked = list(fresh.values())
        drafts = [
            Draft(prompt, ids, self.form, self.context, self.until_a_loop)
            for prompt, ids in zip(asked, self.form.encode(asked), strict=True)
        ]
        write = _in_slots if self.network.layers else _by_stock_cache
        with torch.inference_mode():
            for alike in _groups(drafts):
                for draft in write(self.network, alike):
                    found = {"reply": draft.reply()._asdict(), "tokens": draft.tokens}
                    self.cache.put(f"reply {draft.key}", found)
                    advance()
        return list(map(self.cache.get, keys))


def _need(draft: Draft) -> int:
    return len(draft.ids) + draft.limit


def _groups(drafts: list[Draft]) -> Iterator[list[Draft]]:
    """The longest first. A few very long prompts must not make every slot that large."""
    drafts.sort(key=lambda draft: (draft.prompt.sampling, -_need(draft)))
    for _, some in groupby(drafts, lambda draft: draft.prompt.sampling):
        alike = list(some)
        while alike:
            count = sum(3 * _need(draft) >= _need(alike[0]) for draft in alike)
            yield alike[:count]
            del alike[:count]


def _in_slots(network: Network, drafts: list[Draft]) -> Iterator[Draft]:
    rows = min(len(drafts), rows_that_fit(network, _need(drafts[0])))
    slots, waiting = Slots(network, rows, _need(drafts[0])), deque(drafts)
    held: list[Draft] = []
    while True:
        # Reading prompts holds up the other replies, so ended ones are cleared several at a time.
        if 4 * sum(draft.done for draft in held) >= len(held):
            held = _close_up(held, slots)
            moving = [waiting.popleft() for _ in range(min(rows - len(held), len(waiting)))]
            if not moving and not held:
                return
            if not moving:
                continue
            hidden = slots.admit([draft.ids for draft in moving], len(held))
            held += moving
        else:
            moving = held
            last = [draft.tokens[-1] if draft.tokens else 0 for draft in held]
            hidden = slots.step(last, [len(draft.ids) + len(draft.tokens) - 1 for draft in held])
        for draft, token in zip(moving, choose(network.logits(hidden), moving), strict=True):
            if not draft.done:
                draft.add(token)
                if draft.done:
                    yield draft


def _close_up(held: list[Draft], slots: Slots) -> list[Draft]:
    """The unfinished drafts, with the last of them moved into the gaps."""
    count = sum(not draft.done for draft in held)
    gaps = [slot for slot in range(count) if held[slot].done]
    movers = [slot for slot in range(count, len(held)) if not held[slot].done]
    if movers:
        slots.move(movers, gaps, max(len(held[at].ids) + len(held[at].tokens) for at in movers))
    for gap, mover in zip(gaps, movers, strict=True):
        held[gap] = held[mover]
    return held[:count]


def _by_stock_cache(network: Network, drafts: list[Draft]) -> Iterator[Draft]:
    """For a model that takes no layout. transformers runs it, and the drafts still choose."""
    for at in range(0, len(drafts), _STOCK_ROWS):
        batch = drafts[at : at + _STOCK_ROWS]
        width = max(len(draft.ids) for draft in batch)
        ids = network.tensor(
            np.array([np.pad(d.ids, (width - len(d.ids), 0), constant_values=-1) for d in batch])
        )

        def pick(_: Any, logits: torch.Tensor, batch: list[Draft] = batch) -> torch.Tensor:
            tokens = choose(logits, batch)
            for draft, token in zip(batch, tokens, strict=True):
                draft.add(token)
            return torch.zeros_like(logits).scatter_(1, network.tensor(tokens)[:, None], 1)

        network.model.generate(
            input_ids=ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=max(draft.limit for draft in batch),
            logits_processor=[pick],
            stopping_criteria=[lambda *_, b=batch: network.tensor([d.done for d in b]).bool()],
            pad_token_id=0,
        )
        yield from batch
