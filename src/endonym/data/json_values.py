"""Parses JSON from outside into values that every later step can walk and write again."""

import json
from collections.abc import Callable
from typing import Any

import orjson

_DEPTH = 64
"""Levels that stay lists and objects. orjson reads 1,024 levels, but writes only 255."""


def loads(data: str | bytes) -> Any:
    """One JSON value. The `NaN` that Python and pandas write for a missing value is None.

    What lies too deep is kept as a string of JSON.
    """
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        try:
            text = data if isinstance(data, str) else data.decode()
            value = orjson.loads(orjson.dumps(json.loads(text)))
        except (ValueError, TypeError, RecursionError):
            raise error from None
    if isinstance(data, str) or data.count(b"[") + data.count(b"{") > _DEPTH:
        return _shallow(value, bytes.decode)
    return value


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
