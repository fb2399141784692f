"""Bits per byte, which compares models whatever their tokenizers."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from endonym.data.corpus import open_corpus
from endonym.data.sampling import sample
from endonym.data.scores import BITS
from endonym.evaluate.backends import Subject
from endonym.evaluate.scoring.results import Marks, Measure
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.fewshot import pick
from endonym.evaluate.task.registry import Task
from endonym.pipeline.digests import digest
from endonym.pipeline.job import Job
from endonym.pipeline.progress import progress


class Panel(NamedTuple):
    """A task's documents."""

    task: Task
    ids: list[str]
    texts: list[str]
    language: str | None

    def items_digest(self) -> str:
        return digest(self.texts)


def read_panel(task: Task, step: Eval, job: Job) -> Panel:
    corpus = open_corpus(job, task.data, whole=True)
    table = pa.concat_tables(sample(corpus, step.max_bytes))
    ids, texts = table["id"].to_pylist(), table["text"].to_pylist()
    if step.limit:
        kept = pick(texts, step.limit)
        ids, texts = [ids[at] for at in kept], [texts[at] for at in kept]
    languages = table["language"].unique().to_pylist()
    language = task.lang.code if task.lang else languages[0] if len(languages) == 1 else None
    return Panel(task, ids, texts, language)


def mark_bits(panel: Panel, subject: Subject) -> Marks:
    """Chance is every token alike. The majority is each byte by its share of the text."""
    assert subject.scorer
    frequencies = np.bincount(np.frombuffer("".join(panel.texts).encode(), np.uint8))
    with progress(panel.task.name, int(frequencies.sum())) as advance:
        found = subject.scorer().texts(panel.texts, advance)
    columns = (column.tolist() for column in (found.logprobs, found.tokens, found.bytes))
    rows = [
        {"id": name, "logprob": logprob, "tokens": tokens, "bytes": size}
        for name, logprob, tokens, size in zip(panel.ids, *columns, strict=True)
    ]
    tokens, size = int(found.tokens.sum()), int(found.bytes.sum())
    if not size or not math.isfinite(found.bits_per_byte()):
        raise FloatingPointError
    shares = frequencies[frequencies > 0] / frequencies.sum()
    chance = math.log2(subject.scorer().network.vocab_size) * tokens / size
    return Marks(
        rows,
        {BITS: Measure("bits", chance, float(-(shares * np.log2(shares)).sum()))},
        conditions={"context": (context := subject.scorer().context)},
        counts={"lost_bytes": found.lost_bytes, "windowed": int((found.tokens > context).sum())},
        more={
            "documents": len(rows),
            "bytes": size,
            "tokens": tokens,
            "text_digest": panel.items_digest(),
        },
    )
