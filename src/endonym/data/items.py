"""The texts of a benchmark, whatever its fields are called."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from endonym.data.corpus import shard_files
from endonym.data.formats import read_records
from endonym.data.reading import Reading
from endonym.data.records import NOTHING_LOST, Piece, Records, values_of
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source

_ABOUT_THE_ITEM = re.compile(r"(.*_)?(id|url|link|source|licen[cs]e|date|metadata)", re.IGNORECASE)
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
    files = shard_files(source) if source.manifest else source.files
    wanted = ["text"] if source.manifest else [field.lower() for field in fields]
    for name, path in files.items():
        for found in read_records(Piece(path, name), Reading(unit="line")):
            if isinstance(found, Records):
                yield from _texts(found, name, wanted, named_by_id=source.manifest is not None)
            elif found.reason not in NOTHING_LOST:
                place = f"{path}, line {found.line}" if found.line else path
                raise UserError(
                    f"{place}: {found.problem}. A benchmark must be read whole, or its missing "
                    "items would leak: mend this, or name only the files that hold items."
                )


def _texts(records: Records, file: str, wanted: list[str], named_by_id: bool) -> Iterator[ItemText]:
    items = [f"{file}:{line}" for line in records.lines] if records.lines else [file]
    items = values_of(records.columns["id"]) if named_by_id else items
    columns = {
        field: values_of(column)
        for field, column in records.columns.items()
        if (field.lower() in wanted if wanted else not _ABOUT_THE_ITEM.fullmatch(field))
    }
    for row, item in enumerate(items):
        for field, values in columns.items():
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
