"""Read gettext catalogues (.po and .mo), the only parallel text that many small languages have."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress

from endonym.data.file_io import read_bytes
from endonym.data.formats.parallel import pair_record
from endonym.data.read_options import ReadOptions
from endonym.data.records import FileSplit, ReadError, Records
from endonym.text.languages import language_code


def read_gettext(split: FileSplit, options: ReadOptions) -> Iterator[Records | ReadError]:
    """Yield a record for each translated message, with its English original.

    The plural forms of a message go into one record, one form per line.
    """
    from babel.messages import mofile, pofile

    file = io.BytesIO(read_bytes(split).removeprefix(b"\xef\xbb\xbf"))
    if split.suffix == ".mo":
        catalogue = mofile.read_mo(file)
    else:
        catalogue = pofile.read_po(file, charset=options.encoding, abort_invalid=True)
    language = None
    with suppress(ValueError):
        language = language_code((catalogue.locale_identifier or "").partition("@")[0])

    rows: dict[int, dict[str, str | None]] = {}
    for position, message in enumerate(filter(lambda message: message.id, catalogue), 1):
        line = message.lineno or position
        english, translation = _join_forms(message.id), _join_forms(message.string)
        if message.fuzzy:
            yield ReadError("fuzzy", "its translation is marked as a guess", line, translation)
        elif not translation or translation == english:
            yield ReadError("untranslated", "it is still in English", line, english)
        else:
            rows[line] = pair_record(english, translation, language, options)
    if rows:
        yield Records.from_rows(list(rows.values()), rows)


def _join_forms(message: str | Sequence[str] | None) -> str:
    forms = [message] if isinstance(message, str) else message or []
    return "\n".join(dict.fromkeys(form for form in forms if form))
