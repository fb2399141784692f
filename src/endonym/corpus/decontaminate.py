"""`decontaminate`: no document shares an n-gram with a benchmark or a held-out set."""

from pathlib import Path

from endonym.checks.benchmarks import Benchmarks, Hits, contaminated, overlap_table
from endonym.corpus.steps import Decontaminate
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.shards import Shard
from endonym.data.writing import Verdicts, Written, finish_corpus, write_shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome


def decontaminate(step: Decontaminate, job: Job) -> Outcome:
    """Index the benchmarks, search each shard, and count the overlap."""
    place = job.place("index")
    benchmarks = Benchmarks(job.sources["against"], step.ngram, step.fields, place)
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    tasks = [(shard, place, step.ngram, job.out, n) for n, shard in enumerate(corpus.shards)]
    written, hits = zip(*job.map("Searching", _search, tasks), strict=True)
    outcome = finish_corpus(job, corpus, written)
    outcome.results = {"benchmarks": benchmarks.overlap(hits)}
    outcome.tables = [overlap_table(outcome.results["benchmarks"])]
    return outcome


def _search(shard: Shard, place: Path, n: int, out: Path, number: int) -> tuple[Written, Hits]:
    table = shard.read()
    drops, hits = contaminated(table["text"], place, n)
    return write_shard(table, Verdicts(drops), out, number), hits
