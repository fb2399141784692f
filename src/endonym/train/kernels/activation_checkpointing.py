"""Running a layer again on the way back, instead of keeping all that it made."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

Product = Callable[[], Tensor]

_way: ContextVar[Callable[[Product], Tensor] | None] = ContextVar("way", default=None)


class LayerCall:
    """Stands for a layer's `forward`, so that recomputing wraps the compiled code."""

    def __init__(self, layer: nn.Module, is_random: bool) -> None:
        self.forward, self.recomputed, self._is_random = layer.forward, False, is_random
        layer.forward = self

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if not self.recomputed or not torch.is_grad_enabled():
            return self.forward(*inputs, **named)
        return checkpoint(
            partial(self.forward, **named),
            *inputs,
            use_reentrant=False,
            preserve_rng_state=self._is_random,
            context_fn=_both_times,
        )


def only_once(product: Product) -> Tensor:
    """For a result that is small and costly: a layer that is run again gets it back."""
    way = _way.get()
    return way(product) if way else product()


def _both_times() -> tuple[Any, Any]:
    kept: deque[Tensor] = deque()

    def keep(product: Product) -> Tensor:
        kept.append(product())
        return kept[-1].clone()  # compiled code writes over what it is given

    return _going(keep), _going(lambda _: kept.popleft())


@contextmanager
def _going(way: Callable[[Product], Tensor]) -> Iterator[None]:
    before = _way.set(way)
    try:
        yield
    finally:
        _way.reset(before)
