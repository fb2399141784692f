"""Attention in packed rows: each document sees only itself."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

_WIDEST_FLASH_HEAD = 256
_LONG_ROW = 2048


class Starts:
    """Where the documents of packed rows start, with empty ones after them to keep one length."""

    def __init__(self) -> None:
        self._length = 0

    def of(self, positions: np.ndarray) -> np.ndarray:
        """Long rows that are each one document get no empty ones, and so a quicker kernel."""
        starts = np.flatnonzero(positions.ravel() == 0)
        if len(starts) == len(positions) and positions.shape[1] >= _LONG_ROW:
            return np.append(starts, positions.size).astype(np.int32)
        if len(starts) + 1 >= self._length:
            self._length = len(starts) * 3 // 2 + 8
        return np.append(starts, [positions.size] * (self._length - len(starts))).astype(np.int32)


class Documents:
    """A layout for rows whose positions start again with each document."""

    def __init__(self, positions: Tensor, starts: Tensor) -> None:
        self.positions, self._starts = positions, starts
        self._unbroken = len(starts) == len(positions) + 1
        torch._dynamo.maybe_mark_dynamic(starts, 0)
        self._flash = starts.is_cuda and torch.cuda.get_device_capability(starts.device)[0] >= 8

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        rows, heads, width, size = query.shape
        query, key = query.to(value.dtype), key.to(value.dtype)  # float32 norms widen them
        flash = self._flash and value.dtype == torch.bfloat16
        if flash and (size > _WIDEST_FLASH_HEAD or size != value.shape[-1]):
            return by_products(query, key, value, self.positions, scale, window)
        if not flash:
            seen = _seen(self.positions, window)
            key, value = (t.repeat_interleave(heads // t.shape[1], 1) for t in (key, value))
            return scaled_dot_product_attention(query, key, value, seen[:, None], scale=scale)
        if self._unbroken and width <= window:
            return scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
        query, key, value = (
            t.transpose(1, 2).repeat_interleave(heads // t.shape[1], 2).flatten(0, 1)
            for t in (query, key, value)
        )
        reach = (window - 1 if window < width else -1, 0)
        starts = self._starts
        found: Any = varlen_attn(
            query, key, value, starts, starts, width, width, scale=scale, window_size=reach
        )
        return found.view(rows, width, heads, size).transpose(1, 2)


def by_products(
    query: Tensor, key: Tensor, value: Tensor, positions: Tensor, scale: float, window: int
) -> Tensor:
    """For heads too wide for flash attention, as in Gemma 4. The other kernels are slow there."""
    rows, heads, width, size = query.shape
    scores = query.reshape(rows, key.shape[1], -1, size) @ key.transpose(2, 3)
    scores = scores.view(rows, heads, width, width).float() * scale
    shares = scores.masked_fill(~_seen(positions, window)[:, None], -torch.inf).softmax(-1)
    found = shares.to(value.dtype).view(rows, key.shape[1], -1, width) @ value
    return found.view(rows, heads, width, -1)


def _seen(positions: Tensor, window: int) -> Tensor:
    places = torch.arange(positions.shape[1], device=positions.device)
    earliest = places - positions.clamp(max=window - 1)
    return (places <= places[:, None]) & (places >= earliest[:, :, None])
