"""Find equal keys across a whole corpus. DuckDB spills to disk what does not fit in memory."""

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

_BYTES_PER_KEY = 48  # memory needed for an in-memory sort


class SpillConfig(NamedTuple):
    """The resources that one grouping operation may use."""

    memory: int
    """The memory limit in bytes."""
    spill: Path
    """The folder for temporary files."""


def hash_strings(strings: pa.ChunkedArray, seed: int = 0) -> np.ndarray:
    """Return a 64-bit hash of each string: uint64 `(n_strings,)`."""
    values = strings.cast(pa.binary()).to_pylist()
    return np.fromiter((xxh3_64_intdigest(v, seed) for v in values), np.uint64, len(values))


@contextmanager
def duckdb_connection(config: SpillConfig, threads: int = 1) -> Iterator[Any]:
    """Open a DuckDB connection that keeps to the limits in `config` and never uses the network."""
    import duckdb

    # DuckDB accepts only Unicode paths. For any other, use the system's temporary folder.
    is_unicode = printable(str(config.spill)) == str(config.spill)
    with tempfile.TemporaryDirectory(dir=config.spill if is_unicode else None) as spill:
        settings: dict[str, Any] = {
            "memory_limit": f"{config.memory}B",
            "temp_directory": spill,
            "threads": max(1, min(threads, config.memory // 2**27)),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection
        except duckdb.OutOfMemoryException as error:
            raise OSError(
                f"DuckDB ran out of memory or disk. Raise --memory, or free some disk: {error}"
            ) from None
        except duckdb.IOException as error:
            raise OSError(error) from None


def parquet_stream(paths: Sequence[Path]) -> pa.RecordBatchReader:
    """Return a reader of these Parquet files for `connection.register`. It can be scanned once.

    Never give DuckDB a path directly: it treats `[a]` and `*` as glob patterns, and a folder named
    `key=1` as a partition column.
    """

    def batches() -> Iterator[pa.RecordBatch]:
        for path in paths:
            with arrow_file(path) as file:
                yield from pq.ParquetFile(file).iter_batches(use_threads=False)

    with arrow_file(paths[0]) as first:
        return pa.RecordBatchReader.from_batches(pq.read_schema(first), batches())


def find_repeated_keys(
    blocks: Iterable[np.ndarray], count: int, config: SpillConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Find the keys that repeat an earlier key.

    `blocks` yields `count` uint64 keys in total. Return two int64 arrays of shape `(n_repeats,)`:
    the position of each repeat, and the position where its key first occurred.
    """
    if count * _BYTES_PER_KEY > config.memory:
        return _find_repeats_on_disk(blocks, config)
    keys = np.concatenate(list(blocks))
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(keys)])
    firsts = np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(keys)))
    is_repeat = order != firsts
    return order[is_repeat], firsts[is_repeat]


def _find_repeats_on_disk(
    blocks: Iterable[np.ndarray], config: SpillConfig
) -> tuple[np.ndarray, np.ndarray]:
    schema = pa.schema([("place", pa.int64()), ("key", pa.uint64())])

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for keys in blocks:
            yield pa.record_batch([np.arange(start, start + len(keys)), keys], schema=schema)
            start += len(keys)

    with duckdb_connection(config) as connection:
        connection.register("stream", pa.RecordBatchReader.from_batches(schema, batches()))
        connection.execute("CREATE TEMP TABLE keys AS FROM stream")
        columns = connection.sql(
            """SELECT place, earliest FROM keys
            JOIN (SELECT key, min(place) AS earliest FROM keys GROUP BY key HAVING count(*) > 1)
            USING (key) WHERE place > earliest"""
        ).fetchnumpy()
    return columns["place"], columns["earliest"]
