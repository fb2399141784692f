"""A corpus as token ids in one file, which every process maps."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.chunking import PIECE
from endonym.data.composition import COLUMNS, Composition
from endonym.data.corpus import Corpus
from endonym.data.grouping import string_keys
from endonym.data.shards import Shard
from endonym.pipeline.digests import file_digest
from endonym.pipeline.job import Job
from endonym.pipeline.progress import say
from endonym.text.fast_tokenize import BulkEncoder
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.text_dataset import Stream, Tail

_HELD_SHARE, _MOST_HELD, _LEAST_HELD = 0.01, 20_000, 200  # tokens
_CUT_FROM = rf'"{PIECE}":\s*\{{[^{{}}]*"of":\s*"(?P<of>[^"]+)"'

_Written = dict[Path, str]
"""The files that a task wrote, each with its hash."""


class Packed(NamedTuple):
    """Each document's ids and an end token."""

    path: Path
    sizes: np.ndarray

    def documents(self) -> Ragged:
        return Ragged(np.asarray(np.memmap(self.path, np.uint32, "r")), offsets_of(self.sizes))

    def held_out(self, originals: np.ndarray) -> np.ndarray:
        """Return the rows to hold out: the same for every seed, and none of a tiny corpus.

        Rows with the same number in `originals` are pieces of one document, and go together.
        """
        sizes = np.bincount(originals, self.sizes).astype(np.int64)
        room = self._room()
        small = np.flatnonzero(sizes <= room / 2)
        drawn = np.random.RandomState(0).permutation(small[sizes[small] > 0])[:_MOST_HELD]
        chosen = drawn[np.cumsum(sizes[drawn]) <= room]
        enough = sizes[chosen].sum() >= _LEAST_HELD
        return np.flatnonzero(np.isin(originals, chosen if enough else chosen[:0]))

    def last_stretch(self, originals: np.ndarray) -> "Text":
        """Hold out the end of the longest document, for a corpus that has only long ones."""
        room, longest = self._room(), np.bincount(originals, self.sizes).argmax()
        rows = np.flatnonzero(originals == longest)[::-1]
        whole = np.sort(rows[np.cumsum(self.sizes[rows]) <= room])
        if self.sizes[whole].sum() >= _LEAST_HELD:
            return Text(self, whole)
        row = rows[self.sizes[rows].argmax()]
        size = min(int(room), int(self.sizes[row]) // 2)
        return Text(self, rows[:0], Tail(int(row), size) if size >= _LEAST_HELD else None)

    def _room(self) -> float:
        return float(min(_HELD_SHARE * self.sizes.sum(), _MOST_HELD))


class Text(NamedTuple):
    packed: Packed
    held_out: np.ndarray
    tail: Tail | None = None
    """The end of one more row, which is held out too."""

    def stream(self, start: int, seed: list[int]) -> Stream:
        return Stream(self.packed.documents(), start, seed, self.held_out, self.tail)


def originals_of(corpus: Corpus) -> np.ndarray:
    """Return, for each row, the first row that was cut from the same document, or else itself."""
    rows, keys = [], []
    for shard, start in zip(corpus.shards, corpus.starts(), strict=False):
        found = pc.extract_regex(shard.read(["metadata"])["metadata"], _CUT_FROM)
        hashes = pc.struct_field(found, "of")
        rows.append(start + np.flatnonzero(np.asarray(hashes.is_valid())))
        keys.append(string_keys(hashes.drop_null()))
    pieces, originals = np.concatenate(rows), np.arange(corpus.starts()[-1])
    _, firsts, groups = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
    originals[pieces] = pieces[firsts[groups]]
    return originals


def count_trained(
    composition: Composition, corpus: Corpus, tokens: np.ndarray, rehearsers: set[str]
) -> None:
    """Add the documents that are trained on, given how many `tokens` of each are."""
    for shard, some in by_shard(corpus, tokens):
        table = shard.read(COLUMNS).append_column("tokens", pa.array(some))
        composition.add_documents(table.filter(some > 0), rehearsers)


def by_shard(corpus: Corpus, values: np.ndarray) -> Iterator[tuple[Shard, np.ndarray]]:
    """Pair each shard with its part of an array that has a value for each document."""
    return zip(corpus.shards, np.split(values, corpus.starts()[1:-1]), strict=True)


def pack(job: Job, corpus: Corpus, encoder: BulkEncoder, end: int) -> Packed:
    place = job.place("tokens")
    tasks = [(shard, encoder, end, place / str(n)) for n, shard in enumerate(corpus.shards)]
    files, sizes = zip(*_checked(job, "Tokenising", _tokenise, tasks), strict=True)
    if len(files) > 1:
        (files,) = _checked(job, "Packing", _join, [(files, place / "all")])
    return Packed(files[0], np.concatenate([np.load(file) for file in sizes]))


def _checked(
    job: Job, label: str, task: Callable[..., _Written], arguments: Sequence[tuple[Any, ...]]
) -> list[tuple[Path, ...]]:
    """Run the tasks, and run again any whose files were damaged while the step was stopped."""
    done = job.map(label, task, arguments)
    for written, values in zip(done, arguments, strict=True):
        if any(file_digest(path) != digest for path, digest in written.items()):
            say("A file of tokens is damaged, so it is made again")
            task(*values)
    return [tuple(written) for written in done]


def _tokenise(shard: Shard, encoder: BulkEncoder, end: int, path: Path) -> _Written:
    ids, offsets = encoder.encode(shard.read(["text"])["text"].to_pylist())
    path.write_bytes(np.insert(ids, offsets[1:], end).data)
    np.save(path.with_suffix(".npy"), np.diff(offsets) + 1)
    return {file: file_digest(file) for file in (path, path.with_suffix(".npy"))}


def _join(files: tuple[Path, ...], path: Path) -> _Written:
    with path.open("wb") as whole:
        for file in files:
            with file.open("rb") as part:
                shutil.copyfileobj(part, whole)
    return {path: file_digest(path)}
