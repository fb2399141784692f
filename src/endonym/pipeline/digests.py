"""Content hashes (XXH3, 128 bits). They detect changes, and are not cryptographically secure."""

import hashlib
import json
from pathlib import Path
from typing import Any

from xxhash import xxh3_128


def file_digest(path: Path) -> str:
    """Return the hash of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()  # type: ignore[type-var]


def bytes_digest(data: Any) -> str:
    """Return the hash of bytes, or of any other buffer such as a NumPy array."""
    return xxh3_128(data).hexdigest()


def digest(value: Any) -> str:
    """Return the hash of a value that JSON can hold. The order of dict keys does not matter."""
    return bytes_digest(json.dumps(value, sort_keys=True).encode())
