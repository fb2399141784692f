"""Find the documents that a request names, wherever they still are, and build their record."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.removal.record import (
    Hashes,
    Removal,
    content_hashes,
    id_hashes,
    is_in,
    origin_hashes,
    word_ngrams,
)
from endonym.checks.removal.request import Entry, Request
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.origins import unmarked_chunk_size
from endonym.data.pairs import find_pairs
from endonym.data.read_options import ReadOptions
from endonym.data.records import HARMLESS_REASONS
from endonym.data.row_sets import all_texts, holds_rows, row_tables
from endonym.pipeline.errors import suggest
from endonym.pipeline.job import Job
from endonym.pipeline.sources import Source

_STOCK_DOCUMENTS = 3
"""A 5-gram is stock text if this many other documents have it, not counting near copies."""
_MAX_LISTED_SOURCES = 20
_MIN_ORIGIN_BYTES = 80
_WITHOUT_COPIES = {"lists", "votes"}
_NEAR_COPY_FRACTION = 0.7  # just below the similarity at which `dedup` finds a duplicate


class Dataset(NamedTuple):
    """Documents or rows that can be read several times."""

    tables: Callable[[], Iterator[pa.Table]]
    unmarked_chunks: bool = False
    is_complete: bool = True
    """Whether every record could be read."""

    @classmethod
    def of_corpus(cls, corpus: Corpus, sources: Sequence[Source]) -> "Dataset":
        """Wrap the corpus that was opened from these sources."""
        return cls(
            lambda: (shard.read() for shard in corpus.shards if shard.rows),
            unmarked_chunk_size(sources) is not None,
            all(reason in HARMLESS_REASONS for reason in corpus.unread.dropped),
        )


def open_dataset(job: Job, source: Source, options: ReadOptions | None = None) -> Dataset:
    """Open any data for searching. Nothing is written to the job's result."""
    if source.is_empty:
        return Dataset(lambda: iter(()))
    if holds_rows(source) or (source.manifest and source.manifest.kind == "suite"):
        return Dataset(lambda: row_tables(source))
    aside = replace(job, out=job.scratch_dir("aside"))
    return Dataset.of_corpus(open_corpus(aside, [source], options), [source])


class Search(NamedTuple):
    """What a request was found to cover."""

    removal: Removal
    matches: Counter[Entry]
    source_names: set[str]
    """Every source that was seen, to suggest one for a name that is misspelt."""

    def unmatched(self, earlier: Request) -> list[Entry]:
        """Return the entries that name no document, unless an earlier removal had them."""
        entries = self.removal.request.not_in(earlier)
        urls = set(self.removal.request.blocklist.values())  # without second spellings
        return [
            (option, value)
            for option, value in entries
            if not self.matches[option, value] and (option not in ("url", "lists") or value in urls)
        ]

    def mistakes(self, earlier: Request) -> list[Entry]:
        """Return the first few unmatched entries. A blocklist needs only one match in all."""
        unmatched = self.unmatched(earlier)
        return [entry for entry in unmatched if entry[0] != "lists" or not self.matches][:5]

    def describe_unmatched(self, entries: list[Entry]) -> str:
        """Say that these entries match nothing, and how to find the right spelling."""
        names = (
            value if option in ("url", "lists") else f"--{option} {value}"
            for option, value in entries
        )
        message = f"No document matches {', '.join(names)}. Check the spelling."
        for value in [value for option, value in entries if option == "source"][:1]:
            hint = suggest(value, sorted(self.source_names))
            if hint.endswith("?") or 0 < len(self.source_names) <= _MAX_LISTED_SOURCES:
                message += f" {hint}"
            message += " To name one file, give its path within its folder as --id."
        return message


def search(request: Request, datasets: Sequence[Dataset]) -> Search:
    """Build the record of the documents that a request names in any of the data sets.

    The text of a document that only a blocklist names is not recorded. Such lists are mostly of
    sites that copy others, whose originals must stay. Nor is that of an erased vote, whose replies
    may quote the training text.
    """
    matches, source_names = Counter[Entry](), set[str]()
    parts, named_rows = [], []
    for dataset in datasets:
        for table in dataset.tables():
            selected = request.select(table, dataset.unmarked_chunks, request.id)
            matches.update(entry for entries in selected.values() for entry in set(entries))
            source_names.update(table["source"].unique().to_pylist())
            named = [
                row
                for row, entries in selected.items()
                if any(option not in _WITHOUT_COPIES for option, _ in entries)
            ]
            named_rows.append(named)
            if selected:
                ids = id_hashes(_documents(table.take(list(selected))))[0]
                parts.append(Hashes(ids=ids, origins=_origins(table, named)))
    hashes = Hashes.union(parts)
    if any(named_rows):
        hashes = _with_text(hashes, named_rows, datasets)
        hashes = hashes._replace(stock=_stock_ngrams(hashes.ngrams, datasets))
        hashes = Hashes.union([hashes, *_ids_of_copies(Removal(request, hashes), datasets)])
    return Search(Removal(request, hashes), matches, source_names)


def _tables(datasets: Sequence[Dataset]) -> Iterator[pa.Table]:
    return (table for dataset in datasets for table in dataset.tables())


def _documents(table: pa.Table) -> pa.Table:
    """Leave out the pairs and the generated rows."""
    return _without_pairs(table.filter(pc.not_equal(table["text"], "")))


def _without_pairs(table: pa.Table) -> pa.Table:
    return table.filter(~np.isin(np.arange(len(table)), list(find_pairs(table))))


def _originals(table: pa.Table) -> pa.Table:
    """Leave out the aligned pairs and a teacher's rows, whose words are partly other people's."""
    is_generated = pc.and_(
        pc.equal(table["text"], ""), pc.match_substring(table["metadata"], '"document":')
    )
    is_derived = pc.or_(is_generated, pc.match_substring(table["metadata"], '"aligned_with":'))
    return table.filter(pc.invert(is_derived.fill_null(False)))


def _origins(table: pa.Table, rows: list[int]) -> np.ndarray:
    """Return the hashes of these rows' documents. A very short text may be equal by chance."""
    documents = _documents(table.take(pa.array(rows, pa.int64())))
    is_long = pc.greater_equal(pc.binary_length(documents["text"]), _MIN_ORIGIN_BYTES)
    long = documents.filter(is_long)
    return origin_hashes(long) if len(long) else Hashes().origins


def _with_text(hashes: Hashes, named_rows: list[list[int]], datasets: Sequence[Dataset]) -> Hashes:
    """Add the hashes of the named rows, and of the other chunks of their documents."""
    parts, others = [hashes], [Hashes().contents]
    for table, rows in zip(_tables(datasets), named_rows, strict=True):
        is_named = is_in(origin_hashes(table), hashes.origins)
        is_named[rows] = True
        contents = content_hashes(table)
        others.append(contents[~is_named])
        parts.append(Hashes(contents=contents[is_named]))
        if len(originals := _originals(table.filter(is_named))):
            keys, _, owners = word_ngrams(all_texts(originals)[0])
            starts, ends = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
            ids = id_hashes(_documents(originals))[0]
            parts.append(
                Hashes(ids=ids, ngrams=np.unique(keys), starts=keys[starts], ends=keys[ends])
            )
    hashes = Hashes.union(parts)
    # A short row that another source has too, such as a dictionary's entry, is no copy of this one.
    return hashes._replace(contents=np.setdiff1d(hashes.contents, np.concatenate(others)))


def _stock_ngrams(ngrams: np.ndarray, datasets: Sequence[Dataset]) -> np.ndarray:
    """Return the removed 5-grams that are common in other documents, such as a site's footer.

    They are counted in each data set by itself, since one is often a filtered copy of another.
    """
    is_stock = np.zeros(len(ngrams), bool)
    for dataset in datasets:
        counts = np.zeros(len(ngrams), np.int64)
        for table in filter(len, (_without_pairs(_originals(t)) for t in dataset.tables())):
            texts, row_of_text = all_texts(table)
            keys, _, owners = word_ngrams(texts)
            rows, is_known = row_of_text[owners], is_in(keys, ngrams)
            known, total = (np.bincount(rows, weights, len(table)) for weights in (is_known, None))
            is_counted = is_known & (known < _NEAR_COPY_FRACTION * total)[rows]
            positions = np.searchsorted(ngrams, keys[is_counted])
            np.add.at(counts, np.unique(positions * len(table) + rows[is_counted]) // len(table), 1)
        is_stock |= counts >= _STOCK_DOCUMENTS
    stock: np.ndarray = ngrams[is_stock]
    return stock


def _ids_of_copies(removal: Removal, datasets: Sequence[Dataset]) -> Iterator[Hashes]:
    """Yield the ids of the copies, since a teacher's rows may have been made from one of those."""
    for table in filter(len, map(_documents, _tables(datasets))):
        copies = table.filter(removal.copies(table)).select(["id", "source"])
        # Without its metadata, a chunk does not name the rest of its document, which may stay.
        no_metadata = pa.array(["{}"] * len(copies), pa.string())
        yield Hashes(ids=id_hashes(copies.append_column("metadata", no_metadata))[0])
