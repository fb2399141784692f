"""A reply while it is being written: how its next token is chosen, and when it ends."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from endonym.checks.loops import find_loop
from endonym.data.conversations import Prompt, Reply
from endonym.model.chat.renderer import Format

CANDIDATES = 1024
"""Sampling is among this many of the likeliest tokens. Sorting them all would be most of a step."""
_PENALISED = 64  # the last tokens, as in llama.cpp


class Draft:
    """Its chances come from its own prompt and seed, so the batch around it changes nothing."""

    def __init__(
        self,
        prompt: Prompt,
        ids: np.ndarray,
        form: Format,
        context: int,
        until_a_loop: bool = False,
    ) -> None:
        room = context - min(prompt.max_tokens, context // 2)
        self.shortened = len(ids) > room
        self.ids = np.append(ids[:1], ids[len(ids) - room + 1 :]) if self.shortened else ids
        self.limit = min(prompt.max_tokens, context - len(self.ids))
        self.prompt, self.key = prompt, prompt.key()
        self.tokens: list[int] = []
        self.done = self._ended = False
        self._form, self._until_a_loop = form, until_a_loop
        self._chance = np.random.default_rng(int(self.key, 16))
        self._reach = max((len(stop.encode()) for stop in prompt.stop), default=0)

    def add(self, token: int) -> None:
        """Take the next token, unless the reply is over."""
        if self.done:
            return
        self._ended = token in self._form.ends
        if not self._ended:
            self.tokens.append(token)
            self._ended = _may_stop(self._form, token, self.prompt.stop) and self._has_stopped()
        self.done = self._ended or len(self.tokens) == self.limit or self._has_looped()

    def reply(self) -> Reply:
        text = self._form.decode(self.tokens)
        return Reply.of(text, self.prompt, cut_off=not self._ended, shortened=self.shortened)

    def recent(self) -> list[int]:
        """The tokens that a repeat penalty falls on, with the first repeated to a fixed length."""
        last = [*self.ids[-_PENALISED:].tolist(), *self.tokens[-_PENALISED:]][-_PENALISED:]
        return last + last[:1] * (_PENALISED - len(last))

    def draw(self) -> float:
        return self._chance.random()

    def _has_looped(self) -> bool:
        is_due = self._until_a_loop and len(self.tokens) % max(8, len(self.tokens) // 64 * 8) == 0
        return is_due and bool(find_loop(self._form.decode(self.tokens)))

    def _has_stopped(self) -> bool:
        tail = self._form.decode(self.tokens[-self._reach - 1 :])
        return any(stop in tail for stop in self.prompt.stop)


@cache
def _may_stop(form: Format, token: int, stops: tuple[str, ...]) -> bool:
    """Whether a stop string could end in this token. Decoded alone, it may lose a space."""
    piece = form.decode([token]) + " "
    return any(stop[-1] in piece or "\ufffd" in piece for stop in stops)


def choose(logits: Tensor, drafts: Sequence[Draft]) -> list[int]:
    """The next token for each draft. All of them sample alike."""
    temperature, top_p, penalty = drafts[0].prompt.sampling
    if penalty != 1:
        recent = torch.tensor([draft.recent() for draft in drafts], device=logits.device)
        logits = logits.float()
        before = logits.gather(1, recent)
        after = torch.where(before < 0, before * penalty, before / penalty)
        logits = logits.scatter(1, recent, after)
    if not temperature:
        return _checked(*logits.max(-1))
    best, tokens = logits.topk(min(CANDIDATES, logits.shape[1]))
    chances = (best.float() / temperature).softmax(-1)
    totals = chances.masked_fill(chances.cumsum(-1) - chances >= top_p, 0).cumsum(-1)
    lots = torch.tensor([[draft.draw()] for draft in drafts], device=logits.device)
    picks = (totals < lots * totals[:, -1:]).sum(-1, keepdim=True)
    return _checked(best[:, 0], tokens.gather(1, picks)[:, 0])


def _checked(best: Tensor, tokens: Tensor) -> list[int]:
    chosen = tokens.where(best.isfinite(), -1).tolist()
    if min(chosen) < 0:
        raise FloatingPointError
    return chosen
