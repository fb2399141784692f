"""The `sort` step: read mixed files, and write each kind of data as a corpus of its own."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.removal.record import Removal, load_removals
from endonym.corpus.sort.sorter import Sorter
from endonym.corpus.sort.steps import CONVERSATIONS, DOCUMENTS, OTHER, TEXT, Sort
from endonym.data.chunking import CHUNK_FIELD
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import (
    Drop,
    FilterResult,
    WrittenShard,
    finish_corpus,
    sum_counts,
    write_shard,
)
from endonym.data.head_sample import text_bytes
from endonym.data.shards import Shard
from endonym.forecast.units import format_size
from endonym.pipeline.empty import mark_empty
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult, Table
from endonym.text.languages import language_name
from endonym.text.scripts import scripts_of

_MIN_DOCUMENT_CHARS = 200


def sort(step: Sort, job: Job) -> StepResult:
    """Write each of the step's parts. One that gets no record is marked as empty."""
    corpus = open_corpus(job, job.sources["corpus"], step, as_files=True, max_bytes=step.max_bytes)
    corpus = with_unique_ids(job, corpus)
    removal = load_removals(job.sources["removals"])
    tasks = [(shard, step, removal, job.out, n) for n, shard in enumerate(corpus.shards)]
    written = job.map("Sorting", _sort_shard, tasks, use_processes=True)
    # Some records became two, so the counts are checked against those that the sorter gave.
    shards = [
        replace(shard, rows=result.counts["records"])
        for shard, result in zip(corpus.shards, written, strict=True)
    ]
    result = finish_corpus(job, replace(corpus, shards=shards), written)

    counts = sum_counts(shard.counts for shard in written)
    records = {kind: counts[kind, "records"] for kind in step.parts()}
    for kind in records:
        if not records[kind]:
            mark_empty(job.out / kind)
    rows = [[kind, records[kind], format_size(counts[kind, "bytes"])] for kind in records]
    result.tables = [Table(title="Parts", columns=["part", "records", "text"], rows=rows)]
    result.results = {"parts": records}
    unlisted = [key[0] for key in counts if key[1] == "records" and key[0] not in records]
    result.warnings += [unlisted_kind_warning(kind) for kind in unlisted]
    if records.get(OTHER) and not scripts_of(step.language):
        result.warnings.append(
            f"{format_size(counts[OTHER, 'bytes'])} of text was identified as "
            f"{language_name(step.other_language)}, and is in {OTHER}/. If some of it is in your "
            f"language, take {OTHER} out of `kinds`, and give only text in your language."
        )
    return result


def unlisted_kind_warning(kind: str) -> str:
    """Return the warning for data that was added after the recipe was written."""
    return (
        f"The input has {kind} that are not used, because `kinds` does not list them. To use "
        "them, run init again with --overwrite."
    )


def _long_documents(text: pa.Table) -> pa.Table:
    """Leave out lone sentences. Among thousands of them, `align` finds false matches by chance."""
    is_long = pc.greater_equal(pc.utf8_length(text["text"]), _MIN_DOCUMENT_CHARS)
    return text.filter(pc.or_(is_long, pc.match_substring(text["metadata"], f'"{CHUNK_FIELD}"')))


def _sort_shard(shard: Shard, step: Sort, removal: Removal, out: Path, number: int) -> WrittenShard:
    parts = Sorter(step)(shard.read())
    if DOCUMENTS in step.parts() and TEXT in parts:
        parts[DOCUMENTS] = _long_documents(parts[TEXT])
    table = pa.concat_tables(parts.values())
    kinds = np.repeat(list(parts), [len(part) for part in parts.values()])
    counts = Counter[str | tuple[str, str]]({"records": len(table)})
    removed = removal.drops(table)
    is_kept = ~np.isin(np.arange(len(table)), [drop.row for drop in removed])
    for kind, whole in parts.items():
        part = whole.filter(is_kept[kinds == kind]) if removed else whole
        counts.update({(kind, "records"): len(part), (kind, "bytes"): text_bytes(part)})

    is_unlisted = ~np.isin(kinds, step.parts())
    drops = [
        Drop(row, "unlisted_kind", {"kind": str(kinds[row])})
        for row in np.flatnonzero(is_unlisted).tolist()
    ]
    for row in np.flatnonzero((kinds == CONVERSATIONS) & ~is_unlisted).tolist():
        if (language := table["language"][row].as_py()) != step.language:
            drops.append(Drop(row, "language", {"found": language}))
    drops = removed + [drop for drop in drops if is_kept[drop.row]]
    masks = {kind: kinds == kind for kind in step.parts()}
    return write_shard(table, FilterResult(drops, counts=counts), out, number, masks)
