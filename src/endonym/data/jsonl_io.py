"""Write and read endonym's own JSON Lines files. For users' files, see `formats/jsonl.py`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson


def write_json_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Write each row as one line of JSON."""
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)


def read_json_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the JSON object on each line of a file."""
    with path.open("rb") as file:
        yield from map(orjson.loads, file)
