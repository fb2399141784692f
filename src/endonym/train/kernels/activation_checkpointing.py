"""Activation checkpointing (gradient checkpointing): save memory by recomputing layers.

A checkpointed layer keeps only its `(B, T, D)` input, and runs again in the backward pass.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Computation = Callable[[], Tensor]
Handler = Callable[[Computation], Tensor]

_handler: ContextVar[Handler | None] = ContextVar("handler", default=None)
"""What `save_for_recompute` does. It is set only while a checkpointed layer runs."""


class CheckpointableForward:
    """Replaces a layer's `forward`, and applies activation checkpointing if `checkpointed` is set.

    The inner `forward` can be swapped for a compiled one, so checkpointing wraps the compiled code.
    """

    def __init__(self, layer: nn.Module, preserve_rng_state: bool) -> None:
        self.forward = layer.forward
        self.checkpointed = False
        self._preserve_rng_state = preserve_rng_state
        layer.forward = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.checkpointed or not torch.is_grad_enabled():
            return self.forward(*args, **kwargs)
        return checkpoint(
            partial(self.forward, **kwargs),
            *args,
            use_reentrant=False,
            preserve_rng_state=self._preserve_rng_state,
            context_fn=_forward_and_recompute_contexts,
        )


def save_for_recompute(compute: Computation) -> Tensor:
    """Call `compute`, and reuse its result when a checkpointed layer is recomputed.

    This is selective checkpointing, for results that are small but expensive.
    """
    handler = _handler.get()
    return handler(compute) if handler else compute()


def _forward_and_recompute_contexts() -> tuple[Any, Any]:
    """Return a context that saves results in the forward pass, and one that hands them back."""
    saved: deque[Tensor] = deque()

    def save(compute: Computation) -> Tensor:
        saved.append(compute())
        return saved[-1].clone()  # Compiled code may overwrite the tensor that it is given.

    return _using(save), _using(lambda _: saved.popleft())


@contextmanager
def _using(handler: Handler) -> Iterator[None]:
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)
