"""Attention whose keys come from a `Layout`, so that rows can share a prefix or a cache.

It is registered through transformers' own interface for this, and the architectures stay stock.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "endonym"


class Layout(Protocol):
    """Says which keys each query sees. Tensors are (rows, heads, tokens, size)."""

    positions: Tensor

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        """One layer's attention. A query sees nothing `window` or more places before it."""


class Unsupported(Exception):
    """The model's attention does something that no layout does."""


class Branches:
    """Rows that are trees of tokens, depth first. A token sees itself and its ancestors."""

    def __init__(self, positions: Tensor, ends: Tensor | None) -> None:
        """`ends` is where each token's descendants end, or None if no row branches."""
        self.positions, self.ends = positions, ends
        self._masks: dict[int, Tensor] = {}

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        width = query.shape[2]
        key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], 1) for t in (key, value))
        if self.ends is None and width <= window:
            return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        if window not in self._masks:
            places = torch.arange(width, device=query.device)
            seen = places[None, :] <= places[:, None]
            seen = seen & (self.positions[:, None, :] > self.positions[:, :, None] - window)
            if self.ends is not None:
                seen &= self.ends[:, None, :] > places[:, None]
            self._masks[window] = as_bias(seen[:, None], query.dtype)
        return scaled_dot_product_attention(query, key, value, self._masks[window], scale=scale)


@contextmanager
def using_layouts(model: Any, wanted: bool = True) -> Iterator[None]:
    """Only for a while: the model's other users expect its stock attention."""
    config = model.config.get_text_config()
    stock = config._attn_implementation
    config._attn_implementation = NAME if wanted else stock
    try:
        yield
    finally:
        config._attn_implementation = stock


def as_bias(seen: Tensor, dtype: torch.dtype) -> Tensor:
    """A mask in the form that kernels take. They would otherwise convert it in every layer."""
    return torch.zeros_like(seen, dtype=dtype).masked_fill_(~seen, -torch.inf)


def _attention(
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout | None = None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    if layout is None or any(more.get(name) is not None for name in ("softcap", "s_aux")):
        raise Unsupported
    scale, window = scaling or query.shape[-1] ** -0.5, sliding_window or 2**30
    return layout.attend(layer, query, key, value, scale, window).transpose(1, 2), None


AttentionInterface.register(NAME, _attention)
