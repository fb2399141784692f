"""Bits per byte (BPB): a model's negative log-likelihood of a text, for each UTF-8 byte.

Unlike perplexity, it can be compared between models that have different tokenizers.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from endonym.data.corpus import open_corpus
from endonym.data.sampling import sample_documents
from endonym.data.scores import BITS_PER_BYTE
from endonym.evaluate.backends import EvalModel
from endonym.evaluate.scoring.results import ItemScores, MetricInfo
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.fewshot import sample_by_hash
from endonym.evaluate.task.registry import Task
from endonym.pipeline.digests import digest
from endonym.pipeline.job import Job
from endonym.pipeline.progress import progress


class TextTask(NamedTuple):
    """A bits-per-byte task, with the documents that will be scored."""

    task: Task
    ids: list[str]
    texts: list[str]
    language: str | None

    def items_digest(self) -> str:
        """Return a hash of the texts, by which `compare` knows that two models had the same."""
        return digest(self.texts)


def prepare_text_task(task: Task, step: Eval, job: Job) -> TextTask:
    """Read a task's documents, and apply `--max-bytes` and `--limit`."""
    corpus = open_corpus(job, task.data, strict=True)
    table = pa.concat_tables(sample_documents(corpus, step.max_bytes))
    ids, texts = table["id"].to_pylist(), table["text"].to_pylist()
    if step.limit:
        kept = sample_by_hash(texts, step.limit)
        ids, texts = [ids[i] for i in kept], [texts[i] for i in kept]
    if task.lang:
        return TextTask(task, ids, texts, task.lang.code)
    languages = table["language"].unique().to_pylist()
    return TextTask(task, ids, texts, languages[0] if len(languages) == 1 else None)


def score_bits_per_byte(prepared: TextTask, model: EvalModel) -> ItemScores:
    """Compute each document's log-likelihood, and two baselines for the task.

    The chance baseline gives every token the same probability. The majority baseline gives each
    byte its frequency in the text, so it is the text's unigram entropy.
    """
    assert model.load_scorer
    byte_counts = np.bincount(np.frombuffer("".join(prepared.texts).encode(), np.uint8))
    with progress(prepared.task.name, int(byte_counts.sum())) as advance:
        scorer = model.load_scorer()
        scored = scorer.score_texts(prepared.texts, advance)
    columns = (column.tolist() for column in (scored.logprobs, scored.tokens, scored.bytes))
    rows = [
        {"id": document_id, "logprob": logprob, "tokens": tokens, "bytes": size}
        for document_id, logprob, tokens, size in zip(prepared.ids, *columns, strict=True)
    ]
    total_tokens, total_bytes = int(scored.tokens.sum()), int(scored.bytes.sum())
    if not total_bytes or not math.isfinite(scored.bits_per_byte()):
        raise FloatingPointError
    probabilities = byte_counts[byte_counts > 0] / byte_counts.sum()
    unigram_entropy = float(-(probabilities * np.log2(probabilities)).sum())
    chance = math.log2(scorer.model.vocab_size) * total_tokens / total_bytes
    return ItemScores(
        rows,
        {BITS_PER_BYTE: MetricInfo("bits", chance, unigram_entropy)},
        conditions={"context": scorer.context},
        counts={
            "lost_bytes": scored.lost_bytes,
            "windowed": int((scored.tokens > scorer.context).sum()),
        },
        extra_fields={
            "documents": len(rows),
            "bytes": total_bytes,
            "tokens": total_tokens,
            "text_digest": prepared.items_digest(),
        },
    )
