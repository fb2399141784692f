"""Attention in packed rows: each document sees only itself."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

_WIDEST_FLASH_HEAD = 256


class Documents:
    """A layout for rows whose positions start again with each document."""

    def __init__(
        self, positions: np.ndarray, device: torch.device, wide: Callable[..., Tensor]
    ) -> None:
        starts = np.append(np.flatnonzero(positions.ravel() == 0), positions.size)
        self.positions, self._starts = (
            send(positions, device),
            send(starts.astype(np.int32), device),
        )
        torch._dynamo.maybe_mark_dynamic(self._starts, 0)
        self._wide = wide
        self._flash = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8

    def attend(
        self, layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int
    ) -> Tensor:
        rows, heads, width, size = query.shape
        query, key = (
            query.to(value.dtype),
            key.to(value.dtype),
        )  # float32 norms may have widened them
        flash = self._flash and value.dtype == torch.bfloat16
        if flash and (size > _WIDEST_FLASH_HEAD or size != value.shape[-1]):
            return self._wide(query, key, value, self.positions, scale, window)
        if not flash:
            seen = _seen(self.positions, window)
            key, value = (t.repeat_interleave(heads // t.shape[1], 1) for t in (key, value))
            return scaled_dot_product_attention(query, key, value, seen[:, None], scale=scale)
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


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Without waiting for the device's earlier work."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
