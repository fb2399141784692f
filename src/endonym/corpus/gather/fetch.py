"""Fetch one holding into the scratch folder, up to its share of the size limit."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

import pyarrow as pa

from endonym.corpus.gather.layout import SEVERAL_LANGUAGES, Wanted, variety_of
from endonym.corpus.gather.listing import Holding
from endonym.corpus.gather.remote import MeteredFile, read_rows
from endonym.corpus.gather.rows import Record, RowConverter
from endonym.corpus.gather.steps import Gather
from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.data.jsonl_io import write_json_lines
from endonym.data.records import ReadError, Rejection
from endonym.data.rejections import RejectionLog
from endonym.data.shards import Shard, stage_shards
from endonym.pipeline.errors import first_line
from endonym.pipeline.hub import hub_failure
from endonym.pipeline.manifest import DropCounts
from endonym.text.batching import batch_by_size

_MIN_DOWNLOAD_BYTES = 2**20
_MIN_BUFFER_BYTES, _MAX_BUFFER_BYTES = 2**14, 2**22
_TABLE_BYTES = 2**19
_FULL_FRACTION, _MAX_PASSED_OVER = 0.9, 20


class DownloadFailed(Exception):
    """A request to the Hub failed. The client's own error is the `__cause__`."""


class Fetched(NamedTuple):
    """What arrived of one holding."""

    shards: list[Shard]
    conversations: Path | None
    rejected: list[Path]
    dropped: DropCounts
    source: str
    licenses: set[str]
    rows: int
    size: int
    downloaded: int
    is_complete: bool
    """Whether all of the holding was read, and the limit did not cut it short."""


Arrivals = list[tuple[Holding, Fetched]]


def download_limit(holding: Holding, share: int, max_bytes: int) -> int:
    """Return the bytes that a holding may download to fill its share.

    The rows of other languages cannot be skipped in a file that holds several, so such a holding
    may download three quarters of the whole limit.
    """
    limit = max_bytes * 3 // 4 if holding.entry.columns.language else 2 * share
    return max(limit, _MIN_DOWNLOAD_BYTES)


def fetch_holding(
    holding: Holding, share: int, needs_a_record: bool, step: Gather, folder: Path
) -> Fetched:
    """Write up to `share` bytes of a holding's records into `folder`.

    With `needs_a_record`, the shortest record that was seen is written if none fits.
    """
    shards, conversations = [], None
    with RejectionLog(folder / "rejected.parquet") as log:
        reader = _HoldingReader(holding, share, step)
        records = reader.records(log, needs_a_record)
        if holding.kind == "conversations":
            conversations = folder / "conversations.jsonl"
            write_json_lines(conversations, (record.fields for record in records))
        else:
            batches = batch_by_size(records, lambda record: record.size, _TABLE_BYTES)
            tables = (
                pa.Table.from_pylist([record.fields for record in batch], DOCUMENT_SCHEMA)
                for batch in batches
            )
            shards = list(stage_shards(tables, folder / "shard"))
    counts = reader.rows, reader.size, reader.downloaded(), reader.is_complete
    source = reader.converter.source
    return Fetched(shards, conversations, log.files(), log.tally, source, reader.licenses, *counts)


class _HoldingReader:
    """Reads a holding until its share is full. Its public attributes count what it has read."""

    def __init__(self, holding: Holding, share: int, step: Gather) -> None:
        self._holding, self._share = holding, share
        self._wanted = Wanted((step.language,), ())
        self._download_limit = download_limit(holding, share, step.max_bytes)
        self._opened: list[MeteredFile] = []
        self.converter = RowConverter(holding, step.language, step.other_language)
        self.licenses: set[str] = set()
        self.rows = self.size = 0
        self.is_complete = False

    def downloaded(self) -> int:
        """Return the bytes that were downloaded so far."""
        return sum(file.downloaded for file in self._opened)

    def records(self, log: RejectionLog, needs_a_record: bool) -> Iterator[Record]:
        """Yield the records that fit in the share, and log the rejected ones."""
        too_long: list[Record] = []
        for record in self._usable_records(log):
            if self.size + record.size <= self._share:
                yield self._counted(record)
            elif self.size >= _FULL_FRACTION * self._share or len(too_long) == _MAX_PASSED_OVER:
                break
            else:  # One whole book must not end a collection of short pages.
                too_long.append(record)
        self.is_complete = self.is_complete and not too_long
        if too_long and needs_a_record and not self.rows:
            yield self._counted(min(too_long, key=lambda record: record.size))

    def _counted(self, record: Record) -> Record:
        self.rows, self.size = self.rows + 1, self.size + record.size
        self.licenses.update(filter(None, [record.fields["license"]]))
        return record

    def _usable_records(self, log: RejectionLog) -> Iterator[Record]:
        """Yield records until the download limit is reached."""
        downloaded = 0
        for result in self._read_files():
            # Rows that have already arrived are used up before the download limit applies.
            before, downloaded = downloaded, self.downloaded()
            if downloaded > before > self._download_limit:
                return
            if isinstance(result, Rejection):
                log.add(result)
            elif result:
                yield result
        self.is_complete = True

    def _read_files(self) -> Iterator[Record | Rejection | None]:
        """Yield what each row gives, which is None for a row in another language."""
        holding, files = self._holding, list(self._holding.files)
        shuffler = Random(0) if holding.bytes > self._share else None
        if shuffler:
            shuffler.shuffle(files)
        buffer_bytes = min(max(self._share // 16, _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES)
        for file in files:
            self._opened.append(metered := MeteredFile(**vars(file)))
            rows = read_rows(metered, holding.entry, holding.files[file], shuffler, buffer_bytes)
            try:
                for result in rows:
                    if isinstance(result, ReadError):
                        yield self._rejection(file.name, result)
                    elif self._is_in_language(result[1]):
                        yield from self.converter.convert(result[1], f"{file.name}:{result[0]}")
                    else:
                        yield None
            except Exception as error:  # The Hub's client and each file's parser raise many types.
                if hub_failure(error):
                    raise DownloadFailed from error
                problem = first_line(error).rstrip(".")
                yield self._rejection(file.name, ReadError("unreadable_file", problem))

    def _is_in_language(self, row: dict[str, object]) -> bool:
        entry = self._holding.entry
        if not entry.columns.language:
            return True
        tag = str(row.get(entry.columns.language))
        if self._holding.tag != SEVERAL_LANGUAGES:
            return tag == self._holding.tag
        variety = variety_of(tag, entry)
        return bool(variety and self._wanted.is_language(variety))

    def _rejection(self, file_name: str, error: ReadError) -> Rejection:
        evidence: dict[str, object] = {"file": file_name, "problem": error.problem}
        if error.line:
            evidence["line"] = error.line
        name = f"{file_name}:{error.line}" if error.line else file_name
        return Rejection(name, self.converter.source, error.reason, evidence)
