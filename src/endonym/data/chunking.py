"""Cuts long documents into pieces, and records in each piece which document it comes from.

`split` needs that record to keep all pieces of a document on one side.
"""

from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from endonym.text.passages import passages

PIECE = "piece"
"""The metadata field: `{"of": hash of the document's text, "number": from 0, "count": in all}`."""

_REPEATED = 2**14
"""The most metadata, in characters, that every piece gets. More stays with the first piece."""


def is_piece_mark(value: Any) -> bool:
    """Whether this value of a `piece` field is ours, and not a user's field of the same name."""
    return isinstance(value, dict) and isinstance(value.get("of"), str) and "number" in value


def in_pieces(table: pa.Table, limit: int | None, one_document: bool) -> tuple[pa.Table, list[int]]:
    """Documents of at most `limit` characters, and the row of `table` that each comes from.

    With `one_document`, the rows are already the parts of one document, such as its chapters.
    A piece that is cut again passes its own mark on, since its siblings may not be at hand.
    """
    sizes = pc.utf8_length(table["text"])
    if not one_document and (not limit or (pc.max(sizes).as_py() or 0) <= limit):
        return table, list(range(len(table)))
    names, texts, own = (table[name].to_pylist() for name in ("id", "text", "metadata"))
    cut = [list(passages(text, limit)) if text and limit else [text] for text in texts]
    rows = [row for row, parts in enumerate(cut) for _ in parts]
    whole = _hash("\n\n".join(filter(None, texts))) if one_document and len(rows) > 1 else None

    ids: list[str] = []
    metadata: list[str | bytes] = []
    for name, text, fields, parts in zip(names, texts, own, cut, strict=True):
        if whole:
            metadata += _marked(fields, whole, range(len(ids), len(ids) + len(parts)), len(rows))
        elif len(parts) > 1:
            metadata += _marked(fields, _hash(text), range(len(parts)), len(parts))
        else:
            metadata.append(fields)
        ids += [f"{name}/{n + 1}" for n in range(len(parts))] if len(parts) > 1 else [name]
    new = {"id": ids, "text": [part for parts in cut for part in parts], "metadata": metadata}
    others = table.drop_columns(list(new)).take(rows)
    return pa.table(new | {name: others[name] for name in others.column_names}, table.schema), rows


def _hash(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


def _marked(metadata: str, of: str, numbers: range, count: int) -> list[bytes]:
    """The metadata of each piece of one row."""
    fields = orjson.loads(metadata)
    earlier = fields.pop(PIECE, None)
    if earlier is not None and not is_piece_mark(earlier):
        fields[f"metadata.{PIECE}"], earlier = earlier, None
    repeated = fields if len(metadata) <= _REPEATED else {}
    return [
        orjson.dumps(
            (fields if number == numbers.start else repeated)
            | {PIECE: earlier or {"of": of, "number": number, "count": count}}
        )
        for number in numbers
    ]
