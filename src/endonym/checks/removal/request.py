"""A removal request, and the rows of a table that it names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.removal.blocklist import Blocklist, find_blocked, parse_blocklist
from endonym.data.chunking import CHUNK_FIELD
from endonym.data.origins import ALIGNED_FIELD
from endonym.data.preferences import COMPARISON_FIELD
from endonym.pipeline.errors import UserError

Entry = tuple[str, str]
"""The option that a value was given in, and the value."""

_COLUMNS = ("id", "source", "url", "license", "language", "date")
_NUMBERED = re.compile(r"(.+)(?:#|(/))\d+", re.DOTALL)
_REFERS_TO_DOCUMENT = f'"({CHUNK_FIELD}|{ALIGNED_FIELD}|document|machine_translated)"'


@dataclass(frozen=True)
class Request:
    """What is to be removed. A document is covered if it matches any one of the values."""

    source: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    url: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    """The entries of blocklist files."""
    votes: tuple[str, ...] = ()
    """The comparison ids of erased votes, whose rows are to go."""

    def __post_init__(self) -> None:
        for option, value in self.entries():
            if option == "where" and not all(part.strip() for part in value.partition("=")):
                raise UserError(f"Write --where as FIELD=VALUE, such as author=NAME, not {value}.")
            if not value.strip():
                raise UserError(f"--{option} was given an empty value. Name what to look for.")
        self.blocklist  # noqa: B018  (this refuses an entry that is no URL)

    def __bool__(self) -> bool:
        return bool(self.entries())

    def __or__(self, other: "Request") -> "Request":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Request(*(tuple(dict.fromkeys(ours + theirs)) for ours, theirs in pairs))

    def entries(self) -> list[Entry]:
        """Return each value with its option."""
        return [(name, value) for name in self.__match_args__ for value in getattr(self, name)]

    def not_in(self, earlier: "Request") -> list[Entry]:
        """Return the entries that an earlier request did not have."""
        known = {(option, fold(value)) for option, value in earlier.entries()}
        return [
            (option, value)
            for option, value in self.entries()
            if (option, fold(value)) not in known
        ]

    def names(self) -> list[str]:
        """Return the values that may identify the person who asked."""
        values = (condition.partition("=")[2].strip() for condition in self.where)
        return [*self.source, *self.id, *values]

    @cached_property
    def blocklist(self) -> Blocklist:
        """The URLs and domains, normalised."""
        return parse_blocklist([*self.url, *self.lists])

    def select(
        self, table: pa.Table, unmarked_chunks: bool, ids: tuple[str, ...]
    ) -> dict[int, list[Entry]]:
        """Return the rows that the request names, each with the entries that do, matching `ids`."""
        selected: dict[int, list[Entry]] = defaultdict(list)
        for row, entry in (*self._by_value(table), *_by_id(table, ids, unmarked_chunks)):
            selected[row].append(entry)
        if self.blocklist:
            for row, urls in find_blocked(self.blocklist, table)[0].items():
                selected[row] += [("url" if url in self.url else "lists", url) for url in urls]
        return selected

    def _by_value(self, table: pa.Table) -> Iterator[tuple[int, Entry]]:
        wanted: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for name in self.source:
            wanted["source"][fold(name)].append(("source", name))
        for condition in self.where:
            field, _, value = condition.partition("=")
            wanted[fold(field)][fold(value)].append(("where", condition))
        for comparison in self.votes:
            wanted[COMPARISON_FIELD][comparison].append(("votes", comparison))
        for field, entries in wanted.items():
            for row, value in _field_values(table, field):
                for part in {value, *map(str.strip, value.split(";"))}:  # as in a list of authors
                    yield from ((row, entry) for entry in entries.get(part, ()))


def _by_id(
    table: pa.Table, ids: tuple[str, ...], unmarked_chunks: bool
) -> Iterator[tuple[int, Entry]]:
    wanted = {unicodedata.normalize("NFC", name.strip()): name for name in ids}
    for row, names in enumerate(document_ids(table, unmarked_chunks) if wanted else ()):
        for name in {unicodedata.normalize("NFC", name) for name in names} & wanted.keys():
            yield row, ("id", wanted[name])


def fold(value: str) -> str:
    """Normalise a name, so that case, spacing and the encoding of accents make no difference."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().replace("’", "'").split())


def document_ids(table: pa.Table, unmarked_chunks: bool = False) -> Iterator[list[str]]:
    """Yield each row's id, followed by the ids of the documents that it was made from.

    The first release did not mark chunks, so with `unmarked_chunks` any id may be that of a chunk.
    """
    is_derived = pc.match_substring_regex(table["metadata"], _REFERS_TO_DOCUMENT).fill_null(False)
    metadata = pc.if_else(is_derived, table["metadata"], None).to_pylist()
    for name, fields in zip(table["id"].to_pylist(), metadata, strict=True):
        ids = _with_stems(name, is_chunk=bool(fields) or unmarked_chunks)
        for field in ("document", "aligned_with") if fields else ():
            if isinstance(parent := orjson.loads(fields).get(field), str):
                ids += _with_stems(parent, is_chunk=field == "document")
        yield ids


def _with_stems(name: str, is_chunk: bool) -> list[str]:
    """Return an id such as `a/2#5`, then `a/2` and, for a chunk, `a`."""
    names = [name]
    while (match := _NUMBERED.fullmatch(names[-1])) and (is_chunk or not match[2]):
        names.append(match[1])
        is_chunk = is_chunk and not match[2]  # What is left may end in a number of its own.
    return names


def _field_values(table: pa.Table, field: str) -> Iterator[tuple[int, str]]:
    """Yield the rows that have a column or a metadata field, each with its folded values."""
    if field in _COLUMNS:
        encoded = table[field].fill_null("").combine_chunks().dictionary_encode()
        values = list(map(fold, encoded.dictionary.to_pylist()))
        yield from enumerate(values[index] for index in np.asarray(encoded.indices))
        return
    name = field.removeprefix("metadata.")
    may_have = pc.match_substring(table["metadata"], name.split(".")[0], ignore_case=True)
    for row in np.flatnonzero(may_have.fill_null(False)).tolist():
        for path, value in _leaves(orjson.loads(table["metadata"][row].as_py()), "."):
            if f".{name}." in fold(path):
                yield row, fold(value)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yield each value in nested objects and lists, with its path, such as `.author.name.`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}{key.strip()}.")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, path)
    elif value is not None:
        yield path, str(value)
