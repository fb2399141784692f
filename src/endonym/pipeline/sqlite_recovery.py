"""Read the rows that are still whole in a damaged SQLite file.

SQLite refuses a file that is cut off, and reaches rows only through pages that may be lost. Python
has no binding for its recovery extension, so this reads each leaf page by itself, following
https://www.sqlite.org/fileformat2.html.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

Row = tuple[int, list[bytes]]
"""A row's id, which is larger for a later row, and the bytes of each column."""

_TABLE_LEAF = 13
_LOG_HEADER, _FRAME_HEADER = 32, 24
_FIXED_SIZES = 0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0  # by serial type


def whole_rows(path: Path, log: bytes, page_size: int) -> Iterator[Row]:
    """The rows of all tables, in no order. `log` is the content of the write-ahead log."""
    frames = range(_LOG_HEADER, len(log), _FRAME_HEADER + page_size)
    logged = {
        int.from_bytes(log[at : at + 4]): log[at + _FRAME_HEADER : at + _FRAME_HEADER + page_size]
        for at in frames
        if log[at + 8 : at + 16] == log[16:24]  # A frame with another salt is out of date.
    }
    with path.open("rb") as file:

        def page(number: int) -> bytes:
            file.seek(max(0, number - 1) * page_size)
            return logged.get(number) or file.read(page_size)

        numbers = {*range(1, path.stat().st_size // page_size + 2), *logged}
        for leaf in map(page, sorted(numbers)):
            if leaf[:1] != bytes([_TABLE_LEAF]):
                continue
            for cell in range(min(int.from_bytes(leaf[3:5]), page_size // 2)):
                start = int.from_bytes(leaf[8 + 2 * cell : 10 + 2 * cell])
                with suppress(IndexError):
                    yield _row(leaf, start, page, page_size)


def _row(leaf: bytes, at: int, page: Callable[[int], bytes], page_size: int) -> Row:
    """Raises IndexError if any of it is missing."""
    size, at = _varint(leaf, at)
    row_id, at = _varint(leaf, at)
    most, least = page_size - 35, (page_size - 12) * 32 // 255 - 23
    local = size if size <= most else least + (size - least) % (page_size - 4)
    local = local if local <= most else least
    record, link = bytearray(leaf[at : at + local]), leaf[at + local : at + local + 4]
    seen = {bytes(4)}
    while len(record) < size and link not in seen:
        seen.add(link)
        overflow = page(int.from_bytes(link))
        record, link = record + overflow[4:], overflow[:4]
    if len(record) < size:
        raise IndexError("the row is cut off")
    return row_id, _columns(bytes(record))


def _columns(record: bytes) -> list[bytes]:
    end_of_header, at = _varint(record, 0)
    columns, start = [], end_of_header
    while at < end_of_header:
        kind, at = _varint(record, at)
        size = _FIXED_SIZES[kind] if kind < len(_FIXED_SIZES) else (kind - 12) // 2
        columns.append(record[start : start + size])
        start += size
    return columns


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A variable-length integer, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise IndexError("no size or id is this large")
