"""Parses JSON from outside into values that every later step can walk and write again."""

import json
import re
from collections.abc import Callable
from typing import Any

import orjson

_LONG_INTEGER = re.compile(rb": ?-?\d{19}")
_DEPTH = 64
"""Levels that stay lists and objects. orjson reads 1,024 levels, but writes only 255."""


def loads(data: str | bytes) -> Any:
    """One JSON value. The `NaN` that Python and pandas write for a missing value is None.

    What lies too deep is kept as a string of JSON, and an integer over 64 bits as its digits.
    """
    data = data.encode() if isinstance(data, str) else data
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if (value := _lenient(data)) is None:
            raise error from None
    else:
        if _LONG_INTEGER.search(data):  # orjson may have rounded it
            value = _lenient(data) or value
    return _shallow(value, bytes.decode) if data.count(b"[") + data.count(b"{") > _DEPTH else value


def _lenient(data: bytes) -> Any:
    """By the slower parser of the standard library. None if that fails too."""
    try:
        return orjson.loads(orjson.dumps(json.loads(data.decode(), parse_int=_integer)))
    except (ValueError, TypeError, RecursionError):
        return None


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits


def _shallow(value: Any, wrap: Callable[[bytes], Any]) -> Any:
    """Replace what lies below `_DEPTH` levels with `wrap` of its JSON."""
    level = [value] if isinstance(value, list | dict) else []
    for depth in range(1, _DEPTH + 1):
        below = [
            (parent, key, child)
            for parent in level
            for key, child in (parent.items() if isinstance(parent, dict) else enumerate(parent))
            if isinstance(child, list | dict)
        ]
        if not (level := [child for _, _, child in below]):
            break
        if depth == _DEPTH:
            for parent, key, child in below:
                parent[key] = wrap(orjson.dumps(_shallow(child, orjson.Fragment)))
    return value
