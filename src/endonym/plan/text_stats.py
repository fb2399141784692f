"""A quick look at some text: how much there is, and a sample of it."""

import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.reply_language import ReplyLanguage
from endonym.data.benchmark_items import read_rows, strings_in
from endonym.data.corpus import files_of
from endonym.data.head_sample import openings, text_bytes
from endonym.data.option_checks import Usage
from endonym.data.read_options import Reading
from endonym.data.records import COMPRESSIONS, Piece, Rejection
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.plan.unreadable import Unreadable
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
    licenses: Mapping[str, float] = field(default_factory=dict)
    """The fraction of the text under each licence. The name is empty where none is given."""
    warnings: tuple[str, ...] = ()
    """About the files that it was read from."""
    usage: Usage | None = None
    """Which reading options applied, if every file was read to its end."""

    def with_licenses(self, is_kept: Callable[[str], bool]) -> "Text":
        """Return the part whose licence is kept, or all if the licences are not known."""
        if not self.licenses:
            return self
        kept = {name: fraction for name, fraction in self.licenses.items() if is_kept(name)}
        return replace(self.part(sum(kept.values())), licenses=_fractions(kept))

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
        licenses = {
            name: sum(one.bytes * one.licenses.get(name, 0) for one in (self, other))
            for name in {**self.licenses, **other.licenses}
        }
        written = self.written + other.written
        return Text(size, self.rows + other.rows, sample, written, _fractions(licenses))


def survey(source: Source, reading: Reading | None = None) -> Text:
    """Measure and sample an input, and note its licences and what cannot be read.

    The size is exact for a small input. In a large one, what was not read is judged by its size
    on disk.
    """
    pieces, began, reading = files_of(source), time.monotonic(), reading or Reading()
    if source.on_hub:
        size = sum(map(_guess, pieces))
        declared = reading.license or getattr(pieces[0].path, "license", None)
        return Text(size, size / 3000, licenses={declared: 1} if declared else {})
    read: Counter[Piece] = Counter()
    licenses: Counter[str] = Counter()
    whole, sample, rows = [], list[str](), 0
    opened, unreadable, usage = set[Piece](), Unreadable(), Usage()
    for piece, found in openings(pieces, reading, _READ, usage):
        opened.add(piece)
        if found is None:
            whole.append(piece)
        elif isinstance(found, Rejection):
            unreadable.add(piece, found)
        else:
            read[piece] += text_bytes(found)
            rows += len(found)
            licenses.update(_bytes_by_license(found))
            sample += [p for text in found["text"].to_pylist() for p in passages(text, _PASSAGE)]
        if time.monotonic() - began > _SECONDS and rows:
            break
    if not rows:
        raise UserError(
            f"No document could be read from {source.name}: {unreadable.first_cause()}."
        )
    unopened = _try_each([p for p in pieces if p not in opened], reading, unreadable, licenses)
    warnings = unreadable.warnings(source.name, len(pieces))
    if unopened:
        warnings.append(
            f"{source.name}: there was no time to open {unopened:,} of {len(pieces):,} files. "
            "`ingest` reads them all, and lists any that it cannot read."
        )

    size = known = sum(read[piece] for piece in whole)
    stored, rest = sum(piece.size for piece in whole), set(pieces).difference(whole)
    sample = _thinned(sample, 1)
    for piece in rest:
        alike = stored and piece not in read and len(whole) > len(read) / 2
        size += max(read[piece], piece.size * known // stored if alike else _guess(piece, sample))
    return Text(
        size,
        rows * size / max(read.total(), 1),
        sample,
        licenses=_fractions(licenses),
        warnings=tuple(warnings),
        usage=None if rest else usage,
    )


def _try_each(
    pieces: list[Piece], reading: Reading, unreadable: Unreadable, licenses: Counter[str]
) -> int:
    """Read the first record of files beyond the sample. Return how many there was no time for."""
    deadline = time.monotonic() + _SECONDS
    for number, piece in enumerate(pieces):
        if time.monotonic() > deadline:
            return len(pieces) - number
        _, found = next(openings([piece], reading, 1), (piece, None))
        if isinstance(found, Rejection):
            unreadable.add(piece, found)
        elif found is not None:
            licenses.update(_bytes_by_license(found))
    return 0


def _bytes_by_license(documents: pa.Table) -> dict[str, int]:
    names, sizes = documents["license"].fill_null(""), pc.binary_length(documents["text"])
    sums = pa.table({"name": names, "size": sizes}).group_by("name").aggregate([("size", "sum")])
    return dict(zip(sums["name"].to_pylist(), sums["size_sum"].to_pylist(), strict=True))


def _fractions(amounts: Mapping[str, float]) -> dict[str, float]:
    total = sum(amounts.values())
    return {name: amount / total for name, amount in amounts.items() if amount}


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
