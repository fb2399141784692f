"""Finds the copies in a whole corpus, while no worker holds more than a shard's worth of it.

1. Each shard is sketched: its shingles and band keys go to disk.
2. Exact copies are set aside, so that a page seen a million times costs no more than one.
3. Documents that share a band key are linked. No copy can cross from one group to another.
4. Batches of whole groups are judged side by side, the longest documents first.
"""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from endonym.corpus.dedup.minhash import (
    HASHES,
    Verdicts,
    band_keys,
    band_width,
    gather,
    join,
    judge,
)
from endonym.data.corpus_writer import Drop
from endonym.data.grouping import Room, repeats
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.text.characters import characters
from endonym.text.ngrams import shingles
from endonym.text.ragged import Ragged, offsets_of

_BATCH = 2**21  # shingles
_IN_MEMORY = 2**24  # shingles; a larger group is judged from a mapped file


class Copies(NamedTuple):
    """Documents that copy a kept one. All are numbered through the shards; `rows` ascends."""

    rows: np.ndarray
    keepers: np.ndarray
    similarity: np.ndarray
    exact: np.ndarray
    keeper_ids: pa.Array

    def where(self, chosen: np.ndarray) -> "Copies":
        """The copies at these positions."""
        return Copies(*(column.take(chosen) for column in self))

    def within(self, start: int, end: int) -> "Copies":
        """The copies in one shard, numbered from its start."""
        copies = self.where(np.arange(*np.searchsorted(self.rows, [start, end])))
        return copies._replace(rows=copies.rows - start)

    def drops(self, exact_reason: str, near_reason: str) -> list[Drop]:
        """Each copy with its evidence."""
        columns = (self.rows, self.exact, self.similarity.round(4), self.keeper_ids)
        return [
            Drop(row, exact_reason if exact else near_reason, {"kept": kept, "similarity": score})
            for row, exact, score, kept in zip(*(c.tolist() for c in columns), strict=True)
        ]


class _Sketch(NamedTuple):
    shingles: Path
    documents: int
    facts: Path
    """An array with a column for each document. Its rows are those named below."""

    def fact(self, row: int) -> np.ndarray:
        return np.fromfile(self.facts, np.uint64, self.documents, offset=8 * row * self.documents)


_SHINGLE_COUNT, _LENGTH, _EXACT_KEY, _FIRST_BAND = range(4)


class Sketches(NamedTuple):
    """A corpus, ready to be searched for copies."""

    shards: Sequence[Shard]
    files: list[_Sketch]
    threshold: float


def sketch(
    job: Job, shards: Sequence[Shard], threshold: float, zero_digits: bool = False
) -> Sketches:
    """Write each shard's shingles and keys to scratch files."""
    place, width = job.place("sketches"), band_width(threshold)
    tasks = [(shard, place / str(n), width, zero_digits) for n, shard in enumerate(shards)]
    return Sketches(shards, job.map("Sketching", _sketch, tasks), threshold)


def find_copies(job: Job, sketched: Sketches, protected: np.ndarray) -> Copies:
    """Every document that is at least the threshold similar to a kept one.

    `protected` documents are always kept. Of the others, the longer is kept, then the earlier.
    """
    shards, sketches, threshold = sketched
    starts = offsets_of(np.array([shard.rows for shard in shards]))
    ranked = np.lexsort([-_fact(sketches, _LENGTH).astype(np.int64), ~protected])

    exact_keys, room = _fact(sketches, _EXACT_KEY)[ranked], Room(job.memory, job.scratch)
    twins, originals = (ranked[at] for at in repeats([exact_keys], len(ranked), room))
    distinct = np.ones(len(ranked), bool)
    distinct[twins] = False
    groups = _link(job, sketches, distinct, HASHES // band_width(threshold))
    keeper, similarity = _judge_groups(job, sketches, starts, groups, ranked, protected, threshold)

    # An exact copy goes with its original: to the document that the original copies, if any.
    twins, originals = twins[~protected[twins]], originals[~protected[twins]]
    exact = np.zeros(len(ranked), bool)
    exact[twins] = keeper[originals] < 0
    keeper[twins] = np.where(exact[twins], originals, keeper[originals])
    similarity[twins] = np.where(exact[twins], 1.0, similarity[originals])
    rows = np.flatnonzero(keeper >= 0)
    ids = _ids(job, shards, starts, keeper[rows])
    return Copies(rows, keeper[rows], similarity[rows], exact[rows], ids)


def _sketch(shard: Shard, stem: Path, width: int, zero_digits: bool) -> _Sketch:
    files = _Sketch(stem.with_suffix(".shingles"), shard.rows, stem.with_suffix(".facts"))
    facts = []
    with files.shingles.open("wb") as file:
        for texts in characters(shard.read(["text"])["text"]):
            hashes = shingles(texts, zero_digits)
            file.write(hashes.values.data)
            sizes = np.array([hashes.sizes(), texts.sizes()], np.uint64)
            facts.append(np.vstack([sizes, band_keys(hashes, width)]))
    files.facts.write_bytes(np.hstack(facts).data)
    return files


def _fact(sketches: list[_Sketch], row: int) -> np.ndarray:
    return np.concatenate([sketch.fact(row) for sketch in sketches])


def _link(job: Job, sketches: list[_Sketch], distinct: np.ndarray, bands: int) -> np.ndarray:
    """Each document's group, named by its first member."""
    place = job.place("links")
    np.save(place / "distinct.npy", distinct)
    tasks = [(sketches, band, Room(job.memory, place)) for band in range(bands)]
    parent = np.arange(len(distinct))
    for path in job.map("Finding candidates", _link_band, tasks):
        join(parent, *np.load(path))
    while not np.array_equal(parent, roots := parent[parent]):
        parent = roots
    return parent


def _link_band(sketches: list[_Sketch], band: int, room: Room) -> Path:
    distinct = np.load(room.spill / "distinct.npy")
    masks = np.split(distinct, np.cumsum([sketch.documents for sketch in sketches]))
    keys = (s.fact(_FIRST_BAND + band)[mask] for s, mask in zip(sketches, masks, strict=False))
    pairs = np.array(repeats(keys, int(distinct.sum()), room))
    np.save(path := room.spill / f"{band}.npy", np.flatnonzero(distinct)[pairs])
    return path


def _judge_groups(
    job: Job,
    sketches: list[_Sketch],
    starts: np.ndarray,
    groups: np.ndarray,
    ranked: np.ndarray,
    protected: np.ndarray,
    threshold: float,
) -> Verdicts:
    contested = (np.bincount(groups) > 1) & (np.bincount(groups, ~protected) > 0)
    members = ranked[contested[groups[ranked]]]
    members = members[np.argsort(groups[members], kind="stable")]
    sizes = _fact(sketches, _SHINGLE_COUNT).astype(np.int64)
    offsets = offsets_of(sizes)

    firsts = np.flatnonzero(np.diff(groups[members], prepend=-1))
    work_before = offsets_of(sizes[members] + HASHES)[firsts]
    cuts = [*firsts[np.unique(work_before // _BATCH, return_index=True)[1]], len(members)]
    batches = [members[start:end] for start, end in pairwise(cuts)]
    files, place = [sketch.shingles for sketch in sketches], job.place("groups")
    tasks = []
    for n, rows in enumerate(batches):
        shard = np.searchsorted(starts, rows, side="right") - 1
        spans = np.array([shard, offsets[rows] - offsets[starts[shard]], sizes[rows]])
        tasks.append((files, spans, protected[rows], threshold, place / str(n)))

    verdicts = Verdicts(np.full(len(groups), -1), np.zeros(len(groups)))
    for rows, found in zip(batches, job.map("Comparing", _judge_batch, tasks), strict=True):
        verdicts.keeper[rows] = np.where(found.keeper < 0, -1, rows[found.keeper])
        verdicts.similarity[rows] = found.similarity
    return verdicts


def _judge_batch(
    files: list[Path], spans: np.ndarray, protected: np.ndarray, threshold: float, spill: Path
) -> Verdicts:
    shard, begins, sizes = spans
    offsets = offsets_of(sizes)
    if offsets[-1] > _IN_MEMORY:
        values = np.memmap(spill, np.uint64, "w+", shape=offsets[-1]).view(np.ndarray)
    else:
        values = np.empty(offsets[-1], np.uint64)
    order = np.argsort(shard)
    for rows in np.split(order, np.flatnonzero(np.diff(shard[order])) + 1):
        source = np.memmap(files[shard[rows[0]]], np.uint64, "r").view(np.ndarray)
        gather(source, begins[rows], rows, values, offsets)
    return judge(Ragged(values, offsets), protected, threshold)


def _ids(job: Job, shards: Sequence[Shard], starts: np.ndarray, rows: np.ndarray) -> pa.Array:
    wanted, positions = np.unique(rows, return_inverse=True)
    parts = np.split(wanted, np.searchsorted(wanted, starts[1:-1]))
    tasks = [(shard, parts[n] - starts[n]) for n, shard in enumerate(shards)]
    return pa.concat_arrays(job.map("Naming", _shard_ids, tasks)).take(positions)


def _shard_ids(shard: Shard, rows: np.ndarray) -> pa.Array:
    return shard.read(["id"])["id"].take(rows).combine_chunks().cast(pa.large_string())
