"""Markdown files."""

from collections.abc import Iterator

from endonym.data.formats.plain import read_plain
from endonym.data.reading import Reading
from endonym.data.records import Fault, Piece, Records
from endonym.data.streams import read_text
from endonym.text.markup import front_matter


def read_markdown(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The text without its markup. The front matter gives the date, language and licence."""
    from endonym.text.cleaning import clean

    if reading.unit != "file":
        yield from read_plain(piece, reading)
        return
    fields, text = front_matter(read_text(piece, reading.encoding))
    fields.pop("id", None)  # a slug, which is unique in one folder at best
    yield Records.whole({**fields, "text": clean(text, markdown=True)})
