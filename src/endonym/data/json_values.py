"""Parse untrusted JSON into values that every later step can traverse and serialise again."""

import json
import re
from collections.abc import Callable
from typing import Any

import orjson

_LONG_INTEGER = re.compile(rb": ?-?\d{19}")
_MAX_DEPTH = 64
"""Nesting levels that stay lists and objects. orjson reads 1,024 levels, but writes only 255."""


def loads(data: str | bytes) -> Any:
    """Parse one JSON value.

    `NaN`, which Python and pandas write for a missing value, becomes None. A value that is nested
    too deeply is kept as a JSON string, and an integer over 64 bits as a string of its digits.
    """
    data = data.encode() if isinstance(data, str) else data
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if (value := _parse_leniently(data)) is None:
            raise error from None
    else:
        if _LONG_INTEGER.search(data):  # orjson may have rounded it
            value = _parse_leniently(data) or value
    return (
        _limit_depth(value, bytes.decode)
        if data.count(b"[") + data.count(b"{") > _MAX_DEPTH
        else value
    )


def _parse_leniently(data: bytes) -> Any:
    """Parse with the standard library's slower, more lenient parser. Return None if it fails."""
    try:
        return orjson.loads(orjson.dumps(json.loads(data.decode(), parse_int=_parse_integer)))
    except (ValueError, TypeError, RecursionError):
        return None


def _parse_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= 20 and -(2**63) <= int(digits) < 2**64 else digits


def _limit_depth(value: Any, wrap: Callable[[bytes], Any]) -> Any:
    """Replace, in place, each value nested deeper than `_MAX_DEPTH` with `wrap` of its JSON."""
    level = [value] if isinstance(value, list | dict) else []
    for depth in range(1, _MAX_DEPTH + 1):
        children = [
            (parent, key, child)
            for parent in level
            for key, child in (parent.items() if isinstance(parent, dict) else enumerate(parent))
            if isinstance(child, list | dict)
        ]
        if not (level := [child for _, _, child in children]):
            break
        if depth == _MAX_DEPTH:
            for parent, key, child in children:
                parent[key] = wrap(orjson.dumps(_limit_depth(child, orjson.Fragment)))
    return value
