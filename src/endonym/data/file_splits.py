"""Cuts files into tasks of about equal effort. The number of workers plays no part."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path

from endonym.data.file_io import cut_at_lines
from endonym.data.formats import format_of
from endonym.data.formats.parquet import cut_at_row_groups
from endonym.data.records import COMPRESSIONS, Piece
from endonym.data.shards import SHARD_BYTES

_FILE_COST = 2**14  # what opening a small file costs, in bytes of a large one


def reading_tasks(files: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Small files together, and large ones in parts where their format allows it."""
    task: list[Piece] = []
    size = 0
    for piece in files:
        if parts := _in_parts(piece):
            yield from [task] if task else []
            yield from ([part] for part in parts)
            task, size = [], 0
            continue
        task.append(piece)
        packed = piece.path.suffix.lower() in {*COMPRESSIONS, ".parquet"}
        size += _FILE_COST + piece.size * effort(piece) * (4 if packed else 1)
        if size >= SHARD_BYTES:
            yield task
            task, size = [], 0
    yield from [task] if task else []


def effort(piece: Piece) -> int:
    """The time that a byte of this file takes, next to one of JSON Lines."""
    return kind.effort if (kind := format_of(piece)) else 0


def _in_parts(piece: Piece) -> list[Piece]:
    ending = piece.path.suffix.lower()
    if piece.size <= SHARD_BYTES or piece.english:
        return []
    if ending == ".parquet":
        return cut_at_row_groups(piece, 4 * SHARD_BYTES)
    if ending in (".jsonl", ".ndjson") and isinstance(piece.path, Path):
        with piece.path.open("rb") as file:  # in UTF-8, and not one long list
            if file.read(8).removeprefix(codecs.BOM_UTF8).startswith(b'{"'):
                return list(cut_at_lines(piece, SHARD_BYTES))
    return []
