"""The settings that say how files become documents."""

import codecs
import re
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from endonym.pipeline.step import OptionalCount, Settings, Words
from endonym.text.languages import language_code


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding, such as cp1252 or iso8859-14.") from None


def _column(pair: str) -> str:
    if not re.fullmatch(r"(id|language|source|license|url|date)=[^=]+", pair):
        raise ValueError(
            f"'{pair}' is not id, language, source, license, url or date, then =FIELD."
        )
    return pair


def _columns(pairs: tuple[str, ...]) -> tuple[str, ...]:
    names = [_column(pair).partition("=")[0] for pair in dict.fromkeys(pairs)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"'{twice[0]}' is given two fields. Name one.")
    return pairs


def _date_format(layout: str) -> str:
    try:
        datetime.strptime(datetime(2024, 3, 9, tzinfo=UTC).strftime(layout), layout)
    except (ValueError, re.error):
        raise ValueError(f"'{layout}' is not a date format, such as %d/%m/%Y.") from None
    return layout


Language = Annotated[str, AfterValidator(language_code)]


class Reading(Settings):
    """Any step reads raw files with these defaults; `ingest` can change them."""

    language: Language | None = None
    """ISO 639 code for documents that name no language."""
    source: str | None = None
    """Source for documents that name none. The default is the name of the file, or of its folder
    where a file is one document."""
    license: str | None = None
    """Licence for documents that name none, such as CC-BY-4.0."""
    text_column: str | None = None
    """The field that holds the text. The default is text, content, body or sentence, in any
    case."""
    columns: Annotated[Words, AfterValidator(_columns)] = ()
    """Where other columns come from, such as date=cyhoeddwyd url=dolen."""
    date_format: Annotated[str, AfterValidator(_date_format)] | None = None
    """How to read dates that do not start with the year, such as %d/%m/%Y."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Encoding of files that are not Unicode, such as cp1252."""
    unit: Literal["file", "paragraph", "line"] = "file"
    """What one document is in a plain text file."""
    side: Literal["translation", "english"] = "translation"
    """Which side of parallel text is the text. The other side goes into the metadata."""
    ocr: Literal["auto", "always", "never"] = "auto"
    """Which PDF pages Tesseract reads: auto is those that are pictures. Use always for PDFs
    whose text comes out garbled."""
    ocr_language: str | None = None
    """Tesseract's languages, such as cym+eng. The default is the language."""
    max_chars: OptionalCount = None
    """Cut longer documents into passages, at paragraph, line or word breaks."""
