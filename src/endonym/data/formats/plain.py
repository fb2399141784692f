"""Plain text: a document for each file, paragraph or line."""

from collections.abc import Iterator
from itertools import groupby

from endonym.data.reading import Reading
from endonym.data.records import MAX_DOCUMENT, Fault, Piece, Records, Unreadable
from endonym.data.streams import BLOCK, line_blocks, read_text


def read_plain(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The text as it stands, but for its line ends."""
    if reading.unit == "file":
        yield Records({"text": [read_text(piece, reading.encoding)]}, None)
        return
    texts, lines, size = [], [], 0
    for line, data in _lines(piece, reading) if reading.unit == "line" else _blocks(piece, reading):
        try:
            if data.strip():
                texts.append(data.decode())
                lines.append(line)
        except UnicodeDecodeError:
            excerpt = data[:400].decode(errors="replace")
            yield Fault("not_unicode", "it is not utf-8; name its --encoding", line, excerpt)
        if (size := size + len(data)) > BLOCK and texts:
            yield Records({"text": texts}, lines)
            texts, lines, size = [], [], 0
    if texts:
        yield Records({"text": texts}, lines)


def _lines(piece: Piece, reading: Reading) -> Iterator[tuple[int, bytes]]:
    for lines, block in line_blocks(piece, reading.encoding):
        yield from enumerate(block.splitlines(), lines.start)


def _blocks(piece: Piece, reading: Reading) -> Iterator[tuple[int, bytes]]:
    """Runs of lines between blank ones."""
    for filled, run in groupby(_lines(piece, reading), key=lambda line: bool(line[1].strip())):
        if filled:
            first, text = next(run)
            paragraph = bytearray(text)
            for _, text in run:
                paragraph += b"\n" + text
                if len(paragraph) > MAX_DOCUMENT:
                    raise Unreadable(f"line {first} starts an endless paragraph; use --unit line")
            yield first, bytes(paragraph)
