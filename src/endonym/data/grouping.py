"""Finds equal keys across a whole corpus. What does not fit in memory, DuckDB spills to disk."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from endonym.data.shards import arrow_file
from endonym.pipeline.sources import printable

_BYTES_A_KEY = 48  # to sort in memory


class Room(NamedTuple):
    """What one grouping may use."""

    memory: int
    spill: Path


def string_keys(strings: pa.ChunkedArray, seed: int = 0) -> np.ndarray:
    """A 64-bit hash of each string."""
    values = strings.cast(pa.binary()).to_pylist()
    return np.fromiter((xxh3_64_intdigest(v, seed) for v in values), np.uint64, len(values))


@contextmanager
def database(room: Room, threads: int = 1) -> Iterator[Any]:
    """A DuckDB connection that stays within `room`, and never reaches for the network."""
    import duckdb

    # DuckDB takes only Unicode paths. Otherwise it spills to the system's temporary folder.
    is_unicode = printable(str(room.spill)) == str(room.spill)
    with tempfile.TemporaryDirectory(dir=room.spill if is_unicode else None) as spill:
        settings: dict[str, Any] = {
            "memory_limit": f"{room.memory}B",
            "temp_directory": spill,
            "threads": max(1, min(threads, room.memory // 2**27)),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection
        except duckdb.OutOfMemoryException as error:
            raise OSError(f"grouping needs more --memory, or more disk: {error}") from None
        except duckdb.IOException as error:
            raise OSError(error) from None


def parquet_stream(paths: Sequence[Path]) -> pa.RecordBatchReader:
    """The rows of these files, for `connection.register`. A query can scan them once.

    Never give DuckDB a path: it takes `[a]` and `*` for patterns, and `key=1` for a column.
    """

    def batches() -> Iterator[pa.RecordBatch]:
        for path in paths:
            with arrow_file(path) as file:
                yield from pq.ParquetFile(file).iter_batches(use_threads=False)

    with arrow_file(paths[0]) as first:
        return pa.RecordBatchReader.from_batches(pq.read_schema(first), batches())


def repeats(blocks: Iterable[np.ndarray], count: int, room: Room) -> tuple[np.ndarray, np.ndarray]:
    """Of `count` keys, the positions of those seen before, and where each was seen first."""
    if count * _BYTES_A_KEY > room.memory:
        return _repeats_on_disk(blocks, room)
    keys = np.concatenate(list(blocks))
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(keys)])
    firsts = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    later = order != firsts
    return order[later], firsts[later]


def _repeats_on_disk(blocks: Iterable[np.ndarray], room: Room) -> tuple[np.ndarray, np.ndarray]:
    schema = pa.schema([("place", pa.int64()), ("key", pa.uint64())])

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for keys in blocks:
            yield pa.record_batch([np.arange(done, done := done + len(keys)), keys], schema=schema)

    with database(room) as connection:
        connection.register("stream", pa.RecordBatchReader.from_batches(schema, batches()))
        connection.execute("CREATE TEMP TABLE keys AS FROM stream")
        found = connection.sql(
            """SELECT place, earliest FROM keys
            JOIN (SELECT key, min(place) AS earliest FROM keys GROUP BY key HAVING count(*) > 1)
            USING (key) WHERE place > earliest"""
        ).fetchnumpy()
    return found["place"], found["earliest"]
