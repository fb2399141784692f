"""Recover the intact rows of a corrupt SQLite file.

SQLite refuses a truncated file, and finds rows only through interior pages that may be lost. Python
has no binding for SQLite's recovery extension, so this module parses each leaf page by itself. The
format is described at https://www.sqlite.org/fileformat2.html.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

Row = tuple[int, list[bytes]]
"""A row's id, which is larger for a later row, and the bytes of each column."""

_TABLE_LEAF_PAGE = 13
_WAL_HEADER_SIZE, _FRAME_HEADER_SIZE = 32, 24
_SERIAL_TYPE_SIZES = 0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0  # Higher types are text and blobs.


def intact_rows(path: Path, wal: bytes, page_size: int) -> Iterator[Row]:
    """Yield the intact rows of all tables, in no order. `wal` is the write-ahead log's content."""
    wal_pages = _wal_pages(wal, page_size)
    with path.open("rb") as file:

        def read_page(number: int) -> bytes:
            file.seek(max(0, number - 1) * page_size)
            return wal_pages.get(number) or file.read(page_size)

        page_numbers = {*range(1, path.stat().st_size // page_size + 2), *wal_pages}
        for page in map(read_page, sorted(page_numbers)):
            if page[:1] != bytes([_TABLE_LEAF_PAGE]):
                continue
            for cell in range(min(int.from_bytes(page[3:5]), page_size // 2)):
                offset = int.from_bytes(page[8 + 2 * cell : 10 + 2 * cell])
                with suppress(IndexError):
                    yield _read_row(page, offset, read_page, page_size)


def _wal_pages(wal: bytes, page_size: int) -> dict[int, bytes]:
    """Return the latest version of each page in the write-ahead log, by page number."""
    pages = {}
    for offset in range(_WAL_HEADER_SIZE, len(wal), _FRAME_HEADER_SIZE + page_size):
        if wal[offset + 8 : offset + 16] == wal[16:24]:  # A frame with another salt is out of date.
            start = offset + _FRAME_HEADER_SIZE
            pages[int.from_bytes(wal[offset : offset + 4])] = wal[start : start + page_size]
    return pages


def _read_row(leaf: bytes, offset: int, read_page: Callable[[int], bytes], page_size: int) -> Row:
    """Parse one cell and its overflow pages. Raise IndexError if any part of it is missing."""
    size, offset = _read_varint(leaf, offset)
    row_id, offset = _read_varint(leaf, offset)
    # The file format's rule for how many bytes of a record are in the leaf page itself.
    max_local, min_local = page_size - 35, (page_size - 12) * 32 // 255 - 23
    local_size = size if size <= max_local else min_local + (size - min_local) % (page_size - 4)
    if local_size > max_local:
        local_size = min_local
    end = offset + local_size
    record, next_page = bytearray(leaf[offset:end]), leaf[end : end + 4]
    visited = {bytes(4)}  # Page 0 ends the chain.
    while len(record) < size and next_page not in visited:
        visited.add(next_page)
        overflow = read_page(int.from_bytes(next_page))
        record, next_page = record + overflow[4:], overflow[:4]
    if len(record) < size:
        raise IndexError("the row is truncated")
    return row_id, _split_columns(bytes(record))


def _split_columns(record: bytes) -> list[bytes]:
    header_size, offset = _read_varint(record, 0)
    columns, start = [], header_size
    while offset < header_size:
        serial_type, offset = _read_varint(record, offset)
        if serial_type < len(_SERIAL_TYPE_SIZES):
            size = _SERIAL_TYPE_SIZES[serial_type]
        else:
            size = (serial_type - 12) // 2
        columns.append(record[start : start + size])
        start += size
    return columns


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    """Return the variable-length integer at `offset`, and the offset after it."""
    value = 0
    for end in range(offset, offset + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise IndexError("the integer is too large to be a size or a row id")
