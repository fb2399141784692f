"""The record of a removal: the request, and hashes by which the removed text is recognised.

It holds no text, so it can be kept after the documents are deleted. With it, later versions drop
the same text under any name.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.ngram_index import MIN_WORDS, Ngrams, extract_ngrams
from endonym.checks.removal.request import Request, document_ids, fold
from endonym.data.corpus_writer import Drop
from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.data.grouping import hash_strings
from endonym.data.origins import ALIGNED_FIELD, read_origins
from endonym.data.pairs import find_pairs
from endonym.data.row_sets import all_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import atomic_write
from endonym.pipeline.manifest import check_format_version
from endonym.pipeline.sources import Source
from endonym.text.batching import batch_by_size

RECORD_FILE = "removed.npz"
REMOVED, DERIVED, COPY = "removed", "removed_derived", "removed_copy"

_FORMAT_VERSION = 1
_BATCH_ROWS = 4096
_COPY_FRACTION, _MIN_NGRAMS = 0.5, 9
"""A text is a copy if this fraction of its 5-grams were removed, and this many, or else all."""
_QUOTED_NGRAMS = 36  # A passage of 40 words in a row makes a copy of any text.


def _no_hashes() -> np.ndarray:
    return np.empty(0, np.uint64)


class Hashes(NamedTuple):
    """Sorted uint64 arrays that identify removed text."""

    contents: np.ndarray = _no_hashes()
    """Each whole row, with both sides of a pair. This covers rows too short to have a 5-gram."""
    origins: np.ndarray = _no_hashes()
    """The documents' hashes, which their chunks and aligned pairs carry."""
    ids: np.ndarray = _no_hashes()
    """The ids of the documents and of their copies, which derived rows refer to."""
    ngrams: np.ndarray = _no_hashes()
    """The word 5-grams of the text."""
    stock: np.ndarray = _no_hashes()
    """Those 5-grams that other documents have too, such as a footer. They prove nothing."""
    starts: np.ndarray = _no_hashes()
    ends: np.ndarray = _no_hashes()
    """The first and the last 5-gram of each text, to recognise a short one that is quoted whole."""

    @classmethod
    def union(cls, parts: Iterable["Hashes"]) -> "Hashes":
        """Join several sets of hashes."""
        return cls(
            *(np.unique(np.concatenate(arrays)) for arrays in zip(cls(), *parts, strict=True))
        )


@dataclass(frozen=True)
class Removal:
    """Finds the rows that one or more requests cover."""

    request: Request = field(default_factory=Request)
    hashes: Hashes = field(default_factory=Hashes)

    def __or__(self, other: "Removal") -> "Removal":
        return Removal(self.request | other.request, Hashes.union([self.hashes, other.hashes]))

    def drops(
        self, table: pa.Table, ids: tuple[str, ...] = (), unmarked: bool = False
    ) -> list[Drop]:
        """Return the rows to drop, in order. Their evidence never quotes them.

        Of the requested ids, only `ids` are matched by name. Those of earlier requests are not,
        since next month's file may number other documents alike. `document_ids` explains
        `unmarked`.
        """
        reasons = dict.fromkeys(self._derived_rows(table), DERIVED)
        reasons |= dict.fromkeys(np.flatnonzero(self.copies(table)).tolist(), COPY)
        drops = {row: Drop(row, reason, {"text": ""}) for row, reason in reasons.items()}
        for row, ((option, entry), *_) in self.request.select(table, unmarked, ids).items():
            evidence = {"entry": entry} if option in ("url", "lists") else {}
            drops[row] = Drop(row, REMOVED, evidence | {"text": ""})
        return [drops[row] for row in sorted(drops)]

    def copies(self, table: pa.Table) -> np.ndarray:
        """Return whether each row repeats removed text, on either side or in any turn."""
        hashes = self.hashes
        if not len(hashes.contents) and not len(hashes.ngrams):
            return np.zeros(len(table), bool)
        is_copy = is_in(content_hashes(table), hashes.contents)
        texts, rows = all_texts(table)
        keys, _, owners = word_ngrams(texts)
        is_known, is_stock = is_in(keys, hashes.ngrams), is_in(keys, hashes.stock)
        is_match = is_known & ~is_stock
        matches, total = (np.bincount(owners, mask, len(texts)) for mask in (is_match, ~is_stock))
        needed = np.maximum(_COPY_FRACTION * total, _MIN_NGRAMS)
        is_whole = (matches > 0) & (np.bincount(owners, ~is_known, len(texts)) == 0)
        is_copy[rows[(matches >= needed) | is_whole]] = True

        known = np.flatnonzero(is_known)
        starts_run = (np.diff(known, prepend=-2) > 1) | (np.diff(owners[known], prepend=-1) > 0)
        run = np.cumsum(starts_run) - 1
        length = np.bincount(run, is_match[known])
        has_start, has_end = (
            np.bincount(run, is_in(keys[known], edges)) > 0
            for edges in (hashes.starts, hashes.ends)
        )
        is_quote = (length >= _QUOTED_NGRAMS) | (has_start & has_end & (length >= _MIN_NGRAMS))
        is_copy[rows[owners[known[starts_run]][is_quote]]] = True
        return is_copy

    def copies_among(self, rows: Iterable[Any]) -> list[bool]:
        """Return whether each row repeats removed text. A row is any JSON object or list."""
        documents = ({"text": "", "metadata": orjson.dumps(row)} for row in rows)
        batches = batch_by_size(documents, lambda _: 1, _BATCH_ROWS)
        tables = (pa.Table.from_pylist(batch, DOCUMENT_SCHEMA) for batch in batches)
        return [is_copy for table in tables for is_copy in self.copies(table).tolist()]

    def _derived_rows(self, table: pa.Table) -> list[int]:
        """Return the chunks of the documents, and the rows that say they were made from them."""
        if not len(self.hashes.ids):
            return []
        has_marker = pc.match_substring_regex(
            table["metadata"], f'"({ALIGNED_FIELD}|document|machine_translated)"'
        )
        rows = np.flatnonzero(has_marker.fill_null(False))
        keys, owners = id_hashes(table.take(rows), of_parents=True)
        derived: list[int] = rows[owners[is_in(keys, self.hashes.ids)]].tolist()
        if len(self.hashes.origins):
            derived += np.flatnonzero(is_in(origin_hashes(table), self.hashes.origins)).tolist()
        return derived

    def save(self, path: Path) -> None:
        """Write the record."""
        header = orjson.dumps({"format_version": _FORMAT_VERSION, "request": asdict(self.request)})
        with atomic_write(path) as file:
            np.savez(file, header=np.frombuffer(header, np.uint8), **self.hashes._asdict())

    @classmethod
    def load(cls, path: Path) -> "Removal":
        """Read a record, from its file or from the folder that holds it."""
        file = path / RECORD_FILE if path.is_dir() else path
        try:
            with np.load(file) as arrays:
                header = orjson.loads(arrays["header"].tobytes())
                request = check_format_version(header, _FORMAT_VERSION, file)["request"]
                return cls(
                    Request(**{name: tuple(values) for name, values in request.items()}),
                    Hashes(*(arrays[name] for name in Hashes._fields)),
                )
        except (FileNotFoundError, EOFError, ValueError, KeyError, TypeError, BadZipFile):
            raise UserError(
                f"{file} is missing or damaged, or is not the record of a removal. Give the "
                f"{RECORD_FILE} that `remove` or `update` wrote."
            ) from None


def load_removals(sources: Iterable[Source]) -> Removal:
    """Read the records that a step was given, as one."""
    return reduce(or_, (Removal.load(source.path) for source in sources), Removal())


def is_in(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return whether each value is in a sorted array."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    found: np.ndarray = ordered.take(np.searchsorted(ordered, values), mode="clip") == values
    return found


def word_ngrams(texts: pa.ChunkedArray) -> Ngrams:
    """Return the 5-grams of the texts, in order."""
    return extract_ngrams(texts, MIN_WORDS, np.zeros(len(texts), bool))


def content_hashes(table: pa.Table) -> np.ndarray:
    """Hash all the texts of each row, in any order."""
    texts, rows = all_texts(table)
    hashes = np.zeros(len(table), np.uint64)
    np.add.at(hashes, rows, hash_strings(pc.utf8_trim_whitespace(texts)))
    return hashes


def origin_hashes(table: pa.Table) -> np.ndarray:
    """Return the hash of each row's document, or 0 for a row that is not part of a document."""
    hashes = read_origins(table).document.copy()
    is_loose = np.array(pc.equal(table["text"], ""))
    is_loose[list(find_pairs(table))] = True
    is_aligned = pc.match_substring(table["metadata"], f'"{ALIGNED_FIELD}"').fill_null(False)
    hashes[is_loose & ~np.asarray(is_aligned)] = 0
    return hashes


def id_hashes(table: pa.Table, of_parents: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return hashes of each row's id, or of the ids that it refers to, and the row of each hash.

    An id is hashed with its source, since two sources may use the same ids. An aligned pair does
    not say which source its other side is from, so that id is hashed alone.
    """
    keys: list[tuple[str, int]] = []
    columns = table["source"].to_pylist(), table["metadata"].to_pylist(), document_ids(table)
    for row, (source, metadata, ids) in enumerate(zip(*columns, strict=True)):
        if of_parents:
            other = orjson.loads(metadata).get("aligned_with")
            keys += [(f"\n{other}", row)] if other else []
            names = [name for name in ids[1:] if name != other]
        else:
            keys += [(f"\n{name}", row) for name in ids]
            names = ids
        keys += [(f"{fold(source or '')}\n{name}", row) for name in names]
    strings = pa.chunked_array([[key for key, _ in keys]], pa.string())
    return hash_strings(strings), np.array([row for _, row in keys], int)
