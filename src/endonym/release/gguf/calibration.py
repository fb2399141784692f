"""Sample the calibration text for an importance matrix, and held-out text to measure loss on."""

import heapq
from collections.abc import Iterable, Iterator
from random import Random
from typing import NamedTuple

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import to_openai_chat
from endonym.data.corpus import open_corpus
from endonym.data.sampling import sampled_texts
from endonym.model.chat.loss_mask import render_transcripts
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.load import TokenizerBundle
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.text.english import built_in_english
from endonym.text.passages import split_passages

CHUNK_TOKENS = 512
HELD_OUT_CHUNKS = 16
_MIN_IMATRIX_TOKENS = 8 * CHUNK_TOKENS
_CHAT_FRACTION = 0.3
_MAX_BYTES_PER_TOKEN = 12
_MAX_PASSAGE_CHARS = 2000
_MIN_TOKENS_PER_CHAT = 20


class CalibrationTexts(NamedTuple):
    """Two sets of texts that do not overlap."""

    imatrix: list[str]
    """For the importance matrix. It is empty if there is too little text for one."""
    held_out: list[str]
    """For measuring each file's KL divergence from the original model."""
    context: int
    """The number of tokens in each chunk of `held_out`."""


def sample_calibration(
    job: Job,
    tokenizer: TokenizerBundle,
    renderer: ChatRenderer,
    chunks: int,
    max_context: int | None,
) -> CalibrationTexts:
    """Sample `chunks` chunks for the importance matrix, and hold out some more.

    If there are both a corpus and conversations, 70% of the tokens come from the corpus. With too
    little text there is no matrix, and built-in English is added to the held-out text.
    """
    rng, target_tokens = Random(0), (chunks + HELD_OUT_CHUNKS) * CHUNK_TOKENS
    pools = _text_pools(job, renderer, target_tokens, rng)
    total_weight = sum(weight for weight, _ in pools)
    sampled = []
    for weight, texts in pools:
        budget = target_tokens * weight / total_weight
        distinct = list(dict.fromkeys(texts))
        for text in rng.sample(distinct, len(distinct)):
            tokens = len(tokenizer.raw.encode(text).ids)
            sampled.append((text, tokens))
            budget -= tokens
            if budget <= 0:
                break
    rng.shuffle(sampled)
    imatrix, held_out = _hold_out(sampled)
    held_out_tokens = len(tokenizer.raw.encode("\n\n".join(held_out)).ids)
    # llama-perplexity needs at least two whole chunks.
    context = min(CHUNK_TOKENS, max_context or CHUNK_TOKENS, held_out_tokens // 2 - 1)
    return CalibrationTexts(imatrix, held_out, context)


def _text_pools(
    job: Job, renderer: ChatRenderer, target_tokens: int, rng: Random
) -> list[tuple[float, list[str]]]:
    """Return the passages of the corpus and the rendered conversations, each with its weight."""
    pools = []
    if corpus := job.sources["corpus"]:
        documents = sampled_texts(open_corpus(job, corpus), target_tokens * _MAX_BYTES_PER_TOKEN)
        texts = [
            passage for text in documents for passage in split_passages(text, _MAX_PASSAGE_CHARS)
        ]
        pools.append((1 - _CHAT_FRACTION, texts))
    if job.sources["conversations"]:
        count = target_tokens // _MIN_TOKENS_PER_CHAT
        pools.append((_CHAT_FRACTION, _reservoir_sample(_render_chats(job, renderer), count, rng)))
    return pools


def _hold_out(sampled: list[tuple[str, int]]) -> tuple[list[str], list[str]]:
    """Split (text, token count) pairs into calibration text and held-out text, up to a third."""
    total_tokens = sum(tokens for _, tokens in sampled)
    if total_tokens < _MIN_IMATRIX_TOKENS:
        return [], [text for text, _ in sampled] + built_in_english()
    imatrix: list[str] = []
    held_out: list[str] = []
    budget = min(HELD_OUT_CHUNKS * CHUNK_TOKENS, total_tokens / 3)
    for text, tokens in sampled:
        (held_out if budget > 0 else imatrix).append(text)
        budget -= tokens
    return imatrix, held_out


def _render_chats(job: Job, renderer: ChatRenderer) -> Iterator[str]:
    """Yield each conversation as the text that the model's chat template makes of it."""
    if not renderer.has_template:
        raise UserError(
            "The model has no chat template, so it cannot read --conversations. Leave them out."
        )
    for source in job.sources["conversations"]:
        for location, fields in read_rows(source):
            try:
                yield from (
                    chat.text for chat in render_transcripts(renderer, to_openai_chat(fields))
                )
            except ValueError as error:
                raise UserError(f"{location}: {error}.") from None


def _reservoir_sample(texts: Iterable[str], count: int, rng: Random) -> list[str]:
    """Sample `count` texts uniformly, holding no more than that in memory."""
    return heapq.nsmallest(count, texts, key=lambda _: rng.random())
