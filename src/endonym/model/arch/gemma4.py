"""Memory savings for Gemma 4, whose per-layer embeddings are a third of the model.

Besides its ordinary embedding, Gemma 4 looks each token up in a second table, which holds one
small vector for every layer. In E4B that table has 2.8 billion parameters.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding


def per_layer_embedding(model: Any) -> Any:
    """Return the per-layer embedding module, or None if the model has none."""
    return getattr(model.get_decoder(), "embed_tokens_per_layer", None)


class OffloadedEmbedding(nn.Module):
    """A frozen embedding table that stays in CPU memory. Only looked-up vectors go to the GPU.

    They are cast to `dtype` one by one, so the table itself can stay in a memory-mapped file.
    """

    def __init__(self, table: Any, dtype: torch.dtype) -> None:
        super().__init__()
        # Plain tensors are not parameters or buffers, so `model.to(device)` leaves them here.
        self.weight: Tensor = table.weight.data
        self._scale: Tensor = table.embed_scale.data.to(dtype)
        self.prefetched: Tensor | None = None
        """The result of the next call, if it was looked up in advance. Copying the ids back from
        the GPU would stall it, and cannot be part of a CUDA graph."""

    def look_up(self, input_ids: Tensor) -> Tensor:
        """Map `(B, T)` ids to `(B, T, layers * D_per_layer)` vectors, on the CPU."""
        return embedding(input_ids, self.weight).to(self._scale.dtype) * self._scale

    def forward(self, input_ids: Tensor) -> Tensor:
        vectors, self.prefetched = self.prefetched, None
        if vectors is None:
            return self.look_up(input_ids.cpu()).to(input_ids.device)
        return vectors


def offload_per_layer_embedding(
    model: Any, dtype: torch.dtype | None = None
) -> OffloadedEmbedding | None:
    """Keep the per-layer embedding in CPU memory and return its replacement, if there is one."""
    table = per_layer_embedding(model)
    if table is None or isinstance(table, OffloadedEmbedding):
        return table
    offloaded = OffloadedEmbedding(table, dtype or table.weight.dtype)
    model.get_decoder().embed_tokens_per_layer = offloaded
    return offloaded


def unbind_per_layer_inputs(layers: Sequence[nn.Module]) -> None:
    """Give each decoder layer its per-layer input through one shared `unbind`.

    Gemma 4 slices a `(B, T, layers, D_per_layer)` tensor once for each layer, and the backward
    pass of every slice allocates a gradient of the full size. `unbind` allocates only one.
    """
    remaining: list[Tensor] = []

    def swap_input(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(inputs) != 2 or not inputs[1].requires_grad or inputs[1]._base is None:
            return inputs
        hidden, sliced = inputs
        if layer is layers[0]:
            remaining[:] = sliced._base.unbind(2)
        unbound = remaining.pop(0)
        return (hidden, unbound) if unbound.is_set_to(sliced) else inputs

    for layer in layers:
        layer.register_forward_pre_hook(swap_input)
