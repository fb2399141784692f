"""How likely a model finds a text, or the continuations of one."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from endonym.model.inference.prefix_tree import Batch, batches, common_length
from endonym.model.inference.wrapper import Network
from endonym.model.load import Vocabulary
from endonym.pipeline.cache import Cache
from endonym.pipeline.digests import bytes_digest, digest
from endonym.pipeline.progress import Advance
from endonym.text.tokens import encode

_LOGITS = {"cpu": 2**24, "cuda": 2**27}


class Scores(NamedTuple):
    """One entry for each text."""

    logprobs: np.ndarray
    tokens: np.ndarray
    bytes: np.ndarray
    lost_bytes: int
    """What the tokenizer has no token for. It cannot be scored, so it is not counted either."""

    def bits_per_byte(self) -> float:
        """Pooled over all the texts."""
        return float(-self.logprobs.sum() / (math.log(2) * self.bytes.sum()))


Choices = tuple[str, Sequence[str]]
"""A text, and ways in which it could go on."""


class Likelihoods(NamedTuple):
    logprobs: list[float]
    shortened: bool
    """Whether the start of the context did not fit."""


class _Span(NamedTuple):
    ids: np.ndarray
    scored: int
    """How many of the last ids count. Those before are context."""


class Scorer(NamedTuple):
    """With a cache, finished batches are not repeated, and a resumed run gives the same bits."""

    network: Network
    vocabulary: Vocabulary
    context: int
    cache: Cache | None = None

    def texts(self, texts: list[str], advance: Advance) -> Scores:
        """Score every token of every text exactly once, however long the text is."""
        ids = encode(self.vocabulary.plain, texts)
        rows = [ids.row(number) for number in range(len(texts))]
        spans = [_Span(np.append(self.vocabulary.start, row), len(row)) for row in rows]
        sizes = np.array([len(text.encode()) for text in texts])
        logprobs = self._score(spans, int(sizes.sum()), advance)
        read_back = (self.vocabulary.plain.decode(row.tolist()) for row in rows)
        lost = np.array([_lost_bytes(*pair) for pair in zip(texts, read_back, strict=True)])
        return Scores(logprobs, ids.sizes(), sizes - lost, int(lost.sum()))

    def choices(self, questions: Sequence[Choices], advance: Advance) -> list[Likelihoods]:
        """The log-probability of each continuation. `advance` counts questions."""
        texts = [
            text
            for context, endings in questions
            for text in (context.rstrip(), *(context + ending for ending in endings))
        ]
        ids = encode(self.vocabulary.plain, texts)
        rows = map(ids.row, range(len(texts)))
        groups = [self._spans(next(rows), [next(rows) for _ in ends]) for _, ends in questions]
        spans = [span for group in groups for span in group]
        logprobs = iter(self._score(spans, len(questions), advance).tolist())
        return [
            Likelihoods(
                [next(logprobs) for _ in group],
                any(len(span.ids) > self.context + 1 for span in group),
            )
            for group in groups
        ]

    def _spans(self, context: np.ndarray, wholes: list[np.ndarray]) -> list[_Span]:
        """If a token joins the context's end to a choice, every choice is scored from before it."""
        known = min(common_length(context, whole) for whole in wholes)
        start = np.array([self.vocabulary.start] * (self.vocabulary.needs_start or not known), int)
        return [_Span(np.append(start, whole), len(whole) - known) for whole in wholes]

    def _score(self, spans: list[_Span], units: int, advance: Advance) -> np.ndarray:
        """Each span's log-probability. Progress is told as shares of `units`."""
        owners = [(n, w) for n, span in enumerate(spans) for w in _windows(span, self.context)]
        inputs = [window.ids[:-1] for _, window in owners]
        logprobs = np.zeros(len(spans))
        total, done = sum(map(len, inputs)), 0
        for batch in batches(self.network, inputs):
            numbers, windows = zip(*(owners[at] for at in batch.paths), strict=True)
            key = digest([(bytes_digest(window.ids), window.scored) for window in windows])
            sums = self.cache.get(key) if self.cache else None
            if sums is None:
                sums = _score_batch(self.network, batch, windows)
                if self.cache and np.isfinite(sums).all():
                    self.cache.put(key, sums)
            np.add.at(logprobs, list(numbers), sums)
            before, done = done, done + sum(map(len, batch.paths.values()))
            advance(units * done // total - units * before // total)
        return logprobs


def _windows(span: _Span, context: int) -> Iterator[_Span]:
    """Consecutive windows, as in lm-eval. The last reaches back to fill its context."""
    for done in range(len(span.ids) - span.scored, len(span.ids), context):
        end = min(done + context, len(span.ids))
        yield _Span(span.ids[max(0, end - context - 1) : end], end - done)


@torch.no_grad()
def _score_batch(network: Network, batch: Batch, windows: Sequence[_Span]) -> list[float]:
    """The head runs once at each scored place, a few places at a time."""
    paths = zip(batch.paths.values(), windows, strict=True)
    asked = np.concatenate([path[-window.scored :] for path, window in paths])
    order = np.argsort(asked, kind="stable")
    places, rows = np.unique(asked[order], return_inverse=True)
    targets = np.concatenate([window.ids[-window.scored :] for window in windows])[order]
    at_once = max(1, _LOGITS[network.device.type] // network.vocab_size)
    bounds = np.searchsorted(rows, np.arange(0, len(places) + at_once, at_once))
    kept, within, wanted = map(network.tensor, (places, rows % at_once, targets))

    hidden = network.hidden(network.tensor(batch.ids), batch.layout(network))
    found = [
        network.logits(part).log_softmax(-1, torch.float32)[within[start:end], wanted[start:end]]
        for part, start, end in zip(
            hidden.flatten(0, 1)[kept].split(at_once), bounds, bounds[1:], strict=False
        )
    ]
    owners = np.repeat(np.arange(len(windows)), [window.scored for window in windows])[order]
    return np.bincount(owners, torch.cat(found).double().cpu().numpy()).tolist()


def _lost_bytes(text: str, read_back: str) -> int:
    """A tokenizer may respell a text in another Unicode form, and that loses nothing."""
    if text == read_back:
        return 0
    whole, kept = (
        unicodedata.normalize("NFKC", t).replace("\ufffd", "?") for t in (text, read_back)
    )
    return min(max(0, len(whole.encode()) - len(kept.encode())), len(text.encode()))
