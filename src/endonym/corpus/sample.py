"""The `sample` step: subsample a corpus to a given size, so that corpora can be compared fairly."""

from pathlib import Path

import numpy as np

from endonym.corpus.steps import Sample
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import (
    Drop,
    FilterResult,
    WrittenShard,
    finish_corpus,
    unread_warnings,
    write_shard,
)
from endonym.data.sampling import corpus_text_bytes, sample_masks
from endonym.data.shards import Shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult


def sample_corpus(step: Sample, job: Job) -> StepResult:
    """Keep whole documents, chosen by their hash, until they add up to the requested bytes."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    like_sizes = (
        corpus_text_bytes(open_corpus(job, [like], strict=True)) for like in job.sources["like"]
    )
    target_bytes = max(1, round((step.size or min(like_sizes)) * step.share))
    corpus_bytes = corpus_text_bytes(corpus)
    if target_bytes > corpus_bytes:
        raise UserError(
            f"{target_bytes:,} bytes of text are wanted, and there are {corpus_bytes:,} in the "
            "corpus. Ask for a smaller sample, or add text."
        )
    masks = sample_masks(corpus, target_bytes) or []
    tasks = [
        (shard, keep, job.out, n)
        for n, (shard, keep) in enumerate(zip(corpus.shards, masks, strict=True))
    ]
    result = finish_corpus(job, corpus, job.map("Sampling", _write_sample, tasks))
    result.summary = f"{target_bytes:,} of {corpus_bytes:,} bytes: {result.summary}"
    # Dropping most documents is intended here, so the usual warnings about losses are left out.
    result.warnings = unread_warnings([corpus])
    return result


def _write_sample(shard: Shard, keep: np.ndarray, out: Path, shard_index: int) -> WrittenShard:
    drops = [Drop(row, "not_drawn", {"text": ""}) for row in np.flatnonzero(~keep).tolist()]
    return write_shard(shard.read(), FilterResult(drops), out, shard_index)
