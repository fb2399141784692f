"""One reader for each kind of file. A reader yields records, and faults for those it cannot."""

import errno
from collections.abc import Callable, Iterator

from endonym.data.formats.catalogue import read_catalogue
from endonym.data.formats.jsonl import read_json
from endonym.data.formats.parquet import read_parquet
from endonym.data.formats.plain import read_plain
from endonym.data.reading import Reading
from endonym.data.records import Fault, Piece, Records
from endonym.pipeline.errors import UserError

Reader = Callable[[Piece, Reading], Iterator[Records | Fault]]

READERS: dict[str, Reader] = {
    ".txt": read_plain,
    ".text": read_plain,
    ".md": read_plain,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".parquet": read_parquet,
    ".po": read_catalogue,
    ".mo": read_catalogue,
}


def read_records(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """What a file holds.

    A file that cannot be read at all is one fault, and other files are unharmed. One that breaks
    off stops the step, because nobody can say how many documents are missing.
    """
    if not (reader := READERS.get(piece.suffix)):
        yield Fault("unknown_format", f"its ending is none of {' '.join(READERS)}")
        return
    begun = False
    try:
        for found in reader(piece, reading):
            begun = True
            yield found
    except UnicodeError as error:
        problem = f"it is not {getattr(error, 'encoding', 'Unicode')}; name its --encoding"
        if begun:
            raise UserError(f"{piece.path}: {problem} to ingest.") from None
        yield Fault("not_unicode", problem)
    except MemoryError:
        raise
    except Exception as error:  # each parser has its own kinds for a broken file
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.EMFILE, errno.ENOSPC):
            raise
        if begun or isinstance(error, EOFError):
            raise UserError(
                f"{piece.path} cannot be read to its end: {str(error).rstrip('.')}. "
                "Fetch it again, or leave it out."
            ) from None
        yield Fault("unreadable_file", str(error) or type(error).__name__)
