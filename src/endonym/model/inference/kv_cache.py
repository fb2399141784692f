"""The keys and values of the replies that are being written, a slot for each."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from endonym.model.inference.attention import Branches, as_bias
from endonym.model.inference.prefix_tree import Batch, last_states
from endonym.model.inference.wrapper import Network

Stores = dict[Any, tuple[Tensor, Tensor]]
"""Each layer's keys and values, as (slots, heads, capacity, size)."""

_MOST_ROWS = {"cpu": 64, "cuda": 1024}
_CPU_BYTES = 2**31


def rows_that_fit(network: Network, capacity: int) -> int:
    """How many replies of up to `capacity` tokens, prompt included, can be written at once."""
    numbers = sum(
        kept.heads * (kept.key_size + kept.value_size)
        for layer, kept in network.layers.items()
        if kept.owner is layer
    )
    room = _CPU_BYTES
    if network.device.type == "cuda":
        torch.cuda.empty_cache()
        room = torch.cuda.mem_get_info()[0] * 2 // 3
    row = numbers * capacity * network.dtype.itemsize + 16 * network.vocab_size
    return max(1, min(room // row, _MOST_ROWS[network.device.type]))


class Slots:
    """The replies in hand fill the first slots, so that a step costs only what they need."""

    def __init__(self, network: Network, rows: int, capacity: int) -> None:
        self._network, self._rows, self._capacity = network, rows, _round_up(capacity, 8)
        self._stores: Stores = {}
        for layer, kept in network.layers.items():
            keys, values = self._stores.get(kept.owner) or (
                torch.zeros(
                    (rows, kept.heads, self._capacity, size),
                    dtype=network.dtype,
                    device=network.device,
                )
                for size in (kept.key_size, kept.value_size)
            )
            self._stores[layer] = keys, values
        self._own = {n: s for n, s in self._stores.items() if network.layers[n].owner is n}
        self._inputs = network.tensor(np.zeros((2, rows, 1)))  # each row's token and position
        self._graphs: dict[tuple[int, int], Callable[[], Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle() if self._can_record() else None

    def admit(self, prompts: Sequence[np.ndarray], first: int) -> Tensor:
        """Read prompts into the slots from `first` on, and give each one's last hidden state."""
        network = self._network
        return last_states(network, prompts, lambda one: _Reading(network, one, self._own, first))

    def move(self, sources: list[int], targets: list[int], length: int) -> None:
        """Copy the first `length` tokens of some slots into others."""
        out_of, into = self._network.tensor(sources), self._network.tensor(targets)
        for pair in self._own.values():
            for store in pair:
                store[into, :, :length] = store[out_of, :, :length]

    def step(self, tokens: list[int], positions: list[int]) -> Tensor:
        """Give one more token to each of the first slots, and get their hidden states."""
        rows, length = len(tokens), max(positions) + 1
        self._inputs[:, :rows, 0] = self._network.tensor([tokens, positions])
        if not self._pool:
            return self._forward(rows, length)
        # Launching a step's kernels takes longer than running them, so a few shapes are recorded.
        padded = min(max(16, 1 << (rows - 1).bit_length()), self._rows)
        shape = padded, min(_round_up(length, max(128, self._capacity // 64 * 8)), self._capacity)
        if shape not in self._graphs:
            self._graphs[shape] = self._record(*shape)
        return self._graphs[shape]()[:rows]

    def _forward(self, rows: int, length: int) -> Tensor:
        tokens, positions = self._inputs[:, :rows]
        layout = _Writing(self._stores, self._own, positions, length)
        return self._network.hidden(tokens, layout)[:, 0]

    def _can_record(self) -> bool:
        """A step that asks the GPU for a value, as routing among experts may, cannot be."""
        if self._network.device.type != "cuda":
            return False
        self._forward(1, 8)
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        try:
            self._forward(1, 8)
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return True

    def _record(self, rows: int, length: int) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool):
            hidden = self._forward(rows, length)

        def replay() -> Tensor:
            graph.replay()
            return hidden

        return replay


class _Reading(Branches):
    """Prompts as trees. Each one's keys and values are copied into its slot on the way."""

    def __init__(self, network: Network, batch: Batch, stores: Stores, first: int) -> None:
        super().__init__(*batch.branches(network))
        places = np.concatenate(list(batch.paths.values()))
        slots = np.repeat(list(batch.paths), [len(path) for path in batch.paths.values()]) + first
        self._stores = stores
        self._slots, self._at = map(network.tensor, (slots, batch.positions.ravel()[places]))
        self._rows, self._columns = map(network.tensor, np.divmod(places, batch.ids.shape[1]))

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        for store, new in zip(self._stores.get(layer, ()), (key, value), strict=False):
            store[self._slots, :, self._at] = new[self._rows, :, self._columns]
        return super().attend(layer, query, key, value, scale, window)


class _Writing:
    """One new token in each slot, which sees what its slot holds."""

    def __init__(self, stores: Stores, own: Stores, positions: Tensor, length: int) -> None:
        self._stores, self._own, self.positions, self._length = stores, own, positions, length
        self._slots = torch.arange(len(positions), device=positions.device)[:, None]
        self._masks: dict[int, Tensor] = {}

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        for store, new in zip(self._own.get(layer, ()), (key, value), strict=False):
            store[self._slots, :, self.positions] = new.transpose(1, 2)
        if window not in self._masks:
            behind = self.positions - torch.arange(self._length, device=query.device)
            seen = (behind >= 0) & (behind < window)
            self._masks[window] = as_bias(seen[:, None, None], query.dtype)
        rows, heads, _, size = query.shape
        keys, values = (store[:rows, :, : self._length] for store in self._stores[layer])
        # The query heads that share a key head stand in for tokens, so keys are read only once.
        folded = query.reshape(rows, keys.shape[1], -1, size)
        found = scaled_dot_product_attention(folded, keys, values, self._masks[window], scale=scale)
        return found.reshape(rows, heads, 1, -1)


def _round_up(number: int, step: int) -> int:
    return number + -number % step
