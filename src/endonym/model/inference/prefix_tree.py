"""Lays sequences out as trees, so that a shared beginning goes through the model once."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from endonym.model.inference.attention import Branches
from endonym.model.inference.wrapper import Network

_CPU_TOKENS = 1024  # more would leave the processor's cache
_GPU_NUMBERS = 2**25  # in one layer's output


class Batch(NamedTuple):
    """Trees of about one size, a row each."""

    ids: np.ndarray
    positions: np.ndarray
    ends: np.ndarray
    paths: dict[int, np.ndarray]
    """For each sequence, by its number, where its tokens are among all of the batch's."""

    def branches(self, network: Network) -> tuple[Tensor, Tensor | None]:
        """The positions and, if any tree forks, the ends."""
        forks = (np.diff(self.positions) != 1).any()
        return network.tensor(self.positions), network.tensor(self.ends) if forks else None

    def layout(self, network: Network) -> Branches | None:
        """None for a model that takes no layout, whose trees never fork."""
        return Branches(*self.branches(network)) if network.layers else None


class _Tree:
    def __init__(self) -> None:
        self.size = 0
        self.paths: dict[int, np.ndarray] = {}

    def takes(self, length: int, shared: int) -> bool:
        """Attention costs the square of a row, so a branch must save something, and trees end."""
        room = length + min(length, 2048) + 256
        return shared == length or (8 * shared >= length and self.size + length - shared <= room)

    def add(self, number: int, length: int, shared: int) -> None:
        trunk = next(reversed(self.paths.values()))[:shared] if shared else np.empty(0, np.int64)
        self.paths[number] = np.append(trunk, np.arange(self.size, self.size + length - shared))
        self.size += length - shared


def batches(network: Network, sequences: Sequence[np.ndarray]) -> Iterator[Batch]:
    """Every sequence once, the largest trees first: if memory is short, that shows at once."""
    trees = sorted(_trees(sequences, bool(network.layers)), key=lambda tree: -tree.size)
    on_cpu = network.device.type == "cpu"
    tokens = _CPU_TOKENS if on_cpu else _GPU_NUMBERS // network.width
    at = 0
    while at < len(trees):
        rows = trees[at : at + max(1, tokens // trees[at].size)]
        aligned = not on_cpu and network.layers and any(len(tree.paths) > 1 for tree in rows)
        yield _batch(rows, sequences, rows[0].size + (-rows[0].size % 8 if aligned else 0))
        at += len(rows)


def last_states(
    network: Network,
    sequences: Sequence[np.ndarray],
    layout_of: Callable[[Batch], Branches] | None = None,
) -> Tensor:
    """The hidden state at the end of each sequence."""
    last = torch.empty(len(sequences), network.width, dtype=network.dtype, device=network.device)
    for batch in batches(network, sequences):
        layout = layout_of(batch) if layout_of else batch.layout(network)
        hidden = network.hidden(network.tensor(batch.ids), layout)
        ends = [path[-1] for path in batch.paths.values()]
        last[network.tensor(list(batch.paths))] = hidden.flatten(0, 1)[network.tensor(ends)]
    return last


def _trees(sequences: Sequence[np.ndarray], sharing: bool) -> Iterator[_Tree]:
    """In sorted order, no earlier sequence shares more with one than the last did."""
    tree, last = _Tree(), np.empty(0)
    for number in sorted(range(len(sequences)), key=lambda n: sequences[n].tobytes()):
        ids = sequences[number]
        shared = common_length(ids, last)
        if not tree.takes(len(ids), shared) or not (sharing or shared in (len(ids), len(last))):
            if tree.size:
                yield tree
            tree, shared = _Tree(), 0
        tree.add(number, len(ids), shared)
        last = ids
    if tree.size:
        yield tree


def common_length(one: np.ndarray, other: np.ndarray) -> int:
    """How many ids two sequences begin with alike."""
    length = min(len(one), len(other))
    differing = np.flatnonzero(one[:length] != other[:length])
    return int(differing[0]) if len(differing) else length


def _batch(trees: list[_Tree], sequences: Sequence[np.ndarray], width: int) -> Batch:
    """Padding goes on the right, where no token looks, and sees only itself."""
    places = np.tile(np.arange(width), (len(trees), 1))
    batch = Batch(np.zeros_like(places), places.copy(), places + 1, {})
    for row, tree in enumerate(trees):
        for number, path in tree.paths.items():
            batch.ids[row, path] = sequences[number]
            batch.positions[row, path] = np.arange(len(path))
            batch.ends[row, path] = np.maximum(batch.ends[row, path], path[-1] + 1)
            batch.paths[number] = path + row * width
    return batch
