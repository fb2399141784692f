"""Read and write shards: the files of a corpus, each small enough for one worker's memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.pipeline.folder import atomic_write
from endonym.text.batching import batch_by_size

SHARD_BYTES = 16 * 2**20
_BATCH_BYTES = 2**19


def arrow_file(path: Path, mode: str = "rb") -> pa.NativeFile:
    """Open a local file for Arrow.

    Given a path as a string, Arrow may mistake it for a URI, and requires it to be valid UTF-8.
    """
    return pa.OSFile(os.fsencode(path), mode)


@dataclass(frozen=True)
class Shard:
    """A file of documents: Parquet in an artifact, or temporary Arrow IPC made from raw input."""

    path: Path
    rows: int

    @classmethod
    def from_parquet(cls, path: Path) -> "Shard":
        """Open a Parquet file of an artifact as a shard. Only its footer is read."""
        with arrow_file(path) as file:
            return cls(path, pq.read_metadata(file).num_rows)

    def read(self, columns: Sequence[str] = DOCUMENT_SCHEMA.names) -> pa.Table:
        """Read the given columns, in the given order."""
        if self.path.suffix == ".parquet":
            with arrow_file(self.path) as file:
                return pq.ParquetFile(file).read(list(columns), use_threads=False)
        with pa.memory_map(os.fsencode(self.path)) as mapped:
            return pa.ipc.open_file(mapped).read_all().select(columns)


def stage_shards(tables: Iterable[pa.Table], stem: Path) -> Iterator[Shard]:
    """Write documents to temporary Arrow IPC shards, which are the fastest to read again.

    Tables are written as they arrive, so memory use stays at a few megabytes.
    """
    batches = _batches(tables)
    for number, first in enumerate(batches):
        path, rows = stem.with_name(f"{stem.name}-{number}.arrow"), 0
        with arrow_file(path, "wb") as file, pa.ipc.new_file(file, DOCUMENT_SCHEMA) as writer:
            for batch in chain([first], batches):
                writer.write_table(batch)
                rows += len(batch)
                if file.tell() >= 1.5 * SHARD_BYTES:
                    break
        yield Shard(path, rows)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Concatenate small tables, because each chunk of an Arrow column costs one call per kernel."""
    for group in batch_by_size(filter(len, tables), pa.Table.get_total_buffer_size, _BATCH_BYTES):
        yield pa.concat_tables(group).combine_chunks()


def store(table: pa.Table, path: Path) -> None:
    """Write documents atomically as a Parquet file of an artifact."""
    with atomic_write(path) as file:
        pq.write_table(
            table,
            file,
            compression="zstd",
            compression_level=1,
            use_dictionary=["language", "source", "license", "date"],
            write_statistics=False,
        )
