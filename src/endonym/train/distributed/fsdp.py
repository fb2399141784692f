"""FSDP (fully sharded data parallel): wrap a model, and work with its sharded tensors.

Each process holds one shard of every trained weight, of its gradient and of its optimizer state.
The tensor functions here also accept ordinary tensors, so callers need no single-process case.
"""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from endonym.pipeline.errors import UserError
from endonym.train.distributed.collectives import world_size


def apply_fsdp(root: nn.Module, layers: Iterable[nn.Module], device: torch.device) -> None:
    """Shard the trained weights with FSDP2: each layer as one unit, and the rest of `root` as one.

    Frozen weights, such as the base under LoRA, are not sharded. Every process has a full copy.
    """
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    group = dist.new_group(backend="nccl" if device.type == "cuda" else "gloo")
    mesh = DeviceMesh.from_group(group, device.type)
    frozen = {weight for weight in root.parameters() if not weight.requires_grad}
    for module in (*layers, root):
        fully_shard(module, mesh=mesh, ignored_params=frozen)


def reshard(root: Any) -> None:
    """Free the weights that FSDP gathered for a forward pass that has no backward pass."""
    if world_size() > 1:
        root.reshard()


def reset_after_error(root: Any) -> None:
    """Clear FSDP's state after a pass that failed. This is safe only if it failed everywhere."""
    if world_size() > 1:
        dist.monitored_barrier(timeout=timedelta(minutes=10))
        if not hasattr(root, "reset_iter_state"):  # Older versions of torch lack it.
            raise UserError("Compiling failed. Run the same command with --compile never.")
        root.reset_iter_state()


def is_sharded(tensor: Tensor) -> bool:
    """Return whether the tensor is split among processes."""
    return isinstance(tensor, DTensor)


def full_tensor(tensor: Any) -> Tensor:
    """Gather a sharded tensor from all processes, all of which must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def local_shard(tensor: Any) -> Tensor:
    """Return this process's shard of a tensor. Writing to it changes the tensor."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def shard_like(full: Tensor, weight: Tensor) -> Tensor:
    """Return the part of `full` that matches this process's shard of `weight`."""
    if not isinstance(weight, DTensor):
        return full
    sharded = distribute_tensor(full, weight.device_mesh, weight.placements, src_data_rank=None)
    return sharded.to_local()
