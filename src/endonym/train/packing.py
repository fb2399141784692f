"""A corpus as token ids in one file, which every process maps."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from endonym.data.corpus import Corpus
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.text.bulk import BulkEncoder
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.streams import Stream

_HELD_SHARE, _MOST_HELD, _LEAST_HELD = 0.01, 20_000, 200  # tokens


class Packed(NamedTuple):
    """Each document's ids and an end token."""

    path: Path
    sizes: np.ndarray

    def documents(self) -> Ragged:
        return Ragged(np.asarray(np.memmap(self.path, np.uint32, "r")), offsets_of(self.sizes))

    def held_out(self) -> np.ndarray:
        """A few whole documents to watch, the same for every seed; none of a tiny corpus."""
        room = min(_HELD_SHARE * self.sizes.sum(), _MOST_HELD)
        small = np.flatnonzero(self.sizes <= room / 2)
        drawn = np.random.RandomState(0).permutation(small)[:_MOST_HELD]
        chosen = drawn[np.cumsum(self.sizes[drawn]) <= room]
        return np.sort(chosen if self.sizes[chosen].sum() >= _LEAST_HELD else chosen[:0])


class Text(NamedTuple):
    packed: Packed
    held_out: np.ndarray

    def stream(self, start: int, seed: list[int]) -> Stream:
        return Stream(self.packed.documents(), start, seed, self.held_out)


def pack(job: Job, corpus: Corpus, encoder: BulkEncoder, end: int) -> Packed:
    place = job.place("tokens")
    tasks = [(shard, encoder, end, place / str(n)) for n, shard in enumerate(corpus.shards)]
    files, sizes = zip(*job.map("Tokenising", _tokenise, tasks), strict=True)
    (path,) = files if len(files) == 1 else job.map("Packing", _join, [(files, place / "all")])
    return Packed(path, np.concatenate([np.load(file) for file in sizes]))


def _tokenise(shard: Shard, encoder: BulkEncoder, end: int, path: Path) -> tuple[Path, Path]:
    ids, offsets = encoder.encode(shard.read(["text"])["text"].to_pylist())
    path.write_bytes(np.insert(ids, offsets[1:], end).data)
    np.save(path.with_suffix(".npy"), np.diff(offsets) + 1)
    return path, path.with_suffix(".npy")


def _join(files: tuple[Path, ...], path: Path) -> Path:
    with path.open("wb") as whole:
        for file in files:
            with file.open("rb") as part:
                shutil.copyfileobj(part, whole)
    return path
