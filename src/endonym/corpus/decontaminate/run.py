"""`decontaminate`: no document shares an n-gram with a benchmark or a held-out set."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from endonym.checks.benchmarks import Benchmarks, Hits, contaminated, overlap_table
from endonym.checks.ngram_index import Index, search
from endonym.corpus.decontaminate.shared_sentences import without_shared_sentences
from endonym.corpus.steps import Decontaminate
from endonym.data.corpus import is_corpus, open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, Written, finish_corpus, write_shard
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome


def decontaminate(step: Decontaminate, job: Job) -> Outcome:
    """Index the benchmarks, search each shard, and count the overlap."""
    place = job.place("index")
    benchmarks = Benchmarks(job.sources["against"], step.ngram, step.fields, place)
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    may_cut = np.array([step.cut_sentences and is_corpus(one) for one in job.sources["against"]])
    tasks = [
        (shard, place, step.ngram, may_cut, job.out, n) for n, shard in enumerate(corpus.shards)
    ]
    written, hits = zip(*job.map("Searching", _search, tasks), strict=True)
    outcome = finish_corpus(job, corpus, written)
    outcome.results = {"benchmarks": benchmarks.overlap(hits)}
    outcome.tables = [overlap_table(outcome.results["benchmarks"])]
    return outcome


def _search(
    shard: Shard, place: Path, n: int, may_cut: np.ndarray, out: Path, number: int
) -> tuple[Written, Hits]:
    table = shard.read()
    drops, hits = contaminated(table["text"], place, n)
    verdicts = _cut(table, drops, place, n, may_cut) if drops and may_cut.any() else Verdicts(drops)
    return write_shard(table, verdicts, out, number), hits


def _cut(table: pa.Table, found: list[Drop], place: Path, n: int, may_cut: np.ndarray) -> Verdicts:
    """Cut the shared sentences from the documents that overlap only the `may_cut` sources.

    What is left is searched again, and the document is dropped if it still overlaps.
    """
    index, texts = Index.load(place), table["text"].to_pylist()
    matched = pa.chunked_array([[texts[drop.row] for drop in found]], pa.string())
    must_go = search(index, matched, n).groups[:, ~may_cut].any(axis=1)
    rests, passages = zip(*without_shared_sentences(matched, index, n), strict=True)
    must_go |= search(index, pa.chunked_array([rests], pa.string()), n).groups.any(axis=1)
    drops, cuts = [], []
    for drop, goes, rest, passage in zip(found, np.asarray(must_go), rests, passages, strict=True):
        if goes or not any(map(str.isalnum, rest)):
            drops.append(drop)
        else:
            texts[drop.row] = rest
            cuts.append(drop._replace(evidence={**drop.evidence, "text": passage}))
    return Verdicts(drops, cuts, {"text": texts})
