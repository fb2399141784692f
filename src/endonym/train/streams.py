"""A stream: one corpus as tokens on disk, read as an endless run of shuffled epochs."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from endonym.data.corpus import Corpus
from endonym.data.shards import Shard
from endonym.model.load import Vocabulary
from endonym.pipeline.job import Job
from endonym.text.ragged import Ragged, offsets_of
from endonym.text.tokens import encode


class Rows(NamedTuple):
    """Tokens to read, tokens to predict, and positions that restart with each document.

    The restarts tell the model to keep each document's attention to itself.
    """

    inputs: np.ndarray
    targets: np.ndarray
    positions: np.ndarray


class Stream:
    """Documents end to end. Each is predicted from the start token on, up to its end token."""

    def __init__(self, documents: Ragged, start: int, seed: list[int]) -> None:
        self.documents, self.start, self.seed = documents, start, seed
        self.tokens = len(documents.values)
        self._epoch = -1

    def row(self, number: int, context: int) -> Rows:
        """The same row for the same number, whatever was read before."""
        inputs, targets, positions = [], [], []
        for document, begin, end in self._spans(number * context, (number + 1) * context):
            first = document[begin - 1] if begin else self.start
            inputs.append(np.append(first, document[begin : end - 1]))
            targets.append(document[begin:end])
            positions.append(np.arange(end - begin))
        return Rows(*(np.concatenate(x, dtype=np.int64) for x in (inputs, targets, positions)))

    def _spans(self, at: int, until: int) -> Iterator[tuple[np.ndarray, int, int]]:
        while at < until:
            epoch, place = divmod(at, self.tokens)
            self._shuffle(epoch)
            turn = np.searchsorted(self._starts, place, side="right") - 1
            document = self.documents.row(self._order[turn])
            begin = place - int(self._starts[turn])
            end = min(len(document), begin + until - at)
            yield document, begin, end
            at += end - begin

    def _shuffle(self, epoch: int) -> None:
        if epoch != self._epoch:
            sizes = np.diff(self.documents.offsets)
            self._order = np.random.RandomState([*self.seed, epoch]).permutation(len(sizes))
            self._starts, self._epoch = offsets_of(sizes[self._order]), epoch


def tokenise(job: Job, corpus: Corpus, vocabulary: Vocabulary) -> Ragged:
    """Every document's ids and an end token, mapped from one scratch file."""
    place = job.place("tokens")
    tasks = [(shard, vocabulary, place / str(n)) for n, shard in enumerate(corpus.shards)]
    files, sizes = zip(*job.map("Tokenising", _tokenise, tasks), strict=True)
    (path,) = job.map("Packing", _join, [(files, place / "all")])
    offsets = offsets_of(np.concatenate([np.load(file) for file in sizes]))
    return Ragged(np.memmap(path, np.uint32, "r"), offsets)


def _tokenise(shard: Shard, vocabulary: Vocabulary, path: Path) -> tuple[Path, Path]:
    ids, offsets = encode(vocabulary.plain, shard.read(["text"])["text"].to_pylist())
    path.write_bytes(np.insert(ids, offsets[1:], vocabulary.end).data)
    np.save(path.with_suffix(".npy"), np.diff(offsets) + 1)
    return path, path.with_suffix(".npy")


def _join(files: tuple[Path, ...], path: Path) -> Path:
    with path.open("wb") as whole:
        for file in files:
            with file.open("rb") as part:
                shutil.copyfileobj(part, whole)
    return path
