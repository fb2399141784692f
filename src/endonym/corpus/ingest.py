"""`ingest`: files in, a corpus out."""

from pathlib import Path

from endonym.corpus.steps import Ingest
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.shards import Shard
from endonym.data.writing import Written, finish_corpus, write_shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome


def ingest(step: Ingest, job: Job) -> Outcome:
    """Read with the step's own settings, and store what was read."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"], step))
    tasks = [(shard, job.out, number) for number, shard in enumerate(corpus.shards)]
    return finish_corpus(job, corpus, job.map("Writing", _write, tasks))


def _write(shard: Shard, out: Path, number: int) -> Written:
    return write_shard(shard.read(), [], out, number)
