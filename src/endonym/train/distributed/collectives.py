"""Collective operations among the training processes. They also work with a single process."""

import torch
import torch.distributed as dist


def world_size() -> int:
    """Return the number of processes that train together."""
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    """Return this process's index among them."""
    return dist.get_rank() if dist.is_initialized() else 0


def is_main_process() -> bool:
    """Return whether this is rank 0, which prints, logs and writes the model."""
    return rank() == 0


def barrier() -> None:
    """Wait until every process has reached this call."""
    if world_size() > 1:
        dist.barrier()


def all_reduce_mean(*values: float) -> list[float]:
    """Return each value's mean over the processes, all of which must call this."""
    tensor = torch.tensor(values, dtype=torch.float64)
    if world_size() > 1:
        dist.all_reduce(tensor)
    return (tensor / world_size()).tolist()
