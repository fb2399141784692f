"""The processes that train together. One alone needs no group."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from endonym.pipeline.errors import UserError
from endonym.train.engine.init_model import layers_of


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def leads() -> bool:
    return rank() == 0


def meet() -> None:
    if size() > 1:
        dist.barrier()


def means(*values: float) -> list[float]:
    """Each value's mean over the processes."""
    tensor = torch.tensor(values, dtype=torch.float64)
    if size() > 1:
        dist.all_reduce(tensor)
    return (tensor / size()).tolist()


def abandon_pass(trainee: Any) -> None:
    """Clear FSDP's state after an error in a pass. It is safe only if every process had one."""
    if size() > 1:
        dist.monitored_barrier(timeout=timedelta(minutes=10))
        if not hasattr(trainee, "reset_iter_state"):  # older versions of torch
            raise UserError("Compiling failed. Run the same command with --compile never.")
        trainee.reset_iter_state()


def share_out(trainee: Any) -> None:
    """FSDP2, a layer at a time. Each process has a whole copy of what is frozen."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    kind = trainee.device.type
    mesh = DeviceMesh.from_group(dist.new_group(backend="nccl" if kind == "cuda" else "gloo"), kind)
    frozen = {weight for weight in trainee.parameters() if not weight.requires_grad}
    for module in (*layers_of(trainee.model), trainee):
        fully_shard(module, mesh=mesh, ignored_params=frozen)
