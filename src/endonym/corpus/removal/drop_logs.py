"""Search the logs in which steps quote what they dropped. No model learns from these."""

from collections.abc import Iterator
from pathlib import Path

import orjson
import pyarrow.parquet as pq

from endonym.checks.removal.record import Removal


def count_quotations(removal: Removal, artifact: Path) -> int:
    """Return how many entries of an artifact's logs quote removed text."""
    return sum(removal.copies_among(map(orjson.loads, _entries(artifact))))


def _entries(artifact: Path) -> Iterator[str]:
    """Yield the JSON that records each dropped document, row or passage."""
    for file in [*artifact.glob("rejected/*.parquet"), *artifact.glob("cut/*.parquet")]:
        yield from pq.read_table(file, columns=["evidence"])["evidence"].to_pylist()
    for file in artifact.glob("rejected.jsonl"):
        with file.open(encoding="utf-8") as lines:
            yield from lines
