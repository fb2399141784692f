"""Parquet files."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.reading import Reading
from endonym.data.records import COMPRESSIONS, Piece, Records, Unreadable
from endonym.data.streams import BLOCK, read_whole


def read_parquet(piece: Piece, reading: Reading) -> Iterator[Records]:
    """A few megabytes of rows at a time."""
    # `x.parquet.gz` may be a packed file, or Parquet whose own codec is gzip: both open.
    packed = piece.path.suffix.lower() in COMPRESSIONS
    with pa.BufferReader(read_whole(piece)) if packed else pa.OSFile(str(piece.path)) as file:
        if file.read(4) != b"PAR1":
            raise Unreadable("it is not a Parquet file")
        if file.read_at(4, file.size() - 4) != b"PAR1":
            raise EOFError("it is cut off")
        parquet = pq.ParquetFile(file, buffer_size=BLOCK, pre_buffer=False)
        first = 1
        for group in range(parquet.num_row_groups):
            facts = parquet.metadata.row_group(group)
            rows = min(2**13, 1 + facts.num_rows * BLOCK // max(facts.total_byte_size, 1))
            for batch in parquet.iter_batches(rows, [group], use_threads=False):
                columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                yield Records(columns, range(first, first + len(batch)))
                first += len(batch)
