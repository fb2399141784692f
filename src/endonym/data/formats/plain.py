"""Plain text: a document for each file, paragraph or line."""

from collections.abc import Iterator
from itertools import chain, groupby

from endonym.data.file_io import line_blocks, read_text
from endonym.data.read_options import Reading
from endonym.data.records import MAX_DOCUMENT, Fault, Piece, Records, Unreadable, in_batches

_LONGEST_BOOK = 16 * 2**20  # bytes


def read_plain(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The text as it stands, but for its line ends and the white space after its last word."""
    if reading.unit == "file":
        yield Records.whole({"text": read_text(piece, reading.encoding).rstrip()})
    else:
        yield from in_units(numbered_lines(piece, reading), reading.unit)


def in_units(lines: Iterator[tuple[int, bytes]], unit: str) -> Iterator[Records | Fault]:
    """A record for each of these numbered lines, or for each paragraph that they make."""
    return in_batches(_decoded(lines)) if unit == "line" else _paragraphs(_blocks(lines))


def _paragraphs(blocks: Iterator[tuple[int, bytes]]) -> Iterator[Records | Fault]:
    """The parts of one document. A file longer than any book holds separate documents instead."""
    opening, size = [], 0
    for block in blocks:
        opening.append(block)
        if (size := size + len(block[1])) > _LONGEST_BOOK:
            yield from in_batches(_decoded(chain(opening, blocks)))
            return
    texts = {}
    for found in _decoded(iter(opening)):
        if isinstance(found, Fault):
            yield found
        else:
            texts[found[0]] = found[1]["text"]
    if texts:
        yield Records({"text": list(texts.values())}, list(texts), one_document=True)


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


def _blocks(lines: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    """Runs of lines between blank ones."""
    for filled, run in groupby(lines, key=lambda line: bool(line[1].strip())):
        if filled:
            first, text = next(run)
            paragraph = bytearray(text)
            for _, text in run:
                paragraph += b"\n" + text
                if len(paragraph) > MAX_DOCUMENT:
                    raise Unreadable(f"line {first} starts an endless paragraph; use --unit line")
            yield first, bytes(paragraph)
