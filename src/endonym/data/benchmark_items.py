"""The items of a benchmark, and their texts, whatever its fields are called."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from endonym.data.chunking import PIECE, is_piece_mark
from endonym.data.corpus import files_of, is_corpus
from endonym.data.documents import WITH_COLUMNS, with_metadata_opened
from endonym.data.formats import read_records
from endonym.data.read_options import Reading
from endonym.data.records import NOTHING_LOST, Column, Piece, Records, values_of
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.sources import Source

ABOUT_THE_ITEM = re.compile(r"(.*_)?(id|url|link|licen[cs]e|date)", re.IGNORECASE)
CHOICES = re.compile(
    r"choices?|options?|endings?|(choice|option|ending|mc_answer)_?(\d|[a-e])", re.IGNORECASE
)


class ItemText(NamedTuple):
    """One string of a benchmark item."""

    item: str
    """Its file and line."""
    text: str
    is_choice: bool
    """A short choice, such as 'none of the above is true', says nothing about its question."""


class Row(NamedTuple):
    """One benchmark item."""

    place: str
    """Its file and line, for a message."""
    fields: dict[str, Any]


class Line(NamedTuple):
    """One row. It has either fields or a problem."""

    place: str
    fields: dict[str, Any]
    problem: str = ""


def read_items(source: Source, fields: Sequence[str]) -> Iterator[ItemText]:
    """Every string of every item, at any depth. A line of a text file is an item."""
    wanted = [field.lower() for field in fields] or (["text"] if is_corpus(source) else [])
    seen: set[str] = set()
    for piece, found in _whole(source):
        columns = _own_fields(found)
        seen.update(field.lower() for field in columns)
        places = [f"{piece.name}:{line}" for line in found.lines] if found.lines else [piece.name]
        items = values_of(columns["id"]) if is_corpus(source) else places
        yield from _texts(items, columns, wanted)
    for field in set(wanted) - seen:
        raise UserError(f"{source.name} has no field '{field}'. {suggest(field, sorted(seen))}")


def read_rows(source: Source) -> Iterator[Row]:
    """Every item with its fields, and those of its `metadata`. An empty field is left out."""
    for piece, found in _whole(source):
        yield from (Row(_place(piece, line), fields) for line, fields in _rows(found))


def read_lines_of(source: Source) -> Iterator[Line]:
    """Like `read_rows`, with the rows that cannot be read among them. A bad file is an error.

    An unreadable row keeps its place, since an item with no id is known by its number.
    """
    for piece in files_of(source):
        rows: list[tuple[int, dict[str, Any], str]] = []
        for found in _records(piece):
            if isinstance(found, Records):
                rows += ((line, fields, "") for line, fields in _rows(found))
            elif found[0]:
                rows.append((found[0], {}, found[1]))
            else:
                raise _unreadable(piece, *found)
        for line, fields, problem in sorted(rows, key=lambda row: row[0]):
            yield Line(_place(piece, line), fields, problem)


def fields_of(source: Source) -> set[str]:
    """The fields of the first rows, if the source is a table of some kind."""
    for piece in files_of(source)[:1]:
        if piece.suffix in WITH_COLUMNS:
            found = read_records(piece, Reading())
            return next((set(one.columns) for one in found if isinstance(one, Records)), set())
    return set()


def _whole(source: Source) -> Iterator[tuple[Piece, Records]]:
    for piece in files_of(source):
        for found in _records(piece):
            if not isinstance(found, Records):
                raise _unreadable(piece, *found)
            yield piece, found


def _records(piece: Piece) -> Iterator[Records | tuple[int | None, str]]:
    """The file's records, and the line and problem of each part that cannot be read."""
    for found in read_records(piece, Reading(unit="line")):
        if isinstance(found, Records):
            yield from with_metadata_opened(found)
        elif found.reason not in NOTHING_LOST:
            yield found.line, found.problem


def _unreadable(piece: Piece, line: int | None, problem: str) -> UserError:
    return UserError(
        f"{_place(piece, line)}: {problem}. Items must be read whole: fix this, or name only the "
        "files that hold items."
    )


def _rows(records: Records) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's line, or 0, and its fields that are not null."""
    columns = {name: values_of(column) for name, column in _own_fields(records).items()}
    for at, line in enumerate(records.lines or [0]):
        yield line, {name: some[at] for name, some in columns.items() if some[at] is not None}


def _own_fields(records: Records) -> dict[str, Column]:
    """The fields, without the mark that cutting adds."""
    columns = dict(records.columns)
    if PIECE in columns:
        columns[PIECE] = [None if is_piece_mark(v) else v for v in values_of(columns[PIECE])]
    return columns


def _place(piece: Piece, line: int | None) -> str:
    return f"{piece.path}, line {line}" if line else str(piece.path)


def _texts(items: list[str], columns: dict[str, Column], wanted: list[str]) -> Iterator[ItemText]:
    chosen = {
        field: values_of(column)
        for field, column in columns.items()
        if (field.lower() in wanted if wanted else not ABOUT_THE_ITEM.fullmatch(field))
    }
    for row, item in enumerate(items):
        for field, values in chosen.items():
            for names, text in strings_in(values[row], (field,)):
                # A name or an address, such as `arc_easy_test_1234`, is not a sentence.
                words = text if " " in text or not text.isascii() else ""
                yield ItemText(item, words, any(map(CHOICES.fullmatch, names)))


def strings_in(value: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """At any depth, each with the names of the fields that it lies in."""
    if isinstance(value, str):
        yield names, value
    elif isinstance(value, list):
        for element in value:
            yield from strings_in(element, names)
    elif isinstance(value, dict):
        for field, element in value.items():
            yield from strings_in(element, (*names, field))
