"""One reader for each kind of file. A reader yields records, and faults for those it cannot."""

import errno
from collections.abc import Callable, Iterator
from typing import NamedTuple

from endonym.data.formats.books import read_docx, read_epub
from endonym.data.formats.catalogue import read_catalogue
from endonym.data.formats.html import read_html
from endonym.data.formats.jsonl import read_json
from endonym.data.formats.markdown import read_markdown
from endonym.data.formats.parallel import read_aligned, read_tmx
from endonym.data.formats.parquet import read_parquet
from endonym.data.formats.pdf import read_pdf
from endonym.data.formats.plain import read_plain
from endonym.data.formats.scans import read_scan
from endonym.data.formats.sheet import read_sheet
from endonym.data.formats.warc import read_warc
from endonym.data.formats.wikipedia import read_wiki
from endonym.data.reading import Reading
from endonym.data.records import Fault, Piece, Records, Unreadable
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import HubFile

Reader = Callable[[Piece, Reading], Iterator[Records | Fault]]


class Format(NamedTuple):
    """A kind of file."""

    endings: str
    read: Reader
    effort: int
    """The time that a byte takes, next to one of JSON Lines. Above 1, it is spent in Python."""


FORMATS = [
    Format(".jsonl .ndjson .json", read_json, 1),
    Format(".parquet", read_parquet, 1),
    Format(".txt .text", read_plain, 1),
    Format(".csv .tsv", read_sheet, 2),
    Format(".md .markdown", read_markdown, 2),
    Format(".html .htm .xhtml", read_html, 4),
    Format(".warc .wet", read_warc, 4),
    Format(".xml", read_wiki, 20),
    Format(".tmx", read_tmx, 4),
    Format(".po .mo", read_catalogue, 4),
    Format(".docx", read_docx, 10),
    Format(".epub", read_epub, 10),
    Format(".pdf", read_pdf, 10),
    Format(".png .jpg .jpeg .tif .tiff .webp .bmp", read_scan, 100),
]
_ONE_DOCUMENT = (read_plain, read_markdown, read_html, read_docx, read_pdf, read_scan)
_BY_ENDING = {ending: kind for kind in FORMATS for ending in kind.endings.split()}


def format_of(piece: Piece) -> Format | None:
    """How a file is read, by its ending."""
    return Format("", read_aligned, 2) if piece.english else _BY_ENDING.get(piece.suffix)


def read_records(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """What a file holds.

    A file that cannot be read at all is one fault, and other files are unharmed. One that breaks
    off stops the step, because nobody can say how many documents are missing.
    """
    if not (kind := format_of(piece)):
        yield Fault("unknown_format", f"its ending is none of {' '.join(_BY_ENDING)}")
        return
    begun = False
    try:
        for found in kind.read(piece, reading):
            begun = True
            yield found
    except (MemoryError, UserError):
        raise
    except Exception as error:  # each parser has its own kinds for a broken file
        reason, problem = "unreadable_file", str(error).rstrip(".") or type(error).__name__
        if isinstance(error, UnicodeError):
            reason, problem = "not_unicode", "it is not Unicode; name its --encoding"
        if isinstance(piece.path, HubFile) and not isinstance(error, Unreadable):
            raise OSError(f"{piece.path} could not be streamed: {problem}") from error
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.EMFILE, errno.ENOSPC):
            raise
        one_document = kind.read in _ONE_DOCUMENT and reading.unit == "file"
        if begun or (isinstance(error, EOFError) and not one_document):
            raise UserError(
                f"{piece.path} cannot be read to its end: {problem}. Mend it, or leave it out."
            ) from None
        yield Fault(reason, problem)
