"""The `dedup` step: remove exact and near duplicates, and keep the longest copy of each."""

from pathlib import Path

import numpy as np

from endonym.corpus.dedup.find_duplicates import Duplicates, find_duplicates, sketch_shards
from endonym.corpus.steps import Dedup
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import FilterResult, WrittenShard, finish_corpus, write_shard
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult


def dedup(step: Dedup, job: Job) -> StepResult:
    """Deduplicate the corpus against itself, and against the older corpora in `step.against`.

    The rows of the older corpora are numbered after the corpus's own. They are protected, so they
    count as kept, but they are not written to the output.
    """
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    older = open_corpus(job, job.sources["against"], strict=True).shards if step.against else []
    starts = corpus.starts()
    first_older_row = starts[-1]
    protected = np.arange(first_older_row + sum(shard.rows for shard in older)) >= first_older_row
    sketch = sketch_shards(job, corpus.shards + older, step.threshold, step.zero_digits)
    duplicates = find_duplicates(job, sketch, protected)
    tasks = [
        (shard, duplicates.in_shard(starts[n], starts[n + 1]), first_older_row, job.out, n)
        for n, shard in enumerate(corpus.shards)
    ]
    return finish_corpus(job, corpus, job.map("Writing", _write_unique, tasks))


def _write_unique(
    shard: Shard, duplicates: Duplicates, first_older_row: int, out: Path, shard_index: int
) -> WrittenShard:
    drops = duplicates.to_drops("exact_duplicate", "near_duplicate")
    for index in np.flatnonzero(duplicates.kept_rows >= first_older_row):
        drops[index].evidence["kept_in"] = "against"
    return write_shard(shard.read(), FilterResult(drops), out, shard_index)
