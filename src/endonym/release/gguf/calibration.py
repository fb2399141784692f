"""The text that an importance matrix is taken from, and other text to judge the result on."""

import heapq
from collections.abc import Iterable, Iterator
from random import Random
from typing import NamedTuple

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import chat_of
from endonym.data.corpus import open_corpus
from endonym.data.sampling import sampled_texts
from endonym.model.chat.loss_mask import transcripts
from endonym.model.chat.renderer import Format
from endonym.model.load import Vocabulary
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.text.english import built_in_english
from endonym.text.passages import passages

CHUNK = 512  # tokens
JUDGED_CHUNKS = 16
_LEAST_FOR_A_MATRIX = 8 * CHUNK  # tokens
_CHAT_SHARE = 0.3
_BYTES_A_TOKEN = 12  # at the most
_LONGEST = 2000  # characters


class Calibration(NamedTuple):
    matrix: list[str]
    held_out: list[str]
    context: int
    """The tokens in each chunk of `held_out` that the loss is measured on."""


def calibration(
    job: Job, vocabulary: Vocabulary, form: Format, chunks: int, longest: int | None
) -> Calibration:
    """Draw 70% of the tokens from the corpus and 30% from conversations, where there are both.

    With too little text there is no matrix, and built-in English is added to measure the loss on.
    `longest` is the model's context length.
    """
    chance, wanted = Random(0), (chunks + JUDGED_CHUNKS) * CHUNK
    kinds = []
    if corpus := job.sources["corpus"]:
        documents = sampled_texts(open_corpus(job, corpus), wanted * _BYTES_A_TOKEN)
        kinds.append((1 - _CHAT_SHARE, [p for text in documents for p in passages(text, _LONGEST)]))
    if job.sources["conversations"]:
        kinds.append((_CHAT_SHARE, _reservoir(_chats(job, form), wanted // 20, chance)))
    drawn = []
    for share, texts in kinds:
        room = wanted * share / sum(share for share, _ in kinds)
        for text in chance.sample(distinct := list(dict.fromkeys(texts)), len(distinct)):
            drawn.append((text, size := len(vocabulary.plain.encode(text).ids)))
            if (room := room - size) <= 0:
                break
    chance.shuffle(drawn)
    total = sum(size for _, size in drawn)
    if total < _LEAST_FOR_A_MATRIX:
        matrix, held_out = list[str](), [text for text, _ in drawn] + built_in_english()
    else:
        matrix, held_out, room = [], [], min(JUDGED_CHUNKS * CHUNK, total / 3)
        for text, size in drawn:
            (held_out if room > 0 else matrix).append(text)
            room -= size
    held = len(vocabulary.plain.encode("\n\n".join(held_out)).ids)
    # llama-perplexity needs two whole chunks.
    return Calibration(matrix, held_out, min(CHUNK, longest or CHUNK, held // 2 - 1))


def _chats(job: Job, form: Format) -> Iterator[str]:
    if not form.has_template:
        raise UserError("The model has no chat template, so it cannot read --conversations.")
    for place, fields in (row for s in job.sources["conversations"] for row in read_rows(s)):
        try:
            yield from (one.text for one in transcripts(form, chat_of(fields)))
        except ValueError as error:
            raise UserError(f"{place}: {error}.") from None


def _reservoir(texts: Iterable[str], count: int, chance: Random) -> list[str]:
    return heapq.nsmallest(count, texts, key=lambda _: chance.random())
