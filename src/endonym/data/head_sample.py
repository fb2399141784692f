"""Reads files only as far as a set amount of text needs."""

import math
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.documents import EXCERPT, read_documents
from endonym.data.option_checks import Usage
from endonym.data.read_options import Reading
from endonym.data.records import NOTHING_LOST, Piece, Rejection

_FILES = 16  # the amount is spread over so many, where there are as many
_REJECTIONS = 10_000  # records of a file that are tried at least, if none can be read


def openings(
    pieces: Sequence[Piece], reading: Reading, max_bytes: int | None, usage: Usage | None = None
) -> Iterator[tuple[Piece, pa.Table | Rejection | None]]:
    """Whole documents from the start of each file, and None when one has been read to its end.

    A file or record that cannot be read gives a rejection. Files beyond `max_bytes` are not opened.
    """
    left = max_bytes or math.inf
    if max_bytes:  # what the small files leave over goes to the large ones
        drawn = Random(0).sample(pieces, len(pieces))
        pieces = sorted(drawn[:_FILES], key=lambda piece: piece.size) + drawn[_FILES:]
    for number, piece in enumerate(pieces):
        if left <= 0:
            return
        room = left / max(1, min(_FILES, len(pieces)) - number)
        patience = max(room / EXCERPT, _REJECTIONS)
        for found in read_documents(piece, reading, usage):
            if isinstance(found, Rejection):
                yield piece, found
                if (patience := patience - (found.reason not in NOTHING_LOST)) <= 0:
                    break
                continue
            if not max_bytes:
                yield piece, found
                continue
            if room <= 0:
                break
            ends = np.cumsum(pc.binary_length(found["text"]))
            some = found.slice(0, np.searchsorted(ends, room) + 1)
            room, left = room - text_bytes(some), left - text_bytes(some)
            yield piece, some
            if len(some) < len(found):
                break
        else:
            yield piece, None


def text_bytes(documents: pa.Table) -> int:
    return pc.sum(pc.binary_length(documents["text"])).as_py() or 0
