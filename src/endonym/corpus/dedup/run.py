"""`dedup`: one copy of each document."""

from pathlib import Path

import numpy as np

from endonym.corpus.dedup.find_duplicates import Copies, find_copies, sketch
from endonym.corpus.steps import Dedup
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import Verdicts, Written, finish_corpus, write_shard
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome


def dedup(step: Dedup, job: Job) -> Outcome:
    """Older corpora come after the new one in the numbering, and lose nothing."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    older = open_corpus(job, job.sources["against"], whole=True).shards if step.against else []
    starts = corpus.starts()
    protected = np.arange(starts[-1] + sum(shard.rows for shard in older)) >= starts[-1]
    sketches = sketch(job, corpus.shards + older, step.threshold, step.zero_digits)
    copies = find_copies(job, sketches, protected)
    tasks = [
        (shard, copies.within(starts[n], starts[n + 1]), starts[-1], job.out, n)
        for n, shard in enumerate(corpus.shards)
    ]
    return finish_corpus(job, corpus, job.map("Writing", _write, tasks))


def _write(shard: Shard, copies: Copies, first_older: int, out: Path, number: int) -> Written:
    drops = copies.drops("exact_duplicate", "near_duplicate")
    for at in np.flatnonzero(copies.keepers >= first_older):
        drops[at].evidence["kept_in"] = "against"
    return write_shard(shard.read(), Verdicts(drops), out, number)
