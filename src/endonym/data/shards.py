"""A corpus is a list of shards, each small enough for one worker to hold."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.documents import SCHEMA
from endonym.pipeline.folder import written_whole
from endonym.text.batching import by_size

SHARD_BYTES = 16 * 2**20
_BATCH_BYTES = 2**19


def arrow_file(path: Path, mode: str = "rb") -> pa.NativeFile:
    """Open a file for Arrow. Given a name, Arrow may take it for a URI, and needs it in UTF-8."""
    return pa.OSFile(os.fsencode(path), mode)


@dataclass(frozen=True)
class Shard:
    """Documents in a Parquet file of an artifact, or in an Arrow file staged from raw input."""

    path: Path
    rows: int

    @classmethod
    def stored(cls, path: Path) -> "Shard":
        """A Parquet file of an artifact."""
        with arrow_file(path) as file:
            return cls(path, pq.read_metadata(file).num_rows)

    def read(self, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
        """These columns, in this order."""
        if self.path.suffix == ".parquet":
            with arrow_file(self.path) as file:
                return pq.ParquetFile(file).read(list(columns), use_threads=False)
        with pa.memory_map(os.fsencode(self.path)) as mapped:
            return pa.ipc.open_file(mapped).read_all().select(columns)


def stage(tables: Iterable[pa.Table], stem: Path) -> Iterator[Shard]:
    """Keep documents for the length of one step, in the form that is cheapest to read again.

    They go to disk as they come, so the same few megabytes of memory serve throughout.
    """
    batches = _batches(tables)
    for number, first in enumerate(batches):
        path, rows = stem.with_name(f"{stem.name}-{number}.arrow"), 0
        with arrow_file(path, "wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
            for batch in chain([first], batches):
                writer.write_table(batch)
                rows += len(batch)
                if file.tell() >= 1.5 * SHARD_BYTES:
                    break
        yield Shard(path, rows)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables joined, since every piece of a column costs a call to each kernel."""
    for group in by_size(filter(len, tables), pa.Table.get_total_buffer_size, _BATCH_BYTES):
        yield pa.concat_tables(group).combine_chunks()


def store(table: pa.Table, path: Path) -> None:
    """Write documents as a file of an artifact."""
    with written_whole(path) as file:
        pq.write_table(
            table,
            file,
            compression="zstd",
            compression_level=1,
            use_dictionary=["language", "source", "license", "date"],
            write_statistics=False,
        )
