"""The KV cache, with the two forward passes that use it: prefill and decode.

The cache is allocated once, with a slot for each sequence. Prefill runs whole prompts and stores
their keys and values. Decode runs one new token for each slot, and on a GPU it replays CUDA graphs.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from endonym.model.arch.gemma4 import OffloadedEmbedding, per_layer_embedding
from endonym.model.inference.attention import TreeAttention, additive_mask
from endonym.model.inference.prefix_tree import TreeBatch, last_hidden_states
from endonym.model.inference.wrapper import InferenceModel
from endonym.model.memory import spare_gpu_memory

KVBuffers = dict[Any, tuple[Tensor, Tensor]]
"""The cached keys and values of each attention layer, both `(slots, H_kv, capacity, D)`."""

_MAX_BATCH_SIZE = {"cpu": 64, "cuda": 2048}
_CPU_BUDGET_BYTES = 2**31


def max_batch_size(model: InferenceModel, max_length: int) -> int:
    """Return how many sequences of `max_length` tokens, prompt included, fit in memory at once.

    The budget is 2 GiB on a CPU, and two thirds of the free memory on a GPU.
    """
    kv_elements_per_token = sum(
        spec.num_heads * (spec.key_dim + spec.value_dim)
        for layer, spec in model.kv_specs.items()
        if spec.owner is layer
    )
    budget = _CPU_BUDGET_BYTES
    if model.device.type == "cuda":
        torch.cuda.empty_cache()
        budget = int(spare_gpu_memory()) * 2 // 3
    kv_bytes = kv_elements_per_token * max_length * model.dtype.itemsize
    logits_bytes = 16 * model.vocab_size  # the logits, and the copies that sampling makes
    return max(1, min(budget // (kv_bytes + logits_bytes), _MAX_BATCH_SIZE[model.device.type]))


class KVCache:
    """Holds the keys and values of up to `num_slots` sequences of `max_length` tokens.

    The caller keeps the running sequences in the first slots, so that a decode step computes only
    the slots that are in use.
    """

    def __init__(self, model: InferenceModel, num_slots: int, max_length: int) -> None:
        self._model, self._num_slots, self._capacity = model, num_slots, _round_up(max_length, 8)
        self._buffers: KVBuffers = {}
        for layer, spec in model.kv_specs.items():
            # A layer that reuses an earlier layer's keys and values shares its buffers too.
            self._buffers[layer] = self._buffers.get(spec.owner) or (
                self._allocate(spec.num_heads, spec.key_dim),
                self._allocate(spec.num_heads, spec.value_dim),
            )
        self._owned_buffers = {
            layer: buffers
            for layer, buffers in self._buffers.items()
            if model.kv_specs[layer].owner is layer
        }
        # Each slot's next token and its position. CUDA graphs need inputs at a fixed address.
        self._decode_inputs = model.int_tensor(np.zeros((2, num_slots, 1)))
        # An offloaded embedding is looked up on the host, so its vectors are an input too.
        table = per_layer_embedding(model.hf_model)
        self._offloaded = table if isinstance(table, OffloadedEmbedding) else None
        if self._offloaded:
            padding = torch.zeros(num_slots, 1, dtype=torch.int64)
            self._per_layer_inputs = self._offloaded.look_up(padding).to(model.device)
        self._graphs: dict[tuple[int, int], Callable[[], Tensor]] = {}  # by batch size and length
        self._graph_pool = torch.cuda.graph_pool_handle() if self._can_capture_graphs() else None

    def prefill(self, prompts: Sequence[np.ndarray], first_slot: int) -> Tensor:
        """Prefill consecutive slots from `first_slot`, and return the last hidden states `(B, C)`.

        A prefix that several prompts share is computed once, and copied into each of their slots.
        """

        def make_backend(batch: TreeBatch) -> TreeAttention:
            return _PrefillAttention(self._model, batch, self._owned_buffers, first_slot)

        return last_hidden_states(self._model, prompts, make_backend)

    def decode(self, tokens: list[int], positions: list[int]) -> Tensor:
        """Run one new token in each of the first B slots, and return the hidden states `(B, C)`."""
        batch_size, length = len(tokens), max(positions) + 1
        self._decode_inputs[:, :batch_size, 0] = self._model.int_tensor([tokens, positions])
        if self._offloaded:
            vectors = self._offloaded.look_up(torch.tensor(tokens)[:, None])
            self._per_layer_inputs[:batch_size].copy_(vectors)
        if not self._graph_pool:
            return self._decode_forward(batch_size, length)
        # Launching a step's kernels takes longer than running them, so steps are CUDA graphs. A
        # graph has fixed shapes. Both sizes are rounded up, so that few graphs are captured.
        next_power_of_two = 1 << (batch_size - 1).bit_length()
        padded_batch_size = min(max(16, next_power_of_two), self._num_slots)
        length_step = max(128, self._capacity // 64 * 8)
        padded_length = min(_round_up(length, length_step), self._capacity)
        shape = padded_batch_size, padded_length
        if shape not in self._graphs:
            self._graphs[shape] = self._capture_graph(*shape)
        return self._graphs[shape]()[:batch_size]

    def move(self, sources: list[int], targets: list[int], length: int) -> None:
        """Copy the first `length` tokens of each source slot into its target slot."""
        source_slots, target_slots = (
            self._model.int_tensor(sources),
            self._model.int_tensor(targets),
        )
        for buffers in self._owned_buffers.values():
            for buffer in buffers:
                buffer[target_slots, :, :length] = buffer[source_slots, :, :length]

    def copy_from(self, other: "KVCache", count: int, length: int) -> None:
        """Copy the first `length` tokens of another cache's first `count` slots."""
        for layer, buffers in self._owned_buffers.items():
            for buffer, source in zip(buffers, other._owned_buffers[layer], strict=True):
                buffer[:count, :, :length] = source[:count, :, :length]

    def _allocate(self, num_heads: int, head_dim: int) -> Tensor:
        shape = (self._num_slots, num_heads, self._capacity, head_dim)
        return torch.zeros(shape, dtype=self._model.dtype, device=self._model.device)

    def _decode_forward(self, batch_size: int, length: int) -> Tensor:
        tokens, positions = self._decode_inputs[:, :batch_size]  # each (B, 1)
        backend = _DecodeAttention(self._buffers, self._owned_buffers, positions, length)
        if self._offloaded:
            self._offloaded.prefetched = self._per_layer_inputs[:batch_size]
        return self._model.hidden_states(tokens, backend)[:, 0]

    def _can_capture_graphs(self) -> bool:
        """Return whether a decode step can be captured as a CUDA graph.

        It cannot if it waits for a value from the GPU, as mixture-of-experts routing may do.
        """
        if self._model.device.type != "cuda":
            return False
        self._decode_forward(1, 8)  # warm up, so that one-time setup is not counted
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        try:
            self._decode_forward(1, 8)
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return True

    def _capture_graph(self, batch_size: int, length: int) -> Callable[[], Tensor]:
        """Capture a decode step as a CUDA graph, and return a function that replays it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._graph_pool):
            hidden = self._decode_forward(batch_size, length)

        def replay() -> Tensor:
            graph.replay()
            return hidden

        return replay


class _PrefillAttention(TreeAttention):
    """Tree attention over prompts, which also writes their keys and values to the KV cache."""

    def __init__(
        self, model: InferenceModel, batch: TreeBatch, buffers: KVBuffers, first_slot: int
    ) -> None:
        super().__init__(*batch.tree_tensors(model))
        self._buffers = buffers
        # For each of the N tokens of all prompts: where it is in the batch, and where in the cache.
        flat_indices = np.concatenate(list(batch.paths.values()))
        prompt_lengths = [len(path) for path in batch.paths.values()]
        rows, columns = np.divmod(flat_indices, batch.ids.shape[1])
        self._batch_rows, self._batch_columns = model.int_tensor(rows), model.int_tensor(columns)
        self._slots = model.int_tensor(np.repeat(list(batch.paths), prompt_lengths) + first_slot)
        self._slot_positions = model.int_tensor(batch.positions.ravel()[flat_indices])

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        for buffer, states in zip(self._buffers.get(layer, ()), (key, value), strict=False):
            per_token = states[self._batch_rows, :, self._batch_columns]  # (N, H_kv, D)
            buffer[self._slots, :, self._slot_positions] = per_token.to(buffer.dtype)
        return super().attend(layer, query, key, value, scale, window)


class _DecodeAttention:
    """Attention for a decode step: each slot's new token joins the KV cache, and attends to it."""

    def __init__(
        self, buffers: KVBuffers, owned_buffers: KVBuffers, positions: Tensor, length: int
    ) -> None:
        self._buffers, self._owned_buffers = buffers, owned_buffers
        self.positions = positions  # (B, 1)
        self._length = length  # L: how many cached positions are read
        self._slots = torch.arange(len(positions), device=positions.device)[:, None]
        self._masks: dict[int, Tensor] = {}  # by window, shared between layers

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        for buffer, states in zip(self._owned_buffers.get(layer, ()), (key, value), strict=False):
            per_token = states.transpose(1, 2)  # (B, 1, H_kv, D)
            buffer[self._slots, :, self.positions] = per_token.to(buffer.dtype)
        if window not in self._masks:
            distance = self.positions - torch.arange(self._length, device=query.device)  # (B, L)
            visible = (distance >= 0) & (distance < window)
            self._masks[window] = additive_mask(visible[:, None, None], query.dtype)
        batch_size, num_heads, _, head_dim = query.shape
        keys, values = (buffer[:batch_size, :, : self._length] for buffer in self._buffers[layer])
        # Grouped-query attention: the query heads that share a KV head are laid out as if they were
        # tokens, so that each key is read once. (B, H, 1, D) -> (B, H_kv, H / H_kv, D)
        query = query.reshape(batch_size, keys.shape[1], -1, head_dim)
        output = scaled_dot_product_attention(query, keys, values, self._masks[window], scale=scale)
        return output.reshape(batch_size, num_heads, 1, -1)


def _round_up(number: int, multiple: int) -> int:
    return number + -number % multiple
