"""A quick look at some text: how much there is, and a sample of it."""

import time
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from endonym.checks.reply_language import ReplyLanguage
from endonym.data.corpus import files_of
from endonym.data.items import read_rows, strings_in
from endonym.data.openings import openings, text_bytes
from endonym.data.reading import Reading
from endonym.data.records import COMPRESSIONS, Piece, Rejection
from endonym.data.rejections import describe
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Example
from endonym.pipeline.sources import Source
from endonym.text.batching import by_size
from endonym.text.passages import passages

_READ, _SECONDS = 64_000_000, 10  # the most that a survey reads, and takes
_SAMPLE, _PASSAGE = 400_000, 2000  # characters
_TELLING = 500  # characters, in which a language shows
_SHARE_OF_TEXT, _PACKED = 0.85, 3  # of a file that was not read to its end


@dataclass(frozen=True)
class Text:
    """Documents or rows that are there, or that a step is expected to make."""

    bytes: float = 0
    rows: float = 0
    sample: list[str] = field(default_factory=list)
    written: float = 0
    """Of a task: the tokens that a model must write for it."""

    def part(self, share: float) -> "Text":
        return replace(self, bytes=self.bytes * share, rows=self.rows * share)

    def up_to(self, size: float | None) -> "Text":
        return self.part(min(1, size / max(self.bytes, 1))) if size else self

    def in_language(self, code: str) -> "Text":
        """As much as the sample says is."""
        check, sample = ReplyLanguage(code, []), map("\n".join, by_size(self.sample, len, _TELLING))
        own = list(filter(check.in_language, sample))
        share = len("".join(own).encode()) / max(1, len("\n".join(self.sample).encode()))
        return replace(self.part(share), sample=own) if self.sample else self

    def __add__(self, other: "Text") -> "Text":
        """Each keeps its share of the sample."""
        size = self.bytes + other.bytes
        sample = [
            t for one in (self, other) for t in _thinned(one.sample, one.bytes / max(size, 1))
        ]
        return Text(size, self.rows + other.rows, sample, self.written + other.written)


def survey(source: Source, reading: Reading | None = None) -> Text:
    """Exact for a small input. For a large one, what was not read is judged by its size on disk."""
    pieces, began = files_of(source), time.monotonic()
    if source.on_hub:
        return Text(size := sum(map(_guess, pieces)), size / 3000)
    read: Counter[Piece] = Counter()
    whole, sample, rows, fault = [], list[str](), 0, ""
    for piece, found in openings(pieces, reading or Reading(), _READ):
        if found is None:
            whole.append(piece)
        elif isinstance(found, Rejection):
            fault = fault or describe(found.reason, Example(id=found.id, evidence=found.evidence))
        else:
            read[piece] += text_bytes(found)
            rows += len(found)
            sample += [p for text in found["text"].to_pylist() for p in passages(text, _PASSAGE)]
        if time.monotonic() - began > _SECONDS and rows:
            break
    if not rows:
        raise UserError(f"No document could be read from {source.name}: {fault or 'it is empty'}.")
    size = known = sum(read[piece] for piece in whole)
    stored, rest = sum(piece.size for piece in whole), set(pieces).difference(whole)
    sample = _thinned(sample, 1)
    for piece in rest:
        alike = stored and piece not in read and len(whole) > len(read) / 2
        size += max(read[piece], piece.size * known // stored if alike else _guess(piece, sample))
    return Text(size, rows * size / max(read.total(), 1), sample)


def survey_rows(source: Source) -> Text:
    """Of questions or conversations, in which all fields count."""
    if source.on_hub:
        return Text(size := sum(map(_guess, files_of(source))), size / 700)
    count, size, sample = 0, 0, []
    for _, fields in read_rows(source):
        text = " ".join(text for _, text in strings_in(fields.get("messages") or fields))
        count, size = count + 1, size + len(text.encode())
        sample += [text] if count <= 1000 else []
    return Text(size, count, _thinned(sample, 1))


def _guess(piece: Piece, sample: list[str] | None = None) -> int:
    if Path(piece.name).suffix.lower() not in {*COMPRESSIONS, ".parquet"}:
        return round(piece.size * _SHARE_OF_TEXT)
    text = "".join(sample or ()).encode()
    return round(
        piece.size * _SHARE_OF_TEXT * (len(text) / len(zlib.compress(text)) if text else _PACKED)
    )


def _thinned(texts: list[str], share: float) -> list[str]:
    return texts[:: 1 + int(sum(map(len, texts)) / max(share * _SAMPLE, 1))]
