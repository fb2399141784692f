"""The settings that say how files become documents."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator

from endonym.pipeline.step import OptionalCount, Settings
from endonym.text.languages import language_code


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding, such as cp1252 or iso8859-14.") from None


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
    date_format: str | None = None
    """How to read dates that do not start with the year, such as %d/%m/%Y."""
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    """Encoding of files that are not Unicode, such as cp1252."""
    unit: Literal["file", "paragraph", "line"] = "file"
    """What one document is in a plain text file."""
    side: Literal["translation", "english"] = "translation"
    """Which side of a gettext catalogue is the text. The other side goes into the metadata."""
    max_chars: OptionalCount = None
    """Cut longer documents into passages, at paragraph, line or word breaks."""
