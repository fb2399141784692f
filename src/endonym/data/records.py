"""What a reader is given, and what it gives: records with any fields, or rejections."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from endonym.pipeline.hub import HubFile

COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst"}
MAX_DOCUMENT = 128 * 2**20
"""Bytes in one record, and in a file that must be read whole."""

MAX_DEPTH = 2000
"""How deep HTML and XML may nest."""

FIELDS = {
    "id": ("id", "doc_id", "_id"),
    "text": ("text", "content", "body", "sentence"),
    "language": ("language", "lang"),
    "source": ("source",),
    "license": ("license", "licence", "licenses"),
    "url": ("url", "link"),
    "date": ("date", "published", "timestamp"),
}
"""Each column, and the fields that it is taken from, in any case. The rest become `metadata`."""

NOTHING_LOST = {"empty", "untranslated", "fuzzy", "above_header", "not_an_article", "system_file"}
"""Reasons for passing over a record that was read well enough. They need no warning."""

_SPARE_CELLS = 2**13

Column: TypeAlias = pa.Array | list[Any]


@dataclass(frozen=True)
class Piece:
    """A file, or a part of a large one: bytes of JSON Lines, or row groups of Parquet."""

    path: Path | HubFile
    name: str
    """Its path below the folder that the user named."""
    start: int = 0
    end: int | None = None
    first_line: int = 1
    english: "Piece | None" = None
    """The file that this one translates, line by line."""

    @property
    def size(self) -> int:
        """The whole file's bytes, as it is stored."""
        return self.path.size if isinstance(self.path, HubFile) else self.path.stat().st_size

    @property
    def plain_name(self) -> PurePosixPath:
        """The name without its compression's ending."""
        name = PurePosixPath(self.name)
        return name.with_suffix("") if name.suffix.lower() in COMPRESSIONS else name

    @property
    def suffix(self) -> str:
        """The ending that says its format. Large wiki dumps come as `.xml-p1p999`."""
        return self.plain_name.suffix.lower().partition("-")[0]


class Records(NamedTuple):
    """Records of one file, by column."""

    columns: dict[str, Column]
    lines: Sequence[int] | None
    """The line or row of each. None if the one record is the whole file."""
    one_document: bool = False
    """Whether they are all the parts of one document, such as the chapters of a book."""

    @classmethod
    def of(cls, rows: Sequence[dict[str, Any]], lines: Iterable[int]) -> "Records":
        """The records in `rows`, which need not all have the same fields."""
        return cls(by_column(rows), list(lines))

    @classmethod
    def whole(cls, row: dict[str, Any]) -> "Records":
        """The record of a file that is one document."""
        return cls(by_column([row]), None)


def by_column(rows: Sequence[dict[str, Any]]) -> dict[str, Column]:
    """Every field of `rows`, with None where a row lacks it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def dense_spans(rows: Sequence[Collection[str]], start: int = 0) -> Iterator[slice]:
    """Runs of rows that share enough fields to be held by column.

    If each row has fields of its own, one table would take rows times fields of memory.
    """
    cells = len(rows) * len(set().union(*rows))
    if cells <= _SPARE_CELLS + 16 * (len(rows) + sum(map(len, rows))):
        yield slice(start, start + len(rows))
    else:
        half = len(rows) // 2
        yield from dense_spans(rows[:half], start)
        yield from dense_spans(rows[half:], start + half)


def as_records(rows: Sequence[dict[str, Any]], lines: Sequence[int]) -> Iterator[Records]:
    """Rows with any fields, in as few batches as memory allows."""
    if rows:
        yield from (Records.of(rows[span], lines[span]) for span in dense_spans(rows))


def values_of(column: Column) -> list[Any]:
    """A column as Python values. One that Python lacks, such as the year 20000, is written out."""
    try:
        return column if isinstance(column, list) else column.to_pylist()
    except (OverflowError, ValueError):
        assert not isinstance(column, list)
        if len(column) == 1:
            return [column.to_string(skip_new_lines=True)[1:-1]]
        return [value for row in range(len(column)) for value in values_of(column[row : row + 1])]


class Rejection(NamedTuple):
    """A document that was dropped, and why."""

    id: str
    source: str
    reason: str
    evidence: dict[str, Any]


class Fault(NamedTuple):
    """A record, or with no `line` a whole file, that cannot become a document."""

    reason: str
    problem: str
    line: int | None = None
    excerpt: str | None = None

    @classmethod
    def not_utf8(cls, line: int, excerpt: str | None = None) -> "Fault":
        """A line whose bytes are in some other encoding."""
        return cls("not_unicode", "it is not utf-8; name its --encoding", line, excerpt)


def in_batches(found: Iterable[tuple[int, dict[str, Any]] | Fault]) -> Iterator[Records | Fault]:
    """Numbered rows, gathered into records of about a megabyte. Faults pass through."""
    rows, lines, size = [], [], 0
    for each in found:
        if isinstance(each, Fault):
            yield each
            continue
        lines.append(each[0])
        rows.append(each[1])
        if (size := size + sum(len(value or "") + 30 for value in each[1].values())) > 2**20:
            yield from as_records(rows, lines)
            rows, lines, size = [], [], 0
    yield from as_records(rows, lines)


class Unreadable(Exception):
    """A file is not what its name says, or is past a limit. The message says how."""
