"""Turns records with any fields into documents with ours."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.chunking import in_pieces
from endonym.data.dates import year_first
from endonym.data.formats import read_records
from endonym.data.json_values import loads
from endonym.data.option_checks import Usage
from endonym.data.read_options import Reading
from endonym.data.records import (
    FIELDS,
    Column,
    Fault,
    Piece,
    Records,
    Rejection,
    by_column,
    dense_spans,
    values_of,
)
from endonym.pipeline.hub import HubFile
from endonym.pipeline.sources import printable
from endonym.text.languages import language_code

SCHEMA = pa.schema([(name, pa.string()) for name in (*FIELDS, "metadata")])
WITH_COLUMNS = (".jsonl", ".ndjson", ".json", ".parquet", ".csv", ".tsv")
EXCERPT = 200


def read_documents(
    piece: Piece, reading: Reading, usage: Usage | None = None
) -> Iterator[pa.Table | Rejection]:
    """Every record of a file, as a document or as a rejection. `usage` notes what was met."""
    found = None
    for found in read_records(piece, reading):
        if isinstance(found, Fault):
            yield _rejection(piece, reading, found)
        else:
            for records in with_metadata_opened(found):
                yield from _documents(piece, reading, records, usage or Usage())
    if found is None and (piece.start, piece.end) == (0, None) and piece.suffix != ".parquet":
        yield _rejection(piece, reading, Fault("empty", "the file holds no documents"))


def _source(piece: Piece, reading: Reading, whole_file: bool) -> str:
    if isinstance(piece.path, HubFile):
        return reading.source or piece.path.repository
    return reading.source or printable(
        piece.path.parent.name if whole_file else piece.plain_name.stem
    )


def _rejection(piece: Piece, reading: Reading, fault: Fault) -> Rejection:
    excerpt = fault.excerpt and fault.excerpt[:EXCERPT]
    evidence = {"file": piece.name, "line": fault.line, "problem": fault.problem, "text": excerpt}
    return Rejection(
        f"{piece.name}:{fault.line}" if fault.line else piece.name,
        _source(piece, reading, fault.line is None),
        fault.reason,
        {name: value for name, value in evidence.items() if value is not None},
    )


def _columns(piece: Piece, reading: Reading, records: Records, usage: Usage) -> dict[str, pa.Array]:
    """Our columns, each from the field that holds it, with the other fields as `metadata`."""
    rest, count = dict(records.columns), len(records.lines or [None])
    named = dict(pair.lower().split("=") for pair in reading.columns)
    if reading.text_column and piece.suffix in WITH_COLUMNS:
        named["text"] = reading.text_column.lower()
    usage.met(piece, list(rest))
    usage.applied.update(
        "text_column" if column == "text" else column
        for column, name in named.items()
        if _keys(rest, (name,))
    )
    names = FIELDS | {column: (name,) for column, name in named.items()}
    if "license" in named:  # or a file with the usual field would get the default licence
        names["license"] += tuple(n for n in FIELDS["license"] if n not in named.values())
    for key in _keys(rest, names["license"]):
        if isinstance(rest[key], list) or _nested(rest[key]):
            rest[key] = [_licence_names(value) for value in values_of(rest[key])]
    # What was named is taken first, so that a field called `source` can be the text.
    order = sorted(names, key=lambda name: name != "text" and name not in named)
    columns = {name: _take(rest, names[name], name == "text", count) for name in order}
    for name in ("language", "license"):  # a spreadsheet's cell may hold stray spaces
        trimmed = pc.utf8_trim_whitespace(columns[name])
        columns[name] = pc.if_else(pc.equal(trimmed, ""), None, trimmed)
    return columns | {"metadata": _metadata(rest, count)}


def _dates(written: list[str | None], layout: str, usage: Usage) -> pa.Array:
    dates = [year_first(date, layout) for date in written]
    usage.date = usage.date or next(filter(None, written), None)
    if any(dates):
        usage.applied.add("date_format")
    return pa.array([new or old for new, old in zip(dates, written, strict=True)], pa.string())


def _documents(
    piece: Piece, reading: Reading, records: Records, usage: Usage
) -> Iterator[pa.Table | Rejection]:
    lines = records.lines
    columns = _columns(piece, reading, records, usage)
    if columns["id"].null_count:
        places = [f"{piece.name}:{line}" for line in lines] if lines else [piece.name]
        columns["id"] = pc.coalesce(columns["id"], pa.array(places))
    source = _source(piece, reading, lines is None)
    terms = reading.license or (piece.path.license if isinstance(piece.path, HubFile) else None)
    defaults = {"source": source, "language": reading.language, "license": terms}
    for name, default in defaults.items():
        if default and columns[name].null_count:
            columns[name] = columns[name].fill_null(default)
    columns["language"] = _three_letters(columns["language"])
    if reading.date_format:
        columns["date"] = _dates(columns["date"].to_pylist(), reading.date_format, usage)
    table = pa.table(columns, SCHEMA)
    if reading.max_chars or records.one_document:
        table, rows = in_pieces(table, reading.max_chars, records.one_document)
        lines = lines and [lines[row] for row in rows]

    texts = table["text"]
    blank = pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)).fill_null(True)
    for row in pc.indices_nonzero(blank).to_pylist():
        line = lines[row] if lines else None
        if texts[row].is_valid:
            fault = Fault("empty", "its text is blank", line)
        else:
            problem = f"it has no text in '{reading.text_column or 'text'}'; name a --text-column"
            fault = Fault("no_text", problem, line, table["metadata"][row].as_py())
        yield _rejection(piece, reading, fault)._replace(
            id=table["id"][row].as_py(), source=table["source"][row].as_py()
        )
    yield table.filter(pc.invert(blank)) if pc.any(blank).as_py() else table


def _keys(fields: dict[str, Column], names: tuple[str, ...]) -> list[str]:
    """The fields with these names, in any case and inside `metadata` too, in the names' order."""
    plain = {key: _field(key) for key in fields}
    found: list[str] = []
    for name in names:
        wanted = _field(name)
        exact = [key for key in fields if key.lower() == name] if name != wanted else []
        found += exact or [key for key in fields if plain[key] == wanted]
    return list(dict.fromkeys(found))


def _take(
    rest: dict[str, Column], names: tuple[str, ...], may_be_blank: bool, count: int
) -> pa.Array:
    """For each record, the first of these fields that holds a plain value. It leaves `rest`."""
    taken = pa.nulls(count, pa.string())
    blanks = []
    for key in _keys(rest, names):
        column = rest.pop(key)
        strings = _strings(column)
        if pc.any(blank := pc.equal(strings, "")).as_py():
            blanks.append(strings)
            strings = pc.if_else(blank, None, strings)
        if taken.null_count == count and isinstance(column, pa.Array) and not _nested(column):
            taken = strings
            continue
        used = pc.and_(taken.is_null(), strings.is_valid()).to_pylist()
        pairs = zip(used, values_of(column), strict=True)
        rest[key] = [None if gone or value == "" else value for gone, value in pairs]
        taken = pc.coalesce(taken, strings)
    return pc.coalesce(taken, *blanks) if may_be_blank and blanks else taken


def _three_letters(languages: pa.Array) -> pa.Array:
    """`cy` as `cym`, so that one language has one name. Anything longer stays as it was written."""
    for code in languages.drop_null().unique().to_pylist():
        with suppress(ValueError):
            if len(code) == 2:
                languages = pc.if_else(pc.equal(languages, code), language_code(code), languages)
    return languages


def _field(key: str) -> str:
    return key.strip().lower().removeprefix("metadata.").removeprefix("meta.")


def _licence_names(value: Any) -> Any:
    """A list or an object as one name. Left in the metadata, it would slip past the gate."""
    if isinstance(value, list | dict):
        parts = value.values() if isinstance(value, dict) else value
        return " AND ".join(str(_licence_names(part)) for part in parts if part)
    return value


def _nested(column: pa.Array) -> bool:
    return bool(pa.types.is_nested(column.type))


def _strings(column: Column) -> pa.Array:
    """A column as text. Numbers are written out; lists and objects are no value."""
    if isinstance(column, pa.Array) and not _nested(column):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    return pa.array([_string(value) for value in values_of(column)], pa.string())


def _string(value: Any) -> str | None:
    if isinstance(value, bool | int | float):
        return orjson.dumps(value).decode().removesuffix(".0")
    if isinstance(value, bytes):  # a binary id; or a text with a bad byte, which is then no text
        with suppress(UnicodeDecodeError):
            return value.decode()
        return value.hex() if len(value) <= 16 else None
    return None if value is None or isinstance(value, list | dict) else str(value)


def with_metadata_opened(records: Records) -> Iterator[Records]:
    """Many corpora keep the URL and date in a `metadata` object. Its fields join the others."""
    return (both for one in _opened(records, "metadata") for both in _opened(one, "meta"))


def _opened(records: Records, key: str) -> Iterator[Records]:
    if key not in records.columns:
        yield records
        return
    objects = [_as_object(value, key) for value in values_of(records.columns[key])]
    for span in dense_spans(objects):
        rest = {name: column[span] for name, column in records.columns.items() if name != key}
        rest |= {f"{key}.{n}" if n in rest else n: c for n, c in by_column(objects[span]).items()}
        yield records._replace(columns=rest, lines=records.lines and records.lines[span])


def _as_object(value: Any, key: str) -> dict[str, Any]:
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = loads(value)
        except orjson.JSONDecodeError:
            return {key: value}
    return value if isinstance(value, dict) else {key: value}


def _metadata(rest: dict[str, Column], count: int) -> pa.Array:
    names = sorted(rest)
    rows = zip(*(values_of(rest[name]) for name in names), strict=True)
    objects = [
        orjson.dumps({n: v for n, v in zip(names, row, strict=True) if v is not None}, default=str)
        for row in rows
    ]
    return pa.array(objects, pa.string()) if names else pa.repeat("{}", count)


def license_of(fields: dict[str, Any]) -> str | None:
    """One row's, under any of the names that a corpus may give it."""
    named = (value for key, value in fields.items() if _field(key) in FIELDS["license"])
    return next(map(str, filter(None, map(_licence_names, named))), None)
