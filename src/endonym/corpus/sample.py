"""`sample`: a set amount of a corpus, so that corpora can be compared at one size."""

from pathlib import Path

import numpy as np

from endonym.corpus.steps import Sample
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import (
    Drop,
    Verdicts,
    Written,
    finish_corpus,
    unread_warnings,
    write_shard,
)
from endonym.data.sampling import bytes_in, drawn
from endonym.data.shards import Shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome


def keep_a_sample(step: Sample, job: Job) -> Outcome:
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    others = (bytes_in(open_corpus(job, [one], whole=True)) for one in job.sources["like"])
    wanted, size = max(1, round((step.size or min(others)) * step.share)), bytes_in(corpus)
    if wanted > size:
        raise UserError(f"{wanted:,} bytes of text are wanted, and there are {size:,}.")
    masks = drawn(corpus, wanted) or []
    tasks = [(*pair, job.out, n) for n, pair in enumerate(zip(corpus.shards, masks, strict=True))]
    outcome = finish_corpus(job, corpus, job.map("Drawing", _write, tasks))
    outcome.summary = f"{wanted:,} of {size:,} bytes: {outcome.summary}"
    outcome.warnings = unread_warnings([corpus])  # heavy losses are meant
    return outcome


def _write(shard: Shard, kept: np.ndarray, out: Path, number: int) -> Written:
    drops = [Drop(row, "not_drawn", {"text": ""}) for row in np.flatnonzero(~kept).tolist()]
    return write_shard(shard.read(), Verdicts(drops), out, number)
