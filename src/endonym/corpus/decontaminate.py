"""`decontaminate`: no document shares an n-gram with a benchmark or a held-out set."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from endonym.checks.overlap import SHORTEST, Index, Ngrams, build_index, ngrams, quote, search
from endonym.corpus.steps import Decontaminate
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.items import read_items
from endonym.data.shards import Shard
from endonym.data.writing import Drop, Written, finish_corpus, write_shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import Source, distinct_names


class _Benchmark(NamedTuple):
    items: list[str]
    ngrams: Ngrams
    """With `rows` that count items."""


class _Searched(NamedTuple):
    written: Written
    documents: np.ndarray
    """How many overlap each benchmark."""
    entries: np.ndarray
    """The index entries that were found."""


def decontaminate(step: Decontaminate, job: Job) -> Outcome:
    """Index the benchmarks, search each shard, and count the overlap from both sides."""
    names = distinct_names(job.sources["against"])
    benchmarks = [_benchmark(source, step) for source in job.sources["against"]]
    place = job.place("index")
    entries = _store_index(benchmarks, names, place)
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    tasks = [(shard, place, step.ngram, job.out, n) for n, shard in enumerate(corpus.shards)]
    searched = job.map("Searching", _search_shard, tasks)

    outcome = finish_corpus(job, corpus, [shard.written for shard in searched])
    found = np.unique(np.concatenate([shard.entries for shard in searched]))
    documents = np.sum([shard.documents for shard in searched], axis=0).tolist()
    report = [
        {
            "benchmark": name,
            "items": len(items),
            "too_short": len(items) - len(np.unique(listed.rows)),
            "items_found": len(np.unique(listed.rows[np.isin(own, found)])),
            "documents": count,
        }
        for name, (items, listed), own, count in zip(
            names, benchmarks, entries, documents, strict=True
        )
    ]
    outcome.results = {"benchmarks": report}
    columns = ["benchmark", "items", "too short to seek", "found in the corpus", "documents"]
    rows = [list(line.values()) for line in report]
    outcome.tables = [Table(title="Overlap by benchmark", columns=columns, rows=rows)]
    return outcome


def _benchmark(source: Source, step: Decontaminate) -> _Benchmark:
    texts = list(read_items(source, step.fields))
    numbers: dict[str, int] = {}
    item_of = np.array([numbers.setdefault(text.item, len(numbers)) for text in texts], np.int64)
    strings = pa.array([text.text for text in texts], pa.large_string())
    found = ngrams(strings, step.ngram, np.array([not text.is_choice for text in texts], bool))
    if not len(found.keys):
        where = f" in {', '.join(step.fields)}" if step.fields else ""
        raise UserError(
            f"{source.path} has no text of {SHORTEST} words or more{where}, so it would guard "
            "nothing. Check the file and --fields."
        )
    return _Benchmark(list(numbers), found._replace(rows=item_of[found.rows]))


def _store_index(
    benchmarks: Sequence[_Benchmark], names: Sequence[str], place: Path
) -> list[np.ndarray]:
    """Write the index, and an item for each entry. Give the entry of each benchmark's n-grams."""
    sizes = [len(benchmark.ngrams.keys) for benchmark in benchmarks]
    together = Ngrams.joined([benchmark.ngrams for benchmark in benchmarks])
    groups = np.repeat(np.arange(len(sizes)), sizes)
    index, entries = build_index(together, groups)
    index.save(place)

    counts = [len(benchmark.items) for benchmark in benchmarks]
    owners = np.empty(len(index.keys), np.int64)
    owners[entries] = together.rows + (np.cumsum(counts) - counts)[groups]
    np.save(place / "owners.npy", owners)
    items = pa.table(
        {
            "benchmark": np.repeat(names, counts),
            "item": [item for benchmark in benchmarks for item in benchmark.items],
        }
    )
    with pa.ipc.new_file(str(place / "items.arrow"), items.schema) as file:
        file.write_table(items)
    return np.split(entries, np.cumsum(sizes)[:-1])


def _search_shard(shard: Shard, place: Path, n: int, out: Path, number: int) -> _Searched:
    table = shard.read()
    found = search(Index.load(place), table["text"], n)
    rows = np.flatnonzero(found.first[:, 0] >= 0)
    entries, spans = found.first[rows, 0], found.first[rows, 1:]
    with pa.memory_map(str(place / "items.arrow")) as file:
        owners = np.load(place / "owners.npy", "r")[entries]
        items = pa.ipc.open_file(file).read_all().take(owners).to_pylist()
    quotes = quote(table["text"].filter(found.first[:, 0] >= 0), spans)
    drops = [
        Drop(row, "contaminated", {**item, "shared": shared})
        for row, item, shared in zip(rows.tolist(), items, quotes, strict=True)
    ]
    written = write_shard(table, drops, out, number)
    return _Searched(written, found.groups.sum(axis=0), np.flatnonzero(found.entries))
