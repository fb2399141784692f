"""Parquet files."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.reading import Reading
from endonym.data.records import COMPRESSIONS, Piece, Records, Unreadable
from endonym.data.streams import BLOCK, read_whole


@contextmanager
def _opened(piece: Piece) -> Iterator[pq.ParquetFile]:
    # `x.parquet.gz` may be a packed file, or Parquet whose own codec is gzip: both open.
    packed = piece.path.suffix.lower() in COMPRESSIONS
    with io.BytesIO(read_whole(piece)) if packed else piece.path.open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - 4))
        if file.read() != b"PAR1":
            file.seek(0)
            if file.read(4) == b"PAR1":
                raise EOFError("it is cut off")
            raise Unreadable("it is not a Parquet file")
        yield pq.ParquetFile(file, buffer_size=BLOCK, pre_buffer=False)


def cut_at_row_groups(piece: Piece, size: int) -> list[Piece]:
    """A large file as pieces of about `size` bytes, to be read side by side."""
    try:
        with _opened(piece) as parquet:
            groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    except (Unreadable, EOFError, pa.ArrowException):
        return [piece]  # and reading it will say what is wrong
    pieces, start, first, rows, gathered = [], 0, 1, 0, 0
    for end, group in enumerate(groups, 1):
        rows, gathered = rows + group.num_rows, gathered + group.total_byte_size
        if gathered >= size or end == len(groups):
            pieces.append(replace(piece, start=start, end=end, first_line=first))
            start, first, gathered = end, rows + 1, 0
    return pieces


def read_parquet(piece: Piece, reading: Reading) -> Iterator[Records]:
    """A few megabytes of rows at a time."""
    with _opened(piece) as parquet:
        first = piece.first_line
        for group in range(piece.start, piece.end or parquet.num_row_groups):
            facts = parquet.metadata.row_group(group)
            rows = min(2**13, 1 + facts.num_rows * BLOCK // max(facts.total_byte_size, 1))
            for batch in parquet.iter_batches(rows, [group], use_threads=False):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield Records(columns, range(first, first + len(batch)))
                first += len(batch)
