"""Finds the document that each row of a corpus comes from, as it was before it was cut.

`split` decides by the hash of that document. `ingest` records it in the pieces that it cuts.
`boilerplate` records it too, because what it cuts depends on the other documents.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from endonym.data.chunking import PIECE, is_piece_mark
from endonym.data.grouping import string_keys
from endonym.pipeline.lineage import lineage
from endonym.pipeline.sources import Source

ORIGINAL = "before_boilerplate"
"""The metadata field: `{"chars": the text's length, "hash": its hash, unless it is a piece}`."""

_HASH = re.compile(r"[0-9a-f]{16}")
_PIECE_ID = re.compile(r"(.*)/([1-9]\d{0,6})")


class Origins(NamedTuple):
    """Arrays of uint64, with an entry for each row."""

    document: np.ndarray
    """The hash of the whole document's text."""
    number: np.ndarray
    """Which piece of the document the row is, from 0."""
    pieces: np.ndarray
    """How many pieces the document was cut into; 1 if the row is all of it."""
    chars: np.ndarray
    """The row's length before `boilerplate`."""


def origins_of(table: pa.Table) -> Origins:
    """Read the origins from the `text` and `metadata` columns."""
    found = Origins(
        string_keys(table["text"]),
        np.zeros(len(table), np.uint64),
        np.ones(len(table), np.uint64),
        np.asarray(pc.utf8_length(table["text"])).astype(np.uint64),
    )
    marked = pc.match_substring_regex(table["metadata"], f'"({PIECE}|{ORIGINAL})"').fill_null(False)
    rows = np.flatnonzero(marked).tolist()
    for row, metadata in zip(rows, table["metadata"].filter(marked).to_pylist(), strict=True):
        fields = orjson.loads(metadata)
        if piece := _piece(fields):
            found.document[row] = _as_number(piece["of"])
            found.number[row], found.pieces[row] = piece["number"], piece["count"]
        if original := _original(fields):
            found.chars[row] = original["chars"]
            if "hash" in original:  # it was whole then; any pieces were cut later
                found.document[row] = _as_number(str(original["hash"]))
                found.chars[row] //= found.pieces[row]
    return found


def with_originals(table: pa.Table) -> list[bytes]:
    """Return each row's metadata with its text's present hash and length. Earlier ones stay."""
    origins, marked = origins_of(table), []
    columns = table["metadata"].to_pylist(), origins.document.tolist(), origins.chars.tolist()
    for metadata, document, chars in zip(*columns, strict=True):
        fields = orjson.loads(metadata or "{}")
        whole = {} if _piece(fields) else {"hash": f"{document:016x}"}
        fields.setdefault(ORIGINAL, {"chars": chars, **whole})
        marked.append(orjson.dumps(fields))
    return marked


def with_new_hashes(table: pa.Table, renamed: dict[str, str]) -> list[str | bytes | None]:
    """Return each row's metadata with hashes of its present text in place of the recorded ones.

    A hash of the text before `redact` would let a masked phone number be found by trial. The
    pieces of a document still share one hash: `renamed` holds those chosen so far.
    """
    changed: list[str | bytes | None] = []
    for metadata, text in zip(table["metadata"].to_pylist(), table["text"], strict=True):
        fields = orjson.loads(metadata or "{}")
        marks = ((_piece(fields), "of"), (_original(fields), "hash"))
        hashed = [(mark, name) for mark, name in marks if mark and name in mark]
        for mark, name in hashed:
            own = xxh3_64_hexdigest(text.as_py().encode())
            mark[name] = renamed.setdefault(str(mark[name]), own)
        changed.append(orjson.dumps(fields) if hashed else metadata)
    return changed


def uniform(documents: np.ndarray, seed: int = 0) -> np.ndarray:
    """Turn each document's hash into a number that is uniform between 0 and 1."""
    values = pa.chunked_array([pa.array(documents).view(pa.binary(8))])
    return (string_keys(values, seed) >> np.uint64(11)) / 2.0**53


def unmarked_piece_size(sources: Sequence[Source]) -> int | None:
    """The `max_chars` of an earlier `ingest` of version 1, whose pieces have no mark."""
    manifests = (entry.manifest for entry in lineage([one for one in sources if one.artifact]))
    sizes = [m.settings.get("max_chars") for m in manifests if (m.kind, m.version) == ("ingest", 1)]
    return min(filter(None, sizes), default=None)


def with_unmarked_pieces(origins: Origins, tables: Iterable[pa.Table], size: int) -> Origins:
    """Recognise pieces of at most `size` characters by their ids, which end in /1, /2 and so on.

    The ids of separate documents may end that way too. So pieces must also agree in their source,
    URL and date, and must not be much shorter than `size` on average.
    """
    stems, numbers = np.zeros((2, len(origins.document)), np.uint64)
    rows = (row for table in tables for row in zip(*table.to_pydict().values(), strict=True))
    for at, (name, *others) in enumerate(rows):
        if origins.pieces[at] == 1 and (found := _PIECE_ID.fullmatch(name)):
            stems[at] = xxh3_64_intdigest(orjson.dumps([found[1], *others]))
            numbers[at] = int(found[2]) - 1
    _, group, present = np.unique(stems, return_inverse=True, return_counts=True)
    last = np.zeros(len(present), np.uint64)
    np.maximum.at(last, group, numbers)
    is_piece = (stems > 0) & (8 * np.bincount(group, origins.chars) >= size * present)[group]
    return Origins(
        np.where(is_piece, stems, origins.document),
        np.where(is_piece, numbers, origins.number),
        np.where(is_piece, last[group] + np.uint64(1), origins.pieces),
        origins.chars,
    )


def _piece(fields: dict[str, Any]) -> dict[str, Any] | None:
    piece = fields.get(PIECE, {})
    is_valid = is_piece_mark(piece) and _is_count(piece["number"]) and _is_count(piece.get("count"))
    return piece if is_valid and piece["number"] < piece["count"] else None


def _original(fields: dict[str, Any]) -> dict[str, Any] | None:
    original = fields.get(ORIGINAL)
    return original if isinstance(original, dict) and _is_count(original.get("chars")) else None


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 0


def _as_number(written: str) -> int:
    return int(written, 16) if _HASH.fullmatch(written) else xxh3_64_intdigest(written.encode())
