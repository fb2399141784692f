"""Examples that must stay whole, such as conversations, packed into rows with little padding."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.text_dataset import UNTRAINED, Rows


class Example(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    counts: tuple[int, ...]
    """What it adds to each number that the loss of a step is divided by."""


class Examples(NamedTuple):
    """On disk, for every process to map."""

    path: Path
    sizes: np.ndarray
    rows: Ragged
    """The examples of each."""
    counts: np.ndarray
    """Of each row."""

    def stream(self, start: int, seed: list[int]) -> "ExampleStream":
        return ExampleStream(self, start, seed)


def store(examples: Iterable[Example], context: int, path: Path) -> Examples:
    sizes, counts = [], []
    with path.open("wb") as file:
        for example in examples:
            file.write(np.stack([example.inputs, example.targets], 1).astype(np.int32).data)
            sizes.append(len(example.inputs))
            counts.append(example.counts)
    rows = best_fit(sizes, context)
    members = Ragged(
        np.array([n for row in rows for n in row], int),
        offsets_of(np.array(list(map(len, rows)), int)),
    )
    totals = np.array([np.sum([counts[n] for n in row], 0) for row in rows])
    return Examples(path, np.array(sizes), members, totals)


def best_fit(sizes: list[int], context: int) -> list[list[int]]:
    """From the longest down, each goes into the fullest row that has room for it."""
    rows: list[list[int]] = []
    with_room: dict[int, list[list[int]]] = defaultdict(list)
    rooms: list[int] = []
    for number in sorted(range(len(sizes)), key=lambda n: -sizes[n]):
        if (at := bisect_left(rooms, sizes[number])) < len(rooms):
            row = with_room[room := rooms[at]].pop()
            if not with_room[room]:
                del rooms[at]
        else:
            rows.append(row := [])
            room = context
        row.append(number)
        if not with_room[room := room - sizes[number]]:
            insort(rooms, room)
        with_room[room].append(row)
    return rows


class ExampleStream:
    """The rows in a new order for each epoch. Padding is one more document, and is not trained."""

    def __init__(self, examples: Examples, start: int, seed: list[int]) -> None:
        self._examples, self._start, self._seed = examples, start, seed
        pairs = np.asarray(np.memmap(examples.path, np.int32, "r")).reshape(-1, 2)
        self._tokens, self._epoch = Ragged(pairs, offsets_of(examples.sizes)), -1

    def row(self, number: int, context: int) -> Rows:
        parts = [self._tokens.row(n) for n in self._examples.rows.row(self._drawn(number))]
        parts.append(np.tile([self._start, UNTRAINED], (context - sum(map(len, parts)), 1)))
        inputs, targets = np.concatenate(parts, dtype=np.int64).T
        return Rows(inputs, targets, np.concatenate([np.arange(len(part)) for part in parts]))

    def counts(self, number: int, context: int) -> np.ndarray:
        return self._examples.counts[self._drawn(number)]

    def times_read(self, rows: int) -> np.ndarray:
        """Return how often each example is among the stream's first `rows` rows."""
        packed = self._examples.rows
        reads = np.bincount([self._drawn(n) for n in range(rows)], minlength=len(packed.sizes()))
        found = np.zeros(len(self._examples.sizes), np.int64)
        found[packed.values] = np.repeat(reads, packed.sizes())
        return found

    def _drawn(self, number: int) -> int:
        epoch, place = divmod(number, len(self._examples.counts))
        if epoch != self._epoch:
            chance = np.random.RandomState([*self._seed, epoch])
            self._order, self._epoch = chance.permutation(len(self._examples.counts)), epoch
        return int(self._order[place])
