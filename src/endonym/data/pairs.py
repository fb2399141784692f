"""The record of a translation pair, which is the same whatever layout it was read from.

A pair is a document of a corpus. Its `text` is the side in the user's language, and its metadata
holds the other side: in `english`, or in `translation` with `translation_language`.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.chunking import CHUNK_FIELD, is_chunk_marker

ENGLISH = "eng"
PAIR_FIELDS = "english|translation_language"
"""A pattern for the metadata fields of which every pair has one."""

PairUnit = Literal["word", "sentence", "paragraph"]
PairSide = Literal["text", "other"]


class OtherSide(NamedTuple):
    """What a pair's metadata says about it."""

    text: str
    language: str = ENGLISH
    unit: PairUnit = "sentence"
    """`word` marks an entry of a word list, which may be a term of several words."""
    machine_translated: PairSide | None = None
    """The side that a machine wrote, or None if people wrote both."""

    def to_metadata(self) -> dict[str, Any]:
        """Return the metadata fields that store this side. Default values are left out."""
        fields = {"translation": self.text, "translation_language": self.language}
        if self.language == ENGLISH:
            fields = {"english": self.text}
        if self.unit != "sentence":
            fields["pair_unit"] = self.unit
        if self.machine_translated:
            fields["machine_translated"] = self.machine_translated
        return fields


def other_side(metadata: dict[str, Any]) -> OtherSide | None:
    """Return the other side of a pair, or None if the metadata is not that of a pair."""
    text, language = metadata.get("english"), ENGLISH
    if not isinstance(text, str):
        text, language = metadata.get("translation"), metadata.get("translation_language", "")
    if not (isinstance(text, str) and isinstance(language, str) and language):
        return None
    if is_chunk_marker(metadata.get(CHUNK_FIELD)):  # the other side is that of the whole document
        return None
    unit, side = metadata.get("pair_unit"), metadata.get("machine_translated")
    return OtherSide(
        text,
        language,
        unit if unit in ("word", "paragraph") else "sentence",
        side if side in ("text", "other") else None,
    )


def other_sides(table: pa.Table) -> list[OtherSide | None]:
    """Return the other side of each row of a corpus, with None for the rows that are not pairs."""
    return [
        other_side(orjson.loads(metadata)) if metadata and _may_be_pair(metadata) else None
        for metadata in table["metadata"].to_pylist()
    ]


def _may_be_pair(metadata: str) -> bool:
    """Rule out most documents without the cost of parsing their metadata."""
    return '"english"' in metadata or '"translation_language"' in metadata


def find_pairs(table: pa.Table) -> dict[int, OtherSide]:
    """Return the other side of each pair in a corpus, by row. Plain documents cost very little."""
    may_be_pair = _pair_candidates(table)
    rows = np.flatnonzero(may_be_pair).tolist()
    sides = (other_side(orjson.loads(m)) for m in table["metadata"].filter(may_be_pair).to_pylist())
    return {row: side for row, side in zip(rows, sides, strict=True) if side}


def has_pairs(table: pa.Table) -> bool:
    """Return whether any row of a corpus is a pair."""
    candidates = table["metadata"].filter(_pair_candidates(table))
    return any(other_side(orjson.loads(metadata.as_py())) for metadata in candidates)


def _pair_candidates(table: pa.Table) -> pa.ChunkedArray:
    return pc.match_substring_regex(table["metadata"], f'"({PAIR_FIELDS})"').fill_null(False)


def with_other_text(metadata: str, text: str) -> str:
    """Return a pair's metadata with the text of its other side replaced."""
    fields = orjson.loads(metadata)
    fields["english" if isinstance(fields.get("english"), str) else "translation"] = text
    return orjson.dumps(fields).decode()
