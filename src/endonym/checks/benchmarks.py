"""Benchmarks as an n-gram index on disk, which any worker can search a shard against."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from endonym.checks.ngram_index import SHORTEST, Index, Ngrams, build_index, ngrams, quote, search
from endonym.data.benchmark_items import read_items
from endonym.data.corpus_writer import Drop
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Table
from endonym.pipeline.sources import Source, distinct_names


class Hits(NamedTuple):
    """What one shard shares with the benchmarks."""

    documents: np.ndarray
    """How many overlap each benchmark."""
    entries: np.ndarray
    """The index entries that were found."""


class Benchmarks:
    """The index, built and stored in `place`."""

    def __init__(
        self, sources: Sequence[Source], n: int, fields: Sequence[str], place: Path
    ) -> None:
        self.names = distinct_names(sources)
        self.items, self.ngrams = zip(
            *(_read(source, n, fields) for source in sources), strict=True
        )
        sizes = [len(listed.keys) for listed in self.ngrams]
        together, groups = Ngrams.joined(self.ngrams), np.repeat(np.arange(len(sizes)), sizes)
        index, entries = build_index(together, groups)
        index.save(place)
        self.entries = np.split(entries, np.cumsum(sizes)[:-1])

        # For the evidence: an item that holds each entry.
        counts = [len(items) for items in self.items]
        owners = np.empty(len(index.keys), np.int64)
        owners[entries] = together.rows + (np.cumsum(counts) - counts)[groups]
        np.save(place / "owners.npy", owners)
        every = [item for items in self.items for item in items]
        table = pa.table({"benchmark": np.repeat(self.names, counts), "item": every})
        with pa.ipc.new_file(str(place / "items.arrow"), table.schema) as file:
            file.write_table(table)

    def overlap(self, hits: Sequence[Hits]) -> list[dict[str, Any]]:
        """For each benchmark, the overlap counted from both sides."""
        found = np.unique(np.concatenate([shard.entries for shard in hits]))
        documents = np.sum([shard.documents for shard in hits], axis=0).tolist()
        return [
            {
                "benchmark": name,
                "items": len(self.items[n]),
                "too_short": len(self.items[n]) - len(np.unique(self.ngrams[n].rows)),
                "items_found": len(np.unique(self.ngrams[n].rows[np.isin(self.entries[n], found)])),
                "documents": documents[n],
            }
            for n, name in enumerate(self.names)
        ]


def overlap_table(overlap: list[dict[str, Any]]) -> Table:
    """`Benchmarks.overlap`, for people."""
    columns = ["benchmark", "items", "too short to seek", "found in the corpus", "documents"]
    rows = [list(line.values()) for line in overlap]
    return Table(title="Overlap by benchmark", columns=columns, rows=rows)


def contaminated(texts: pa.ChunkedArray, place: Path, n: int) -> tuple[list[Drop], Hits]:
    """The texts that share an n-gram with the index in `place`, each with its evidence."""
    found = search(Index.load(place), texts, n)
    rows = np.flatnonzero(matched := found.first[:, 0] >= 0)
    with pa.memory_map(str(place / "items.arrow")) as file:
        owners = np.load(place / "owners.npy", "r")[found.first[rows, 0]]
        items = pa.ipc.open_file(file).read_all().take(owners).to_pylist()
    quotes = quote(texts.filter(matched), found.first[rows, 1:])
    drops = [
        Drop(row, "contaminated", {**item, "shared": shared})
        for row, item, shared in zip(rows.tolist(), items, quotes, strict=True)
    ]
    return drops, Hits(found.groups.sum(axis=0), np.flatnonzero(found.entries))


def _read(source: Source, n: int, fields: Sequence[str]) -> tuple[list[str], Ngrams]:
    """A benchmark's items, and its n-grams with `rows` that count those items."""
    texts = list(read_items(source, fields))
    numbers: dict[str, int] = {}
    item_of = np.array([numbers.setdefault(text.item, len(numbers)) for text in texts], np.int64)
    strings = pa.array([text.text for text in texts], pa.large_string())
    found = ngrams(strings, n, np.array([not text.is_choice for text in texts], bool))
    if not len(found.keys):
        where = f" in {', '.join(fields)}" if fields else ""
        raise UserError(
            f"{source.path} has no text of {SHORTEST} words or more{where}, so it would guard "
            "nothing. Check the file and --fields."
        )
    return list(numbers), found._replace(rows=item_of[found.rows])
