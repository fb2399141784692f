"""JSON Lines that endonym itself writes, and reads back."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson


def write_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with path.open("wb") as file:
        file.writelines(orjson.dumps(row) + b"\n" for row in rows)


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        yield from map(orjson.loads, file)
