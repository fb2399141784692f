"""A pass is thousands of kernels, and launching them can take longer than running them.

So on a GPU it is recorded once as a CUDA graph, and played again for each batch.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Batch = dict[str, Tensor]


class _Recording(NamedTuple):
    graph: Any
    batch: Batch
    loss: Tensor


class Graphs:
    """Stands for `work`, which adds to the weights' gradients and gives the loss."""

    def __init__(
        self, work: Callable[[Batch], Tensor], weights: Iterable[Tensor], device: torch.device
    ) -> None:
        self._work, self._weights, self._device = work, list(weights), device
        self.wanted, self.spare = False, 0
        self._warm: set[Any] = set()
        self._reached: list[Tensor] = []
        self._recordings: dict[Any, _Recording] = {}
        self._gradients: list[Tensor] = []

    def forget(self) -> None:
        """Free the recordings' memory. They are made again when they are next needed."""
        self._recordings, self._gradients = {}, []

    def start_again(self) -> None:
        """For when `work` runs other kernels, which must be warmed up before recording."""
        self.forget()
        self._warm, self._reached = set(), []

    def __call__(self, batch: Batch) -> Tensor:
        """`batch` is in main memory."""
        shapes = tuple(tensor.shape for tensor in batch.values())
        if not self.wanted or shapes not in self._warm:  # the first of a shape may compile
            self._warm.add(shapes)
            self.forget()
            return self._work(self._sent(batch))
        if not self._reached:
            return self._try(self._sent(batch))
        self._hold_gradients()
        if shapes not in self._recordings:
            self._recordings[shapes] = self._record(self._sent(batch))
        recording = self._recordings[shapes]
        for name, tensor in batch.items():
            recording.batch[name].copy_(tensor, non_blocking=True)
        recording.graph.replay()
        return recording.loss.clone()

    def _sent(self, batch: Batch) -> Batch:
        return {name: tensor.to(self._device, non_blocking=True) for name, tensor in batch.items()}

    def _try(self, batch: Batch) -> Tensor:
        """A pass that waits for the GPU's results, as to choose experts, cannot be recorded."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self._work(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.wanted = not any("called a synchronizing" in str(one.message) for one in caught or ())
        self._reached = [weight for weight in self._weights if weight.grad is not None]
        return loss

    def _hold_gradients(self) -> None:
        """A recording adds to the same tensors every time, though the optimizer drops them."""
        if self._reached[0].grad is None:
            self._gradients = self._gradients or [torch.empty_like(w) for w in self._reached]
            torch._foreach_zero_(self._gradients)
            for weight, gradient in zip(self._reached, self._gradients, strict=True):
                weight.grad = gradient
        elif not self._gradients:
            self._gradients = [w.grad for w in self._reached if w.grad is not None]

    def _record(self, batch: Batch) -> _Recording:
        # A graph keeps its memory. If too little is left, that must show now, not in an update.
        _spare = torch.empty(self.spare, dtype=torch.uint8, device=self._device)
        graph = torch.cuda.CUDAGraph()
        pool = next((earlier.graph.pool() for earlier in self._recordings.values()), None)
        with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            loss = self._work(batch)
        return _Recording(graph, batch, loss)


class Replayed:
    """Stands for a function of one tensor. Its result lasts until the next call of that shape."""

    def __init__(self, work: Callable[[Tensor], Tensor]) -> None:
        self._work = work
        self._recordings: dict[torch.Size, tuple[Any, Tensor, Tensor]] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        if tensor.shape not in self._recordings:
            self._work(held := tensor.clone())  # libraries set themselves up at their first call
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), None, None, "thread_local"):
                self._recordings[tensor.shape] = graph, held, self._work(held)
        graph, held, result = self._recordings[tensor.shape]
        held.copy_(tensor)
        graph.replay()
        return result
