"""Opens any inputs as one corpus: an artifact as it is, raw files by reading them into shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from endonym.data.file_splits import effort, reading_tasks
from endonym.data.formats import format_of
from endonym.data.grouping import Room, repeats, string_keys
from endonym.data.head_sample import openings
from endonym.data.option_checks import Usage, check_formats, check_usage
from endonym.data.read_options import Reading
from endonym.data.records import NOTHING_LOST, Piece, Rejection
from endonym.data.rejections import RejectionLog, describe
from endonym.data.shards import Shard, stage
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Tally
from endonym.pipeline.sources import Source
from endonym.text.ragged import offsets_of

GENERATED = "data.jsonl"


@dataclass(frozen=True)
class Corpus:
    """Documents in a fixed order, and what could not be read on the way."""

    shards: list[Shard]
    unread: Tally
    licenses: list[str]

    def starts(self) -> np.ndarray:
        """The number of each shard's first document, and then the number of documents."""
        return offsets_of(np.array([shard.rows for shard in self.shards]))


class _Read(NamedTuple):
    shards: list[Shard]
    unread: Tally
    licenses: set[str]
    written: list[Path]
    usage: Usage


class _Unread(NamedTuple):
    pieces: list[Piece]
    max_bytes: int | None


def open_corpus(
    job: Job,
    sources: Sequence[Source],
    reading: Reading | None = None,
    *,
    whole: bool = False,
    as_files: bool = False,
    english: Sequence[Source] = (),
    max_bytes: int | None = None,
) -> Corpus:
    """The documents of `sources`, in order.

    What cannot be read is written to the artifact's `rejected/`. With `whole` it is an error
    instead: a benchmark or a held-out set with holes would give a wrong result unnoticed.
    With `as_files`, `reading` applies to artifacts too. `english` is aligned with `sources`.
    With `max_bytes`, only about so much of the files is read.
    """
    place = job.place("read")
    rejected = place if whole else job.out / "rejected"
    plan = [
        part
        for source, other in zip_longest(sources, english)
        for part in _plan(source, as_files, other, max_bytes and max_bytes // len(sources) + 1)
    ]
    reading = reading or Reading()
    pieces = [piece for part in plan if isinstance(part, _Unread) for piece in part.pieces]
    check_formats(pieces, reading)
    tasks = [
        (part, reading, place / f"{n}", rejected / f"{place.name}-{n:05}.parquet")
        for n, part in enumerate(plan)
        if isinstance(part, _Unread)
    ]
    in_python = any(effort(piece) > 1 for piece in pieces)
    done = iter(job.map("Reading", _read, tasks, in_python=in_python))
    parts = [part if isinstance(part, _Read) else next(done) for part in plan]
    met = {file for part in parts for file in part.usage.files}
    # A file that `max_bytes` left unread may be the one that an option is for.
    if met and (not max_bytes or all(str(p.path) in met for p in pieces if format_of(p))):
        check_usage([part.usage for part in parts], reading)
    corpus = Corpus(
        [shard for part in parts for shard in part.shards],
        Tally.sum(part.unread for part in parts),
        sorted({name for part in parts for name in part.licenses}),
    )
    _check(corpus, ", ".join(source.name for source in sources), whole)
    return corpus


def _check(corpus: Corpus, name: str, whole: bool) -> None:
    reasons = list(corpus.unread.dropped)
    if corpus.shards:
        reasons = [reason for reason in reasons if whole and reason not in NOTHING_LOST]
    elif not reasons:
        raise UserError(f"{name} holds no documents.")
    if reasons:
        fault = describe(reasons[0], corpus.unread.examples[reasons[0]][0])
        if not corpus.shards:
            raise UserError(f"No document could be read from {name}: {fault}.")
        raise UserError(
            f"{name} must be read whole, but some of it is {fault}. "
            "Mend that, or pass the folder that `endonym ingest` makes of it."
        )


def _shard_files(source: Source) -> dict[str, Path]:
    """The files of a corpus that endonym wrote."""
    assert source.manifest
    paths = {name: source.path / name for name in source.files}
    files = {name: path for name, path in paths.items() if path.parent.name == "data"}
    parts = sorted({name.partition("/")[0] for name in files if name.count("/") > 1})
    if parts:
        raise UserError(
            f"{source.path} holds several sets. Name one, as in {source.name}/{parts[0]}: "
            f"it has {', '.join(parts)}."
        )
    if not files:
        raise UserError(f"{source.path} is the result of '{source.manifest.kind}', not a corpus.")
    return files


def _plan(
    source: Source, as_files: bool, english: Source | None, max_bytes: int | None
) -> list[_Read | _Unread]:
    """Shards that are ready, or files to read."""
    if source.manifest and not as_files:
        paths = _shard_files(source).values()
        shards = [Shard.stored(path) for path in paths]
        return [_Read(shards, Tally(), set(source.manifest.licenses), [], Usage())]
    pieces = files_of(source)
    if english:
        if len(originals := files_of(english)) != len(pieces):
            raise UserError(
                f"{source.name} and {english.name} must hold as many files as each other."
            )
        pieces = [
            replace(piece, english=other) for piece, other in zip(pieces, originals, strict=True)
        ]
    return [_Unread(some, max_bytes) for some in ([pieces] if max_bytes else reading_tasks(pieces))]


def is_corpus(source: Source) -> bool:
    """Whether it is an artifact of documents, and not raw files, a suite or generated rows."""
    is_of_documents = source.manifest and source.manifest.kind != "suite"
    return bool(is_of_documents) and GENERATED not in source.files


def files_of(source: Source) -> list[Piece]:
    """The files that hold a source's records."""
    if source.manifest and source.manifest.kind == "suite":
        return [Piece(path, name) for name, path in source.files.items() if path.suffix == ".jsonl"]
    if source.manifest and not is_corpus(source):
        return [Piece(source.path / GENERATED, GENERATED)]
    files = _shard_files(source) if source.manifest else source.files
    return [Piece(path, name) for name, path in files.items()]


def _read(part: _Unread, reading: Reading, stem: Path, rejected: Path) -> _Read:
    usage = Usage()
    with RejectionLog(rejected) as log:
        shards = list(stage(_tables(part, reading, log, usage), stem))
    licenses = {name for shard in shards for name in licenses_in(shard.read(["license"]))}
    return _Read(shards, log.tally, licenses, log.files(), usage)


def _tables(part: _Unread, reading: Reading, log: RejectionLog, usage: Usage) -> Iterator[pa.Table]:
    for _, found in openings(part.pieces, reading, part.max_bytes, usage):
        if isinstance(found, Rejection):
            log.add(found)
        elif found is not None:
            yield found


def licenses_in(documents: pa.Table) -> list[str]:
    """The licences that these documents name."""
    return list(documents["license"].drop_null().unique().to_pylist())


def with_unique_ids(job: Job, corpus: Corpus) -> Corpus:
    """The same corpus, in which the second `a` is `a#2`: evidence must name one document."""
    shards, starts = list(corpus.shards), corpus.starts()
    while True:  # again, in case some `a#2` was there already
        place = job.place("ids")
        tasks = [(shard, place / f"{n}.npy") for n, shard in enumerate(shards)]
        keys = map(np.load, job.map("Checking ids", _id_keys, tasks))
        later, firsts = repeats(keys, starts[-1], Room(job.memory, place))
        if not len(later):
            break
        order = np.lexsort([later, firsts])
        later, firsts = later[order], firsts[order]
        copies = np.zeros(starts[-1], np.int32)
        copies[later] = np.arange(len(later)) - np.searchsorted(firsts, firsts) + 2
        touched = np.unique(np.searchsorted(starts, later, side="right") - 1)
        renames = [(shards[n], copies[starts[n] : starts[n + 1]], place / str(n)) for n in touched]
        for n, shard in zip(touched, job.map("Numbering ids", _renamed, renames), strict=True):
            shards[n] = shard
    return Corpus(shards, corpus.unread, corpus.licenses)


def _id_keys(shard: Shard, path: Path) -> Path:
    np.save(path, string_keys(shard.read(["id"])["id"]))
    return path


def _renamed(shard: Shard, copies: np.ndarray, stem: Path) -> Shard:
    table = shard.read()
    pairs = zip(table["id"].to_pylist(), copies.tolist(), strict=True)
    ids = pa.array([f"{name}#{copy}" if copy else name for name, copy in pairs])
    return next(stage([table.set_column(0, "id", ids)], stem))
