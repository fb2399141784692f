"""Content hashes. They tell change from no change; they are not signatures."""

import hashlib
import json
from pathlib import Path
from typing import Any

from xxhash import xxh3_128


def file_digest(path: Path) -> str:
    """The hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()  # type: ignore[type-var]


def bytes_digest(data: Any) -> str:
    """The hash of bytes, or of an array's."""
    return xxh3_128(data).hexdigest()


def digest(value: Any) -> str:
    """The hash of anything that JSON can hold."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())
