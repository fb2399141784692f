"""A file's bytes, whatever its compression and encoding, within limits."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from xopen import xopen

from endonym.data.records import MAX_DOCUMENT, Piece, Unreadable

BLOCK = 2**20
MAX_EXPANSION = 500
"""Past `MAX_DOCUMENT`, a file may unpack to this many times its size."""


def unpacked(piece: Piece) -> Any:
    """The file, opened to read its bytes before compression."""
    return xopen(piece.path, "rb", threads=0)


def read_whole(piece: Piece) -> bytes:
    """All of a file that makes no sense in parts."""
    with unpacked(piece) as file:
        return _within_limit(file.read(MAX_DOCUMENT + 1))


def read_text(piece: Piece, encoding: str | None) -> str:
    """All of a text file, with plain line ends."""
    data = read_whole(piece)
    return io.TextIOWrapper(io.BytesIO(data), encoding or json.detect_encoding(data)).read()


def line_blocks(piece: Piece, encoding: str | None) -> Iterator[tuple[range, bytes]]:
    """Blocks of whole lines, each after its lines' numbers, in UTF-8 that is not yet checked."""
    limit = max(MAX_DOCUMENT, MAX_EXPANSION * piece.path.stat().st_size)
    line, size = piece.first_line, 0
    with unpacked(piece) as file:
        encoding = encoding or json.detect_encoding(file.peek(4)[:4])
        if piece.start:
            file.seek(piece.start)
        stream = file
        if not encoding.startswith("utf-8"):
            recoded = pa.transcoding_input_stream(pa.PythonFile(file, "r"), encoding, "utf-8")
            stream = io.BufferedReader(recoded)
        left = limit if piece.end is None else piece.end - piece.start
        while size < left and (block := stream.read(min(BLOCK, left - size))):
            if not block.endswith(b"\n"):
                block += _within_limit(stream.readline(MAX_DOCUMENT + 1))
            if (size := size + len(block)) >= limit:
                raise Unreadable(
                    f"it unpacks to over {MAX_EXPANSION} times its size; "
                    "if that is meant, unpack it first"
                )
            if b"\n" not in block:
                block = block.replace(b"\r", b"\n")  # as old Macs end lines
            lines = range(line, line := line + _count_lines(block) + (not block.endswith(b"\n")))
            yield lines, block.removeprefix(codecs.BOM_UTF8)


def _count_lines(block: bytes) -> int:
    """How many line ends `block` holds. NumPy counts them several times faster than `bytes`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def cut_at_lines(piece: Piece, size: int) -> Iterator[Piece]:
    """A large, uncompressed UTF-8 file as pieces of about `size` bytes, to be read side by side."""
    with piece.path.open("rb") as file:
        start, first, lines = 0, 1, 0
        while block := file.read(BLOCK // 4):
            lines += _count_lines(block)
            if file.tell() - start >= size:
                while (rest := file.readline(BLOCK)) and not rest.endswith(b"\n"):
                    pass
                yield Piece(piece.path, piece.name, start, file.tell(), first)
                start, first, lines = file.tell(), first + lines + 1, 0
        if file.tell() > start:
            yield Piece(piece.path, piece.name, start, file.tell(), first)


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_DOCUMENT:
        raise Unreadable(
            f"it holds a document of over {MAX_DOCUMENT >> 20} MiB; split it, "
            "or read plain text with --unit paragraph"
        )
    return data
