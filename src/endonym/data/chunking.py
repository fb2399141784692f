"""Cut long documents into chunks, and record in each chunk which document it comes from.

The `split` step needs that record to put all chunks of a document in the same set.
"""

from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from endonym.text.passages import split_passages

CHUNK_FIELD = "piece"
"""The metadata field that marks a chunk: `{"of": hash of the document's text, "number": index from
0, "count": number of chunks}`.
"""

_MAX_REPEATED_METADATA = 2**14
"""Metadata of up to this many characters is copied to every chunk. Longer metadata stays with the
first chunk only.
"""


def is_chunk_marker(value: Any) -> bool:
    """Return whether a `piece` field is a chunk marker, and not a user's field of the same name."""
    return isinstance(value, dict) and isinstance(value.get("of"), str) and "number" in value


def chunk_documents(
    table: pa.Table, limit: int | None, one_document: bool
) -> tuple[pa.Table, list[int]]:
    """Cut documents into chunks of at most `limit` characters.

    Return the chunks and, for each chunk, the index of the row of `table` that it comes from. With
    `one_document`, the rows are already parts of a single document, such as its chapters. When a
    chunk is cut again, its parts inherit its marker, because the other chunks of the document may
    be in another table and so cannot be renumbered.
    """
    sizes = pc.utf8_length(table["text"])
    if not one_document and (not limit or (pc.max(sizes).as_py() or 0) <= limit):
        return table, list(range(len(table)))
    row_ids, texts, row_metadata = (table[name].to_pylist() for name in ("id", "text", "metadata"))
    chunks_by_row = [
        list(split_passages(text, limit)) if text and limit else [text] for text in texts
    ]
    rows = [row for row, chunks in enumerate(chunks_by_row) for _ in chunks]
    document_hash = (
        _hash("\n\n".join(filter(None, texts))) if one_document and len(rows) > 1 else None
    )

    ids: list[str] = []
    metadata: list[str | bytes] = []
    for name, text, fields, chunks in zip(row_ids, texts, row_metadata, chunks_by_row, strict=True):
        if document_hash:
            metadata += _chunk_metadata(
                fields, document_hash, range(len(ids), len(ids) + len(chunks)), len(rows)
            )
        elif len(chunks) > 1:
            metadata += _chunk_metadata(fields, _hash(text), range(len(chunks)), len(chunks))
        else:
            metadata.append(fields)
        ids += [f"{name}/{n + 1}" for n in range(len(chunks))] if len(chunks) > 1 else [name]
    new_columns = {
        "id": ids,
        "text": [chunk for chunks in chunks_by_row for chunk in chunks],
        "metadata": metadata,
    }
    other_columns = table.drop_columns(list(new_columns)).take(rows)
    return pa.table(
        new_columns | {name: other_columns[name] for name in other_columns.column_names},
        table.schema,
    ), rows


def _hash(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


def _chunk_metadata(metadata: str, document_hash: str, numbers: range, count: int) -> list[bytes]:
    """Return the JSON metadata, with a chunk marker, for each chunk of one row."""
    fields = orjson.loads(metadata)
    earlier_marker = fields.pop(CHUNK_FIELD, None)
    if earlier_marker is not None and not is_chunk_marker(earlier_marker):
        fields[f"metadata.{CHUNK_FIELD}"], earlier_marker = earlier_marker, None
    repeated = fields if len(metadata) <= _MAX_REPEATED_METADATA else {}
    return [
        orjson.dumps(
            (fields if number == numbers.start else repeated)
            | {
                CHUNK_FIELD: earlier_marker
                or {"of": document_hash, "number": number, "count": count}
            }
        )
        for number in numbers
    ]
