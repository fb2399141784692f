"""float32 master weights for bfloat16 parameters, at two more bytes each.

A bfloat16 weight would round a small update away. The usual remedies are a full float32 copy or
stochastic rounding. Since bfloat16 is the upper half of a float32, we keep only the 16 low bits
that it lacks, which is exact and needs no random numbers.
"""

import torch
from torch import Tensor


def join_low_bits(weight: Tensor, low_bits: Tensor) -> Tensor:
    """Return the float32 tensor that a bfloat16 `weight` and its `low_bits` stand for."""
    return weight.view(torch.int16).int().mul_(2**16).add_(low_bits).view(torch.float32)


def split_low_bits(master: Tensor, weight: Tensor, low_bits: Tensor) -> None:
    """Round float32 `master` to the nearest bfloat16, and write that to `weight`.

    The signed difference between their bit patterns is written to the int16 `low_bits`.
    """
    bits = master.view(torch.int32)
    nearest = (bits + 2**15) >> 16
    weight.view(torch.int16).copy_(nearest)
    low_bits.copy_(bits - (nearest << 16))
