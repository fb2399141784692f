"""gettext catalogues, which for many small languages are the only parallel text."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress

from endonym.data.file_io import read_whole
from endonym.data.formats.parallel import pair
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records
from endonym.text.languages import language_code


def read_catalogue(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """A record for each translated message, with both sides. Plural forms share one, by line."""
    from babel.messages import mofile, pofile

    file = io.BytesIO(read_whole(piece).removeprefix(b"\xef\xbb\xbf"))
    if piece.suffix == ".mo":
        catalogue = mofile.read_mo(file)
    else:
        catalogue = pofile.read_po(file, charset=reading.encoding, abort_invalid=True)
    language = None
    with suppress(ValueError):
        language = language_code((catalogue.locale_identifier or "").partition("@")[0])

    rows: dict[int, dict[str, str | None]] = {}
    for position, message in enumerate(filter(lambda message: message.id, catalogue), 1):
        line = message.lineno or position
        english, translation = _forms(message.id), _forms(message.string)
        if message.fuzzy:
            yield Fault("fuzzy", "its translation is marked as a guess", line, translation)
        elif not translation or translation == english:
            yield Fault("untranslated", "it is still in English", line, english)
        else:
            rows[line] = pair(english, translation, language, reading)
    if rows:
        yield Records.of(list(rows.values()), rows)


def _forms(message: str | Sequence[str] | None) -> str:
    forms = [message] if isinstance(message, str) else message or []
    return "\n".join(dict.fromkeys(form for form in forms if form))
