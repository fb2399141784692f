"""A file's bytes, whatever its compression and encoding, within limits."""

import codecs
import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from xopen import xopen

from endonym.data.records import COMPRESSIONS, MAX_DOCUMENT, Piece, Unreadable
from endonym.pipeline.errors import UserError

BLOCK = 2**20
MAX_EXPANSION = 500
_ALLOWANCE = MAX_DOCUMENT + 2 * BLOCK


@contextmanager
def unpacked(piece: Piece) -> Iterator[io.BufferedReader]:
    """The file's bytes before compression. A trial of its start refuses a bomb before parsing."""
    with piece.path.open("rb") as stored:
        if piece.path.suffix.lower() not in COMPRESSIONS:
            yield (
                stored
                if isinstance(stored, io.BufferedReader)
                else io.BufferedReader(_Unpacking(stored, stored), 2**16)
            )
            return
        with piece.path.open("rb") as start, xopen(start, "rb", threads=0) as file:
            trial = _Unpacking(file, start)
            with suppress(EOFError):
                while start.tell() < _ALLOWANCE // MAX_EXPANSION + BLOCK // 4 and trial.read(BLOCK):
                    pass
        with xopen(stored, "rb", threads=0) as file:
            yield io.BufferedReader(_Unpacking(file, stored), 2**16)


class _Unpacking(io.RawIOBase):
    """Each stored byte pays for `MAX_EXPANSION` unpacked ones, and credit cannot be saved up."""

    def __init__(self, file: Any, stored: Any) -> None:
        self._file, self._stored = file, stored
        self._paid, self._credit = 0, _ALLOWANCE

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        earned = MAX_EXPANSION * (self._stored.tell() - self._paid)
        self._paid, self._credit = (
            self._stored.tell(),
            min(self._credit + earned, _ALLOWANCE) - size,
        )
        if self._credit < 0:
            raise Unreadable(
                f"over {MAX_DOCUMENT >> 20} MiB of it unpack to over {MAX_EXPANSION} times its "
                "size; if that is meant, unpack it first"
            )
        return int(size)


def read_whole(piece: Piece) -> bytes:
    """All of a file that makes no sense in parts."""
    with unpacked(piece) as file:
        return _within_limit(file.read(MAX_DOCUMENT + 1))


def read_text(piece: Piece, encoding: str | None) -> str:
    """All of a text file, with plain line ends."""
    data = read_whole(piece)
    return io.TextIOWrapper(io.BytesIO(data), encoding_of(data, encoding)).read()


def required_text(piece: Piece, encoding: str | None = None) -> str:
    """A text file that a step cannot do without, and so cannot reject as it would a document."""
    try:
        return read_text(piece, encoding)
    except UnicodeError:
        raise UserError(f"{piece.path} is not Unicode. Save it as UTF-8.") from None
    except (Unreadable, EOFError) as error:
        raise UserError(f"{piece.path} cannot be read: {error}.") from None


def encoding_of(data: bytes, named: str | None) -> str:
    """An encoding that was named is for files that are not Unicode. It would ruin the rest."""
    unicode = json.detect_encoding(data)
    if named and unicode == "utf-8":
        try:
            data.decode()
        except UnicodeDecodeError:
            return named
    return unicode


def line_blocks(piece: Piece, encoding: str | None) -> Iterator[tuple[range, bytes]]:
    """Blocks of whole lines, each after its lines' numbers, in UTF-8 that is not yet checked."""
    line, size = piece.first_line, 0
    with unpacked(piece) as file:
        unicode = json.detect_encoding(file.peek(4)[:4])
        if piece.start:
            file.seek(piece.start)
        stream = file
        if not unicode.startswith("utf-8"):
            recoded = pa.transcoding_input_stream(pa.PythonFile(file, "r"), unicode, "utf-8")
            stream = io.BufferedReader(recoded)
        left = sys.maxsize if piece.end is None else piece.end - piece.start
        while size < left and (block := stream.read(min(BLOCK, left - size))):
            if not block.endswith(b"\n"):
                block += _within_limit(stream.readline(MAX_DOCUMENT + 1))
            size += len(block)
            if encoding and encoding_of(block, encoding) == encoding:
                block = b"".join(_as_utf8(part, encoding) for part in block.splitlines(True))
            if b"\n" not in block:
                block = block.replace(b"\r", b"\n")  # as old Macs end lines
            lines = range(line, line := line + _count_lines(block) + (not block.endswith(b"\n")))
            yield lines, b"\n" if block.isspace() else block.removeprefix(codecs.BOM_UTF8)


def _as_utf8(line: bytes, named: str) -> bytes:
    """A line that fits neither encoding stays as it is, for its reader to reject."""
    try:
        return line.decode("utf-8" if encoding_of(line, named) != named else named).encode()
    except UnicodeDecodeError:
        return line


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
                yield replace(piece, start=start, end=file.tell(), first_line=first)
                start, first, lines = file.tell(), first + lines + 1, 0
        if file.tell() > start:
            yield replace(piece, start=start, end=file.tell(), first_line=first)


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_DOCUMENT:
        raise Unreadable(
            f"it holds a document of over {MAX_DOCUMENT >> 20} MiB; split it, "
            "or read plain text with --unit paragraph"
        )
    return data
