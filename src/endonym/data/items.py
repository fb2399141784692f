"""The texts of a benchmark, whatever its fields are called."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from endonym.data.corpus import files_of
from endonym.data.documents import with_metadata_opened
from endonym.data.formats import read_records
from endonym.data.reading import Reading
from endonym.data.records import NOTHING_LOST, Column, Records, values_of
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.sources import Source

_ABOUT_THE_ITEM = re.compile(r"(.*_)?(id|url|link|licen[cs]e|date)", re.IGNORECASE)
_CHOICES = re.compile(
    r"choices?|options?|endings?|(choice|option|ending|mc_answer)_?(\d|[a-e])", re.IGNORECASE
)


class ItemText(NamedTuple):
    """One string of a benchmark item."""

    item: str
    """Its file and line."""
    text: str
    is_choice: bool
    """A short choice, such as 'none of the above is true', says nothing about its question."""


def read_items(source: Source, fields: Sequence[str]) -> Iterator[ItemText]:
    """Every string of every item, at any depth. A line of a text file is an item."""
    wanted = [field.lower() for field in fields] or (["text"] if source.manifest else [])
    seen: set[str] = set()
    for piece in files_of(source):
        name, path = piece.name, piece.path
        for found in read_records(piece, Reading(unit="line")):
            if isinstance(found, Records):
                columns = with_metadata_opened(found.columns)
                seen.update(field.lower() for field in columns)
                places = [f"{name}:{line}" for line in found.lines] if found.lines else [name]
                items = values_of(columns["id"]) if source.manifest else places
                yield from _texts(items, columns, wanted)
            elif found.reason not in NOTHING_LOST:
                place = f"{path}, line {found.line}" if found.line else path
                raise UserError(
                    f"{place}: {found.problem}. A benchmark must be read whole, or its missing "
                    "items would leak: mend this, or name only the files that hold items."
                )
    for field in set(wanted) - seen:
        raise UserError(f"{source.name} has no field '{field}'. {suggest(field, sorted(seen))}")


def _texts(items: list[str], columns: dict[str, Column], wanted: list[str]) -> Iterator[ItemText]:
    chosen = {
        field: values_of(column)
        for field, column in columns.items()
        if (field.lower() in wanted if wanted else not _ABOUT_THE_ITEM.fullmatch(field))
    }
    for row, item in enumerate(items):
        for field, values in chosen.items():
            for text, is_choice in _strings(values[row], bool(_CHOICES.fullmatch(field))):
                yield ItemText(item, text, is_choice)


def _strings(value: Any, is_choice: bool) -> Iterator[tuple[str, bool]]:
    if isinstance(value, str):
        # A name or an address, such as `arc_easy_test_1234`, is not a sentence.
        yield value if " " in value or not value.isascii() else "", is_choice
    elif isinstance(value, list):
        for element in value:
            yield from _strings(element, is_choice)
    elif isinstance(value, dict):
        for field, element in value.items():
            yield from _strings(element, is_choice or bool(_CHOICES.fullmatch(field)))
