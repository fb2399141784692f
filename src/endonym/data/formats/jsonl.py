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

from endonym.data.file_io import BLOCK, line_blocks, read_text
from endonym.data.json_values import loads
from endonym.data.read_options import Reading
from endonym.data.records import Fault, Piece, Records, as_records, values_of

_ONE_VALUE = re.compile(rb'\s*(\[\s*\{|\{\s*\n\s*")')  # a list of records, or an indented one
_EXACT = {str: pa.string(), int: pa.int64(), bool: pa.bool_(), float: pa.float64()}
_ARROW_FIELDS = 128  # Arrow gives every row a cell for each field


def read_json(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """Either layout, under either ending, as data sets have them.

    Arrow parses a block of lines if they have the fields and types of earlier lines. If not, each
    line is parsed on its own. Left to infer types, Arrow would change dates and long numbers, and
    take any amount of memory for odd fields.
    """
    types: dict[str, pa.DataType] = {}
    for lines, block in line_blocks(piece, reading.encoding):
        if lines.start == 1 and _ONE_VALUE.match(block) and (every := _whole(piece, reading)):
            yield from every
            return
        if not types:
            for found in _parse_lines(block[: block.find(b"\n", 0, BLOCK) + 1], 1):
                types = _types_with(found, types)
        if types and (table := _parse_block(block, types)) and len(table) == len(lines):
            columns = {name: table[name].chunk(0) for name in table.column_names}
            yield Records(columns, lines)
            continue
        for found in _parse_lines(block, lines.start):
            types = types and _types_with(found, types)
            yield found


def _whole(piece: Piece, reading: Reading) -> Iterator[Records | Fault] | None:
    """The records of a file that is one value. None if it is lines, and only the first is odd."""
    text = read_text(piece, reading.encoding)
    try:
        value = loads(text)
    except orjson.JSONDecodeError as error:
        if error.msg.startswith("unexpected content after document"):
            return None
        if "surrogate" in error.msg and text.lstrip().startswith("["):  # it costs only its record
            return _parse_lines("\n".join(map(json.dumps, json.loads(text))).encode(), 1)
        raise (EOFError(error) if "end of data" in error.msg else error) from None
    values = value if isinstance(value, list) else [value]
    return _objects(values, list(range(1, len(values) + 1)))


def _types_with(found: Records | Fault, known: dict[str, pa.DataType]) -> dict[str, pa.DataType]:
    """The known types and those of these records. Empty if Arrow cannot read them exactly."""
    if isinstance(found, Fault):
        return known
    types = dict(known)
    for name, column in found.columns.items():
        kinds = set(map(type, values_of(column))) - {type(None)}
        if float in kinds:
            if name.lower().endswith("id"):  # perhaps a very long integer
                return {}
            kinds.discard(int)
        if len(kinds) > 1 or not kinds <= _EXACT.keys():
            return {}
        types[name] = _EXACT[kinds.pop()] if kinds else types.get(name, pa.null())
    return types if len(types) <= _ARROW_FIELDS else {}


def _parse_block(block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
    """The block as a table, if its lines are valid and have only these fields and types."""
    if len(block) > 2 * BLOCK or not block.startswith(b"{"):
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(block),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="error"),
        )
        table.validate(full=not _arrow_checks_utf8())
    except (pa.ArrowException, UnicodeError):
        return None
    return table


@cache
def _arrow_checks_utf8() -> bool:
    """Newer releases check as they parse. Checking again would take as long as the parsing."""
    try:
        arrow_json.read_json(pa.BufferReader(b'{"text": "\xff"}'))
    except pa.ArrowInvalid:
        return True
    return False


def _parse_lines(block: bytes, first: int) -> Iterator[Records | Fault]:
    values, lines = [], []
    for number, line in enumerate(io.BytesIO(block), first):
        try:
            values.append(loads(line.removeprefix(b"\xef\xbb\xbf")))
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
    yield from as_records(list(rows.values()), list(rows))
