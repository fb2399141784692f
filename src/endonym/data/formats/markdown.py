"""Markdown files."""

from collections.abc import Iterator

from endonym.data.file_io import read_text
from endonym.data.formats.plain import in_units
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records
from endonym.text.markup import front_matter


def read_markdown(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The text without its markup. The front matter gives the date, language and licence."""
    from endonym.text.cleaning import clean

    fields, text = front_matter(read_text(piece, reading.encoding))
    fields.pop("id", None)  # a slug, which is unique in one folder at best
    text = clean(text, markdown=True)
    if reading.unit == "file":
        yield Records.whole({**fields, "text": text})
        return
    for found in in_units(enumerate(text.encode().splitlines(), 1), reading.unit):
        if isinstance(found, Records):
            shared = {name: [value] * len(found.lines or ()) for name, value in fields.items()}
            found = found._replace(columns={**shared, **found.columns})
        yield found
