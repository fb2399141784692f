"""How many bits a model needs for a text."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from endonym.model.load import Vocabulary
from endonym.pipeline.progress import progress
from endonym.text.tokens import encode

_LOGITS = {"cpu": 2**25, "cuda": 2**29}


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


class _Window(NamedTuple):
    text: int
    ids: np.ndarray
    scored: int
    """How many of the last ids count. Those before are context."""


def rows_at_once(model: Any, context: int) -> int:
    """How many rows go through the model together. Their logits are what fills the memory."""
    vocabulary = model.config.get_text_config().vocab_size
    return max(1, _LOGITS[model.device.type] // (max(vocabulary, 2**14) * context))


def score_texts(model: Any, vocabulary: Vocabulary, texts: list[str], context: int) -> Scores:
    """Score every token of every text exactly once, however long the text is."""
    ids = encode(vocabulary.plain, texts)
    windows = [
        window
        for number in range(len(texts))
        for window in _windows(number, np.append(vocabulary.start, ids.row(number)), context)
    ]
    windows.sort(key=lambda window: -len(window.ids))
    logprobs = np.zeros(len(texts))
    with progress("Scoring", len(ids.values)) as advance:
        at = 0
        while at < len(windows):
            batch = windows[at : at + rows_at_once(model, len(windows[at].ids))]
            np.add.at(logprobs, [window.text for window in batch], _score_batch(model, batch))
            at += len(batch)
            advance(sum(window.scored for window in batch))

    sizes = np.array([len(text.encode()) for text in texts])
    rows = [ids.row(number).tolist() for number in range(len(texts))]
    read_back = vocabulary.plain.decode_batch(rows, skip_special_tokens=True)
    lost = np.array([_lost_bytes(*pair) for pair in zip(texts, read_back, strict=True)])
    return Scores(logprobs, np.diff(ids.offsets), sizes - lost, int(lost.sum()))


def _windows(text: int, ids: np.ndarray, context: int) -> Iterator[_Window]:
    """Consecutive windows, as in lm-eval. The last reaches back to fill its context."""
    for done in range(1, len(ids), context):
        end = min(done + context, len(ids))
        yield _Window(text, ids[max(0, end - context - 1) : end], end - done)


@torch.no_grad()
def _score_batch(model: Any, batch: Sequence[_Window]) -> list[float]:
    # Padding goes on the right, where causal attention never looks.
    rows = [torch.from_numpy(window.ids.astype(np.int64)) for window in batch]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(model.device)
    logits = model(input_ids=ids[:, :-1], use_cache=False).logits
    sums = []
    for row, window in enumerate(batch):
        end = len(window.ids) - 1
        losses = torch.nn.functional.cross_entropy(
            logits[row, end - window.scored : end].float(),
            ids[row, end - window.scored + 1 : end + 1],
            reduction="none",
        )
        sums.append(-losses.double().sum())
    return torch.stack(sums).tolist()


def _lost_bytes(text: str, read_back: str) -> int:
    """A tokenizer may respell a text in another Unicode form, and that loses nothing."""
    if text == read_back:
        return 0
    whole, kept = (
        unicodedata.normalize("NFKC", t).replace("\ufffd", "?") for t in (text, read_back)
    )
    return min(max(0, len(whole.encode()) - len(kept.encode())), len(text.encode()))
