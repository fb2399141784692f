"""Read JSON Lines files, and JSON files that hold a list of records."""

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
from endonym.data.read_options import ReadOptions
from endonym.data.records import FileSplit, ReadError, Records, column_values, to_records

_SINGLE_VALUE = re.compile(rb'\s*(\[\s*\{|\{\s*\n\s*")')  # a list, or an indented object
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_(), float: pa.float64()}
_MAX_ARROW_FIELDS = 128  # Arrow gives every row a cell for each field


def read_json(split: FileSplit, options: ReadOptions) -> Iterator[Records | ReadError]:
    """Yield records from JSON Lines or a JSON list. Data sets use either suffix for either layout.

    The fast path is Arrow, which parses a block of lines if they have the same fields and types as
    earlier lines. Otherwise each line is parsed separately. Arrow is never allowed to infer types:
    it would alter dates and long numbers, and use unbounded memory on irregular fields.
    """
    types: dict[str, pa.DataType] = {}
    for lines, block in line_blocks(split, options.encoding):
        if (
            lines.start == 1
            and _SINGLE_VALUE.match(block)
            and (results := _read_single_value(split, options))
        ):
            yield from results
            return
        if not types:
            for result in _parse_lines(block[: block.find(b"\n", 0, BLOCK) + 1], 1):
                types = _merge_types(result, types)
        if types and (table := _parse_block(block, types)) and len(table) == len(lines):
            columns = {name: table[name].chunk(0) for name in table.column_names}
            yield Records(columns, lines)
            continue
        for result in _parse_lines(block, lines.start):
            types = types and _merge_types(result, types)
            yield result


def _read_single_value(
    split: FileSplit, options: ReadOptions
) -> Iterator[Records | ReadError] | None:
    """Read a file that is one JSON value. Return None if it turns out to be JSON Lines."""
    text = read_text(split, options.encoding)
    try:
        value = loads(text)
    except orjson.JSONDecodeError as error:
        if error.msg.startswith("unexpected content after document"):
            return None
        if "surrogate" in error.msg and text.lstrip().startswith("["):  # reject only that record
            return _parse_lines("\n".join(map(json.dumps, json.loads(text))).encode(), 1)
        raise (EOFError(error) if "end of data" in error.msg else error) from None
    values = value if isinstance(value, list) else [value]
    return _objects_to_records(values, list(range(1, len(values) + 1)))


def _merge_types(
    result: Records | ReadError, known: dict[str, pa.DataType]
) -> dict[str, pa.DataType]:
    """Add the field types of a batch to the known ones.

    Return an empty dictionary, which turns off the fast path, if Arrow cannot read them exactly.
    """
    if isinstance(result, ReadError):
        return known
    types = dict(known)
    for name, column in result.columns.items():
        python_types = set(map(type, column_values(column))) - {type(None)}
        if float in python_types:
            if name.lower().endswith("id"):  # perhaps a very long integer
                return {}
            python_types.discard(int)
        if len(python_types) > 1 or not python_types <= _ARROW_TYPES.keys():
            return {}
        types[name] = (
            _ARROW_TYPES[python_types.pop()] if python_types else types.get(name, pa.null())
        )
    return types if len(types) <= _MAX_ARROW_FIELDS else {}


def _parse_block(block: bytes, types: dict[str, pa.DataType]) -> pa.Table | None:
    """Parse a block with Arrow. Return None if a line is invalid, or has other fields or types."""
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
    """Return whether Arrow validates UTF-8 while parsing, as newer releases do.

    If it does, a second validation is skipped, because it would take as long as the parsing.
    """
    try:
        arrow_json.read_json(pa.BufferReader(b'{"text": "\xff"}'))
    except pa.ArrowInvalid:
        return True
    return False


def _parse_lines(block: bytes, first_line: int) -> Iterator[Records | ReadError]:
    """Parse each line separately, so that an invalid line does not affect the others."""
    values, lines = [], []
    for number, line in enumerate(io.BytesIO(block), first_line):
        try:
            values.append(loads(line.removeprefix(b"\xef\xbb\xbf")))
            lines.append(number)
        except orjson.JSONDecodeError as error:
            if line.strip():
                excerpt = line[:400].decode(errors="replace").strip()
                yield ReadError(
                    "bad_json", f"{error.msg}, at column {error.colno}", number, excerpt
                )
    yield from _objects_to_records(values, lines)


def _objects_to_records(values: list[Any], lines: list[int]) -> Iterator[Records | ReadError]:
    rows = {}
    for line, value in zip(lines, values, strict=True):
        if isinstance(value, dict):
            rows[line] = value
        else:
            yield ReadError("bad_json", "it is not an object", line, orjson.dumps(value).decode())
    yield from to_records(list(rows.values()), list(rows))
