"""Measures and samples an input in bounded time, without ingesting it."""

import time
import zlib
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.benchmark_items import nested_strings, read_rows
from endonym.data.corpus import source_files
from endonym.data.head_sample import read_file_heads, text_bytes
from endonym.data.option_checks import OptionUsage
from endonym.data.read_options import ReadOptions
from endonym.data.records import COMPRESSIONS, FileSplit, Rejection
from endonym.forecast.text_stats import TextStats, as_fractions, subsample
from endonym.forecast.unreadable import UnreadableCounts
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.text.passages import split_passages

_MAX_READ_BYTES, _MAX_READ_SECONDS = 64_000_000, 10  # for each input
_PASSAGE_CHARS = 2000
_SAMPLED_ROWS = 1000

# These are assumed of files that were not read to their end.
_TEXT_FRACTION = 0.85  # the rest is markup and metadata
_COMPRESSION_RATIO = 3
_DOCUMENT_BYTES, _ROW_BYTES = 3000, 700


def measure_text(source: Source, options: ReadOptions | None = None) -> TextStats:
    """Measure and sample a corpus, and note its licences and the files that cannot be read.

    The size is exact for a small input. For a large one, the unread part is estimated from its
    size on disk. Nothing is read of an input on the Hugging Face Hub.
    """
    files, start_time, options = source_files(source), time.monotonic(), options or ReadOptions()
    if source.on_hub:
        size = sum(map(_estimate_text_bytes, files))
        declared = options.license or getattr(files[0].path, "license", None)
        return TextStats(size, size / _DOCUMENT_BYTES, licenses={declared: 1} if declared else {})

    bytes_read: Counter[FileSplit] = Counter()
    licenses: Counter[str] = Counter()
    fully_read, sample, rows = list[FileSplit](), list[str](), 0
    opened, unreadable, usage = set[FileSplit](), UnreadableCounts(), OptionUsage()
    for file, batch in read_file_heads(files, options, _MAX_READ_BYTES, usage):
        opened.add(file)
        if batch is None:
            fully_read.append(file)
        elif isinstance(batch, Rejection):
            unreadable.add(file, batch)
        else:
            bytes_read[file] += text_bytes(batch)
            rows += len(batch)
            licenses.update(_bytes_by_license(batch))
            for text in batch["text"].to_pylist():
                sample += split_passages(text, _PASSAGE_CHARS)
        if time.monotonic() - start_time > _MAX_READ_SECONDS and rows:
            break
    if not rows:
        raise UserError(
            f"No document could be read from {source.name}: {unreadable.first_cause()}."
        )

    unopened = [file for file in files if file not in opened]
    skipped = _probe_files(unopened, options, unreadable, licenses)
    warnings = unreadable.warnings(source.name, len(files))
    if skipped:
        warnings.append(
            f"{source.name}: there was no time to open {skipped:,} of {len(files):,} files. "
            "`ingest` reads them all, and lists any that it cannot read."
        )
    sample, unfinished = subsample(sample), set(files).difference(fully_read)
    size = _extrapolate_size(bytes_read, fully_read, unfinished, sample)
    return TextStats(
        size,
        rows * size / max(bytes_read.total(), 1),
        sample,
        licenses=as_fractions(licenses),
        warnings=tuple(warnings),
        usage=None if unfinished else usage,
    )


def measure_rows(source: Source) -> TextStats:
    """Measure and sample questions or conversations. The text of all their fields counts."""
    if source.on_hub:
        size = sum(map(_estimate_text_bytes, source_files(source)))
        return TextStats(size, size / _ROW_BYTES)
    rows, size, sample = 0, 0, []
    for _, fields in read_rows(source):
        text = " ".join(value for _, value in nested_strings(fields.get("messages") or fields))
        rows, size = rows + 1, size + len(text.encode())
        if rows <= _SAMPLED_ROWS:
            sample.append(text)
    return TextStats(size, rows, subsample(sample))


def _probe_files(
    files: list[FileSplit],
    options: ReadOptions,
    unreadable: UnreadableCounts,
    licenses: Counter[str],
) -> int:
    """Read the first record of each file, and return how many files there was no time for."""
    deadline = time.monotonic() + _MAX_READ_SECONDS
    for index, file in enumerate(files):
        if time.monotonic() > deadline:
            return len(files) - index
        _, batch = next(read_file_heads([file], options, 1), (file, None))
        if isinstance(batch, Rejection):
            unreadable.add(file, batch)
        elif batch is not None:
            licenses.update(_bytes_by_license(batch))
    return 0


def _extrapolate_size(
    bytes_read: Counter[FileSplit],
    fully_read: list[FileSplit],
    unfinished: set[FileSplit],
    sample: list[str],
) -> int:
    """Return the bytes of text in all the files.

    If most of the opened files were read to their end, an unopened file is assumed to hold as
    much text per byte on disk as they do.
    """
    known_text = sum(bytes_read[file] for file in fully_read)
    known_on_disk = sum(file.size for file in fully_read)
    is_representative = known_on_disk > 0 and len(fully_read) > len(bytes_read) / 2
    total = known_text
    for file in unfinished:
        if is_representative and file not in bytes_read:
            estimate = file.size * known_text // known_on_disk
        else:
            estimate = _estimate_text_bytes(file, sample)
        total += max(bytes_read[file], estimate)
    return total


def _estimate_text_bytes(file: FileSplit, sample: list[str] | None = None) -> int:
    """Estimate a file's text from its size on disk. The sample shows how well it compresses."""
    if Path(file.name).suffix.lower() not in {*COMPRESSIONS, ".parquet"}:
        return round(file.size * _TEXT_FRACTION)
    text = "".join(sample or ()).encode()
    ratio = len(text) / len(zlib.compress(text)) if text else _COMPRESSION_RATIO
    return round(file.size * _TEXT_FRACTION * ratio)


def _bytes_by_license(documents: pa.Table) -> dict[str, int]:
    names, sizes = documents["license"].fill_null(""), pc.binary_length(documents["text"])
    sums = pa.table({"name": names, "size": sizes}).group_by("name").aggregate([("size", "sum")])
    return dict(zip(sums["name"].to_pylist(), sums["size_sum"].to_pylist(), strict=True))
