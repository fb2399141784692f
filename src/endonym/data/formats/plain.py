"""Plain text: a document for each file, paragraph or line."""

from collections.abc import Iterator
from itertools import groupby

from endonym.data.reading import Reading
from endonym.data.records import MAX_DOCUMENT, Fault, Piece, Records, Unreadable, in_batches
from endonym.data.streams import line_blocks, read_text


def read_plain(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The text as it stands, but for its line ends and the white space after its last word."""
    if reading.unit == "file":
        yield Records.whole({"text": read_text(piece, reading.encoding).rstrip()})
    else:
        parts = numbered_lines if reading.unit == "line" else _blocks
        yield from in_batches(_decoded(parts(piece, reading)))


def _decoded(parts: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, dict[str, str]] | Fault]:
    for line, data in parts:
        try:
            if text := data.decode().rstrip():
                yield line, {"text": text}
        except UnicodeDecodeError:
            excerpt = data[:400].decode(errors="replace")
            yield Fault.not_utf8(line, excerpt)


def numbered_lines(piece: Piece, reading: Reading) -> Iterator[tuple[int, bytes]]:
    """Each line without its end."""
    for lines, block in line_blocks(piece, reading.encoding):
        yield from enumerate(block.splitlines(), lines.start)


def _blocks(piece: Piece, reading: Reading) -> Iterator[tuple[int, bytes]]:
    """Runs of lines between blank ones."""
    for filled, run in groupby(
        numbered_lines(piece, reading), key=lambda line: bool(line[1].strip())
    ):
        if filled:
            first, text = next(run)
            paragraph = bytearray(text)
            for _, text in run:
                paragraph += b"\n" + text
                if len(paragraph) > MAX_DOCUMENT:
                    raise Unreadable(f"line {first} starts an endless paragraph; use --unit line")
            yield first, bytes(paragraph)
