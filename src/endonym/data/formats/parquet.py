"""Parquet files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from endonym.data.file_io import BLOCK, MAX_EXPANSION, read_whole
from endonym.data.read_options import Reading
from endonym.data.records import COMPRESSIONS, MAX_DOCUMENT, Fault, Piece, Records, Unreadable

_BATCH = 2**13  # rows
_ROWS_A_BYTE = 16
_SMALL_FILE = 2**24  # bytes
_TOO_PACKED = (
    f"over {MAX_DOCUMENT >> 20} MiB of it unpack to over {MAX_EXPANSION} times its size; "
    "if that is meant, save it as JSON Lines"
)


@contextmanager
def _opened(piece: Piece) -> Iterator[tuple[pq.ParquetFile, IO[bytes]]]:
    # `x.parquet.gz` may be a packed file, or Parquet whose own codec is gzip: both open.
    packed = piece.path.suffix.lower() in COMPRESSIONS
    with io.BytesIO(read_whole(piece)) if packed else piece.path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - 4))
        if file.read() != b"PAR1":
            file.seek(0)
            if file.read(4) == b"PAR1":
                raise EOFError("it is cut off")
            raise Unreadable("it is not a Parquet file")
        yield pq.ParquetFile(file, buffer_size=BLOCK, pre_buffer=False), file


def cut_at_row_groups(piece: Piece, size: int) -> list[Piece]:
    """A large file as pieces of about `size` bytes, to be read side by side."""
    try:
        with _opened(piece) as (parquet, _):
            groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    except (Unreadable, EOFError, OSError, pa.ArrowException):
        return [piece]  # and reading it will say what is wrong
    pieces, start, first, rows, gathered = [], 0, 1, 0, 0
    for end, group in enumerate(groups, 1):
        rows, gathered = rows + group.num_rows, gathered + group.total_byte_size
        if gathered >= size or end == len(groups):
            pieces.append(replace(piece, start=start, end=end, first_line=first))
            start, first, gathered = end, rows + 1, 0
    return pieces


def read_parquet(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """A few megabytes of rows at a time."""
    first = piece.first_line
    for batch in _within_limits(piece):
        yield from _valid_rows(batch, first)
        first += len(batch)


def _within_limits(piece: Piece) -> Iterator[pa.RecordBatch]:
    """A tiny file's batches wait for its end, so that a bomb is refused before any row is used."""
    with _opened(piece) as (parquet, file):
        credit, waiting = MAX_EXPANSION * piece.size + MAX_DOCUMENT, []
        is_tiny = credit < 2 * MAX_DOCUMENT
        if (count := parquet.metadata.num_rows) > 2**20 + _ROWS_A_BYTE * piece.size:
            raise Unreadable(
                f"it packs {count:,} rows into {piece.size:,} bytes; "
                "if that is meant, save it as JSON Lines"
            )
        for group in range(piece.start, piece.end or parquet.num_row_groups):
            facts = parquet.metadata.row_group(group)
            values = sum(facts.column(n).num_values for n in range(facts.num_columns))
            if max(facts.total_byte_size, 4 * values) > credit:
                raise Unreadable(_TOO_PACKED)
            rows = _batch_rows(parquet, file, group, piece.size < _SMALL_FILE)
            for batch in parquet.iter_batches(rows, [group], use_threads=False):
                waiting.append(_without_dictionaries(batch))
                if (credit := credit - waiting[-1].nbytes) < 0:
                    raise Unreadable(_TOO_PACKED)
                if not is_tiny:
                    yield from waiting
                    waiting = []
        yield from waiting


def _batch_rows(parquet: pq.ParquetFile, file: IO[bytes], group: int, is_small: bool) -> int:
    """How many rows to decode at once. A stored size counts a repeated value only once."""
    facts = parquet.metadata.row_group(group)
    rows = min(_BATCH, 1 + facts.num_rows * BLOCK // max(facts.total_byte_size, 1))
    for column in map(facts.column, range(facts.num_columns)):
        if "DELTA_BYTE_ARRAY" in column.encodings:  # a value may repeat all of the one before
            rows = min(rows, 256)
        if column.physical_type != "BYTE_ARRAY" or not column.has_dictionary_page:
            continue
        per_row = max(1, column.num_values // max(facts.num_rows, 1))
        # Looking at a dictionary unpacks it twice, so in a large file only a real risk is worth it.
        if rows * per_row * column.total_uncompressed_size > (2**26 if is_small else 2**30):
            row_bytes = 1 + per_row * _longest_value(parquet, file, group, column.path_in_schema)
            if row_bytes > 2 * MAX_DOCUMENT:
                raise Unreadable(f"it holds a row of over {MAX_DOCUMENT >> 20} MiB; split it")
            rows = min(rows, 1 + 32 * BLOCK // row_bytes)
    return int(rows)


def _longest_value(parquet: pq.ParquetFile, file: IO[bytes], group: int, path: str) -> int:
    """The bytes of the longest value in a column's dictionary, which comes with its first row."""
    coded = pq.ParquetFile(
        file, metadata=parquet.metadata, read_dictionary=[path], buffer_size=BLOCK, pre_buffer=False
    )
    batch = next(coded.iter_batches(1, [group], [path], use_threads=False), None)
    arrays, longest = batch.columns if batch else [], 0
    while arrays:
        array = arrays.pop()
        if pa.types.is_dictionary(array.type):
            longest = max(longest, pc.max(pc.binary_length(array.dictionary)).as_py() or 0)
        elif pa.types.is_nested(array.type):
            arrays += array.flatten() if pa.types.is_struct(array.type) else [array.values]
    return longest


def _without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    arrays = [c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in batch.columns]
    return pa.record_batch(arrays, names=batch.schema.names)


def _valid_rows(batch: pa.RecordBatch, first: int) -> Iterator[Records | Fault]:
    """Parquet's strings should be UTF-8, but nothing checks them as they are written or read."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid as error:
        if len(batch) == 1:
            yield Fault("bad_row", f"it holds a value that is not valid ({error})", first)
        else:
            half = len(batch) // 2
            yield from _valid_rows(batch[:half], first)
            yield from _valid_rows(batch[half:], first + half)
    else:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        yield Records(columns, range(first, first + len(batch)))
