"""What a reader is given, and what it gives: records with any fields, or rejections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst"}
MAX_DOCUMENT = 128 * 2**20
"""Bytes in one record, and in a file that must be read whole."""

NOTHING_LOST = {"empty", "untranslated", "fuzzy"}
"""Reasons for passing over a record that was read well enough. They need no warning."""

Column: TypeAlias = pa.Array | list[Any]


@dataclass(frozen=True)
class Piece:
    """A file, or whole lines from the middle of a large one."""

    path: Path
    name: str
    """Its path below the folder that the user named."""
    start: int = 0
    end: int | None = None
    first_line: int = 1

    @property
    def plain_name(self) -> PurePosixPath:
        """The name without its compression's ending."""
        name = PurePosixPath(self.name)
        return name.with_suffix("") if name.suffix.lower() in COMPRESSIONS else name

    @property
    def suffix(self) -> str:
        """The ending that says its format."""
        return self.plain_name.suffix.lower()


class Records(NamedTuple):
    """Records of one file, by column."""

    columns: dict[str, Column]
    lines: Sequence[int] | None
    """The line or row of each. None if the one record is the whole file."""

    @classmethod
    def of(cls, rows: Sequence[dict[str, Any]], lines: Iterable[int]) -> "Records":
        """The records in `rows`, which need not all have the same fields."""
        return cls(by_column(rows), list(lines))


def by_column(rows: Sequence[dict[str, Any]]) -> dict[str, Column]:
    """Every field of `rows`, with None where a row lacks it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


def values_of(column: Column) -> list[Any]:
    """A column as Python values."""
    return column if isinstance(column, list) else column.to_pylist()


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


class Unreadable(Exception):
    """A file is not what its name says, or is past a limit. The message says how."""
