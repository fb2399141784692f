"""One reader for each kind of file. A reader yields records, and faults for those it cannot."""

import errno
from collections.abc import Callable, Iterator
from typing import NamedTuple

from endonym.data.formats.csv import read_sheet
from endonym.data.formats.docx_epub import read_docx, read_epub
from endonym.data.formats.gettext import read_catalogue
from endonym.data.formats.html import read_html
from endonym.data.formats.jsonl import read_json
from endonym.data.formats.markdown import read_markdown
from endonym.data.formats.ocr import read_scan
from endonym.data.formats.parallel import read_aligned, read_tmx
from endonym.data.formats.parquet import read_parquet
from endonym.data.formats.pdf import read_pdf
from endonym.data.formats.plain import read_plain
from endonym.data.formats.warc import read_warc
from endonym.data.formats.wikipedia import read_wiki
from endonym.data.read_options import Reading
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
    options: str = ""
    """The reading options that it takes, besides those that every format takes."""


FORMATS = [
    Format(".jsonl .ndjson .json", read_json, 1, "text_column encoding"),
    Format(".parquet", read_parquet, 1, "text_column"),
    Format(".txt .text", read_plain, 1, "unit encoding"),
    Format(".csv .tsv", read_sheet, 2, "text_column encoding"),
    Format(".md .markdown", read_markdown, 2, "unit encoding"),
    Format(".html .htm .xhtml", read_html, 4, "encoding"),
    Format(".warc .wet", read_warc, 4, "encoding"),
    Format(".xml", read_wiki, 20),
    Format(".tmx", read_tmx, 4, "side"),
    Format(".po .mo", read_catalogue, 4, "side encoding"),
    Format(".docx", read_docx, 10),
    Format(".epub", read_epub, 10, "encoding"),
    Format(".pdf", read_pdf, 10, "ocr ocr_language"),
    Format(".png .jpg .jpeg .tif .tiff .webp .bmp", read_scan, 100, "ocr_language"),
]
_ALIGNED = Format("", read_aligned, 2, "side encoding")
_ONE_DOCUMENT = (read_plain, read_markdown, read_html, read_docx, read_pdf, read_scan)
_LOCK_FILE = 512  # bytes
_BY_ENDING = {ending: kind for kind in FORMATS for ending in kind.endings.split()}


def format_of(piece: Piece) -> Format | None:
    """How a file is read, by its ending."""
    return _ALIGNED if piece.english else _BY_ENDING.get(piece.suffix)


def _is_system_file(piece: Piece) -> bool:
    """Office keeps a tiny `~$name.docx` beside each open file, with the name of its user."""
    name = piece.plain_name.name.lower()
    return name in ("thumbs.db", "desktop.ini", "icon\r") or (
        name.startswith("~$") and piece.size <= _LOCK_FILE
    )


def read_records(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """What a file holds.

    A file that cannot be read at all is one fault, and other files are unharmed. One that breaks
    off stops the step, because nobody can say how many documents are missing.
    """
    if _is_system_file(piece):
        yield Fault("system_file", "it is a lock file of Office, or a file of Windows or macOS")
        return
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
        if isinstance(error, RecursionError):
            problem = "it is nested too deeply"
        if isinstance(piece.path, HubFile) and not isinstance(error, Unreadable):
            raise OSError(f"{piece.path} could not be streamed: {problem}") from error
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.EMFILE, errno.ENOSPC):
            raise
        one_document = kind.read in _ONE_DOCUMENT and (
            reading.unit == "file" or kind.read is not read_plain
        )
        if begun or (isinstance(error, EOFError) and not one_document):
            raise UserError(
                f"{piece.path} cannot be read to its end: {problem}. Mend it, or leave it out."
            ) from None
        yield Fault(reason, problem)
