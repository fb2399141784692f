"""A benchmark's rows in the order of their lines, with those that cannot be read among them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from endonym.data.corpus import files_of
from endonym.data.documents import with_metadata_opened
from endonym.data.formats import read_records
from endonym.data.reading import Reading
from endonym.data.records import NOTHING_LOST, Records, values_of
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source


class Line(NamedTuple):
    """One row. It has either fields or a problem."""

    place: str
    fields: dict[str, Any]
    problem: str = ""


def read_lines_of(source: Source) -> Iterator[Line]:
    """Yield each row, without its null fields. A file that cannot be read is an error.

    An unreadable row keeps its place, since an item with no id is known by its number.
    """
    for piece in files_of(source):
        rows: list[tuple[int, dict[str, Any], str]] = []
        for found in read_records(piece, Reading(unit="line")):
            if isinstance(found, Records):
                rows += (row for part in with_metadata_opened(found) for row in _rows(part))
            elif found.reason in NOTHING_LOST:
                continue
            elif found.line:
                rows.append((found.line, {}, found.problem))
            else:
                raise UserError(
                    f"{piece.path}: {found.problem}. Fix this file, or name only the files that "
                    "hold items."
                )
        for line, fields, problem in sorted(rows, key=lambda row: row[0]):
            yield Line(f"{piece.path}, line {line}" if line else str(piece.path), fields, problem)


def _rows(records: Records) -> Iterator[tuple[int, dict[str, Any], str]]:
    columns = {name: values_of(column) for name, column in records.columns.items()}
    for at, line in enumerate(records.lines or [0]):
        yield line, {name: some[at] for name, some in columns.items() if some[at] is not None}, ""
