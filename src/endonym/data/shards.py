"""A corpus is a list of shards, each small enough for one worker to hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.documents import SCHEMA

SHARD_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Shard:
    """Documents in a Parquet file of an artifact, or in an Arrow file staged from raw input."""

    path: Path
    rows: int

    def read(self, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
        """These columns, in this order."""
        if self.path.suffix == ".parquet":
            with pq.ParquetFile(self.path) as file:
                return file.read(list(columns), use_threads=False)
        with pa.memory_map(str(self.path)) as mapped:
            return pa.ipc.open_file(mapped).read_all().select(columns)


def stage(table: pa.Table, path: Path) -> Shard:
    """Keep documents for the length of one step, in the form that is cheapest to read again."""
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
        writer.write_table(table)
    return Shard(path, len(table))


def store(table: pa.Table, path: Path) -> None:
    """Write documents as a file of an artifact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        table,
        path,
        compression="zstd",
        compression_level=1,
        use_dictionary=["language", "source", "license", "date"],
        write_statistics=False,
    )
