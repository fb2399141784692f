"""The `decontaminate` step: remove text that shares an n-gram with a benchmark or held-out set."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from endonym.checks.benchmarks import BenchmarkIndex, ShardOverlap, find_contaminated, overlap_table
from endonym.checks.ngram_index import NgramIndex, search_index
from endonym.corpus.decontaminate.shared_sentences import cut_shared_sentences
from endonym.corpus.steps import Decontaminate
from endonym.data.corpus import is_corpus, open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, FilterResult, WrittenShard, finish_corpus, write_shard
from endonym.data.pairs import OtherSide, find_pairs, has_pairs
from endonym.data.row_sets import all_texts, are_rows, filter_rows
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult


def decontaminate(step: Decontaminate, job: Job) -> StepResult:
    """Index the n-grams of `step.against`, remove what overlaps them, and report the overlap."""
    index_dir = job.scratch_dir("index")
    if are_rows(job.sources["corpus"]):
        BenchmarkIndex(job.sources["against"], step.ngram, step.fields, index_dir)
        return filter_rows(job, job.sources["corpus"], partial(_check_rows, index_dir, step.ngram))
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    for_pairs = any(has_pairs(shard.read(["metadata"])) for shard in corpus.shards)
    against = job.sources["against"]
    # Match short sentences only if a match removes one sentence or pair. They are often common
    # phrases, which are no reason to drop a whole document.
    by_sentence = step.cut_sentences or for_pairs
    benchmarks = BenchmarkIndex(against, step.ngram, step.fields, index_dir, for_pairs, by_sentence)
    # Sentences may be cut only for a held-out corpus. Overlap with a benchmark drops the document.
    may_cut = np.array([step.cut_sentences and is_corpus(source) for source in against])
    tasks = [
        (shard, index_dir, step.ngram, benchmarks.involves_pairs, may_cut, job.out, n)
        for n, shard in enumerate(corpus.shards)
    ]
    shard_results, hits = zip(*job.map("Decontaminating", _decontaminate_shard, tasks), strict=True)
    result = finish_corpus(job, corpus, shard_results)
    result.results = {"benchmarks": benchmarks.overlap(hits)}
    result.tables = [overlap_table(result.results["benchmarks"])]
    return result


def _check_rows(index_dir: Path, n: int, table: pa.Table) -> FilterResult:
    """Drop the generated rows that overlap in any turn or field."""
    texts, rows = all_texts(table)
    overlaps, _ = find_contaminated(texts, index_dir, n, None)
    return FilterResult([overlap._replace(row=int(rows[overlap.row])) for overlap in overlaps])


def _decontaminate_shard(
    shard: Shard,
    index_dir: Path,
    n: int,
    involves_pairs: bool,
    may_cut: np.ndarray,
    out: Path,
    shard_index: int,
) -> tuple[WrittenShard, ShardOverlap]:
    table = shard.read()
    pairs = find_pairs(table) if involves_pairs else None
    overlaps, hits = find_contaminated(table["text"], index_dir, n, pairs)
    if overlaps and may_cut.any():
        changes = _cut_or_drop(table, pairs or {}, overlaps, index_dir, n, may_cut)
    else:
        changes = FilterResult(overlaps)
    return write_shard(table, changes, out, shard_index), hits


def _cut_or_drop(
    table: pa.Table,
    pairs: dict[int, OtherSide],
    overlaps: list[Drop],
    index_dir: Path,
    n: int,
    may_cut: np.ndarray,
) -> FilterResult:
    """Cut the shared sentences from contaminated documents where possible, and drop the others.

    `may_cut` has one entry for each source in `against`. A document is dropped if it overlaps any
    other source, if it still overlaps after the cut, or if the cut leaves no words. A translation
    pair is always dropped, because its sides would no longer match after a cut.
    """
    index, texts = NgramIndex.load(index_dir), table["text"].to_pylist()
    overlapping = pa.chunked_array([[texts[overlap.row] for overlap in overlaps]], pa.string())
    must_drop = search_index(index, overlapping, n).groups[:, ~may_cut].any(axis=1)
    remainders, passages = zip(*cut_shared_sentences(overlapping, index, n), strict=True)
    must_drop |= search_index(index, pa.chunked_array([remainders], pa.string()), n).groups.any(
        axis=1
    )
    drops, cuts = [], []
    for overlap, is_dropped, remainder, passage in zip(
        overlaps, np.asarray(must_drop), remainders, passages, strict=True
    ):
        if (
            is_dropped
            or overlap.row in pairs
            or not passage
            or not any(map(str.isalnum, remainder))
        ):
            drops.append(overlap)
        else:
            texts[overlap.row] = remainder
            cuts.append(overlap._replace(evidence={**overlap.evidence, "text": passage}))
    return FilterResult(drops, cuts, {"text": texts})
