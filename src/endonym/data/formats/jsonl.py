"""JSON Lines, and JSON files that hold a list of records."""

import io
import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import orjson
import pyarrow as pa
from pyarrow import json as arrow_json

from endonym.data.reading import Reading
from endonym.data.records import Fault, Piece, Records
from endonym.data.streams import BLOCK, line_blocks, read_text

_ONE_VALUE = re.compile(rb'\s*(\[\s*\{|\{\s*\n\s*")')  # a list of records, or an indented one
_EXACT = (pa.string(), pa.int64(), pa.bool_(), pa.null())


def read_json(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """Either layout, under either ending, as data sets have them.

    Arrow parses a block of lines if it can do so exactly. If not, each line is parsed on its own.
    """
    strings: dict[str, pa.DataType] = {}
    for lines, block in line_blocks(piece, reading.encoding):
        if lines.start == 1 and _ONE_VALUE.match(block) and (values := _whole(piece, reading)):
            yield from _objects(values, list(range(1, len(values) + 1)))
            return
        if (table := _parse_block(block, strings)) and len(table) == len(lines):
            columns = {name: table[name].chunk(0) for name in table.column_names}
            yield Records(columns, lines)
        else:
            yield from _parse_lines(block, lines.start)


def _whole(piece: Piece, reading: Reading) -> list[Any] | None:
    """The records of a file that is one value. None if it is lines, and only the first is odd."""
    try:
        value = _loads(read_text(piece, reading.encoding))
    except orjson.JSONDecodeError as error:
        if error.msg.startswith("unexpected content after document"):
            return None
        raise (EOFError(error) if "end of data" in error.msg else error) from None
    return value if isinstance(value, list) else [value]


def _loads(data: str | bytes) -> Any:
    """JSON, with the `NaN` that Python and pandas write for a missing value."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        try:
            text = data if isinstance(data, str) else data.decode()
            return orjson.loads(orjson.dumps(json.loads(text)))
        except (ValueError, TypeError, RecursionError):
            raise error from None


def _parse_block(block: bytes, strings: dict[str, pa.DataType]) -> pa.Table | None:
    """The block as a table, unless Arrow would fail on it or change a value in it.

    `strings` remembers the fields that Arrow would otherwise turn into timestamps.
    """
    if len(block) > 2 * BLOCK or not block.startswith(b"{"):
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(explicit_schema=pa.schema(strings)),
        )
        table.validate(full=not _arrow_checks_utf8())
    except (pa.ArrowException, UnicodeError):
        return None
    if dates := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
        strings.update(dict.fromkeys(dates, pa.string()))
        return _parse_block(block, strings)
    exact = all(field.type in _EXACT or _is_score(field) for field in table.schema)
    return table if exact and table.num_columns else None


@cache
def _arrow_checks_utf8() -> bool:
    """Newer releases check as they parse. Checking again would take as long as the parsing."""
    try:
        arrow_json.read_json(pa.BufferReader(b'{"text": "\xff"}'))
    except pa.ArrowInvalid:
        return True
    return False


def _is_score(field: pa.Field) -> bool:
    """Fractions are safe, but Arrow also turns very long integers into them, and ids can be."""
    return field.type == pa.float64() and not field.name.lower().endswith("id")


def _parse_lines(block: bytes, first: int) -> Iterator[Records | Fault]:
    values, lines = [], []
    for number, line in enumerate(io.BytesIO(block), first):
        try:
            values.append(_loads(line.removeprefix(b"\xef\xbb\xbf")))
            lines.append(number)
        except orjson.JSONDecodeError as error:
            if line.strip():
                excerpt = line[:400].decode(errors="replace").strip()
                yield Fault("bad_json", f"{error.msg}, at column {error.colno}", number, excerpt)
    yield from _objects(values, lines)


def _objects(values: list[Any], lines: list[int]) -> Iterator[Records | Fault]:
    rows = {}
    for line, value in zip(lines, values, strict=True):
        if isinstance(value, dict):
            rows[line] = value
        else:
            yield Fault("bad_json", "it is not an object", line, orjson.dumps(value).decode())
    if rows:
        yield Records.of(list(rows.values()), rows)
