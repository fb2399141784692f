"""Muon for the matrices inside the layers, or AdamW; AdamW for the rest; and the weights' mean.

Its state is a flat table of tensors, each laid out like its weight, so any number of processes
can save it and any other number load it.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.optim.adamw import adamw

from endonym.text.batching import by_size
from endonym.train.engine.hyperparams import Regime
from endonym.train.kernels.cuda_graphs import Replayed

_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # Jordan et al.'s quintic, five times
AT_ONCE = 2**23
"""Numbers that an update works on together, which bounds its own memory."""


class Optimizer:
    def __init__(
        self, weights: dict[str, Tensor], lookups: set[str], regime: Regime, half: bool, lora: bool
    ) -> None:
        """`lookups` are the embeddings. With LoRA in half precision, moments are kept in it too."""
        self._weights, self._regime, self._half = weights, regime, half
        kind = torch.bfloat16 if half and lora else torch.float32
        self._replayed = Replayed(self._direction)
        self.state: dict[str, Tensor] = {}
        self._by_muon: dict[tuple[int, ...], list[str]] = {}
        self._by_adam: dict[tuple[bool, float], list[str]] = {}
        for name, weight in weights.items():
            if regime.muon and weight.dim() == 2 and name not in lookups:
                self._by_muon.setdefault(tuple(weight.shape), []).append(name)
                self.state[f"mean.{name}"] = torch.zeros_like(weight)
            else:
                decays = weight.dim() > 1 and not (lora and name in lookups)
                alike = name in lookups, regime.weight_decay * decays
                self._by_adam.setdefault(alike, []).append(name)
                for moment in ("mean", "square"):
                    self.state[f"{moment}.{name}"] = torch.zeros_like(weight, dtype=kind)
            if weight.dtype == torch.bfloat16:
                self.state[f"rest.{name}"] = torch.zeros_like(weight, dtype=torch.int16)
            if regime.averaged_steps > 1:
                self.state[f"average.{name}"] = torch.zeros_like(weight, dtype=torch.float32)

    def clip(self) -> Tensor:
        """Scale the gradient down to a norm of 1, and give its norm before."""
        return whole(torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0)).float()

    def forget_gradient(self) -> None:
        for weight in self._weights.values():
            weight.grad = None

    @torch.no_grad()
    def step(self, number: int) -> None:
        """The last one leaves the weights at their mean, if that is kept."""
        regime, share = self._regime, self._regime.share_of_peak(number)
        rate, late = regime.learning_rate * share, number - regime.embedding_steps
        if regime.embedding_steps:  # the others have a warm-up of their own
            rate *= min(1, (late + 1) / max(1, regime.warmup))
        for (is_lookup, decay), names in self._by_adam.items():
            if is_lookup:
                self._adam(self._reached(names), number, regime.embedding_rate * share, decay)
            elif late >= 0:
                self._adam(self._reached(names), late, rate, decay)
        for names in self._by_muon.values() if late >= 0 else ():
            for some in by_size(self._reached(names), self._size, 16 * AT_ONCE):
                self._muon(some, rate)
        self.forget_gradient()
        count = number + 1 - (regime.steps - regime.averaged_steps)
        if regime.averaged_steps > 1 and count > 0:
            for weights, means in self._in_float32(list(self._weights), "average"):
                torch._foreach_lerp_(means, weights, 1 / count)
                if number + 1 == regime.steps:
                    torch._foreach_copy_(weights, means)

    def exact(self, name: str) -> Tensor:
        """A whole weight in float32, in main memory. All processes must ask; none sends int16."""
        weight = whole(self._weights[name].detach()).cpu()
        if (rest := self.state.get(f"rest.{name}")) is None:
            return weight
        return _joined(weight, whole(rest.int() if isinstance(rest, DTensor) else rest).cpu())

    def fingerprints(self) -> Tensor:
        """Sums of the bits of this process's part of each weight, which any change shows in."""
        halves = ((w.detach(), self.state.get(f"rest.{name}")) for name, w in self._weights.items())
        return torch.stack([sum(_bits(_own(t)) for t in pair if t is not None) for pair in halves])  # type: ignore[misc]

    def _reached(self, names: list[str]) -> list[str]:
        return [name for name in names if self._weights[name].grad is not None]

    def _size(self, name: str) -> int:
        return self._weights[name].numel()

    def _parts(self, kind: str, names: list[str]) -> list[Tensor]:
        """This process's part of each weight, or of its `grad`, or of one kind of state."""
        if kind in ("", "grad"):
            return [_own(self._weights[n].grad if kind else self._weights[n]) for n in names]
        return [_own(self.state[f"{kind}.{name}"]) for name in names]

    def _in_float32(self, names: list[str], *kinds: str) -> Iterator[list[list[Tensor]]]:
        """A few weights at a time with these kinds of state, widened to be changed, then put back.

        A bfloat16 weight would round a small update away, so its `rest` holds the 16 bits it lacks.
        """
        for name in (name for name in names if f"rest.{name}" in self.state):
            columns = [self._parts(kind, [name]) for kind in ("", "rest", *kinds)]
            for high, rest, *others in _pieces(columns):
                wide = [_joined(high, rest), *(other.float() for other in others)]
                yield [[tensor] for tensor in wide]
                _split(wide[0], high, rest)
                torch._foreach_copy_(others, wide[1:])
        names = [name for name in names if f"rest.{name}" not in self.state]
        pieces = _pieces([self._parts(kind, names) for kind in ("", *kinds)])
        for some in by_size(pieces, lambda piece: piece[0].numel(), AT_ONCE):
            columns = [list(column) for column in zip(*some, strict=True)]
            widened = [[tensor.float() for tensor in column] for column in columns]
            yield widened
            for narrow, changed in zip(columns, widened, strict=True):
                if narrow[0] is not changed[0]:
                    torch._foreach_copy_(narrow, changed)

    def _adam(self, names: list[str], number: int, rate: float, decay: float) -> None:
        settings: dict[str, Any] = {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "fused": True}
        settings |= {"lr": rate, "weight_decay": decay, "amsgrad": False, "maximize": False}
        for weights, grads, means, squares in self._in_float32(names, "grad", "mean", "square"):
            steps = torch.full((len(weights),), float(number), device=weights[0].device).unbind()
            adamw(weights, grads, means, squares, [], list(steps), **settings)

    def _muon(self, names: list[str], rate: float) -> None:
        """Updates are scaled to the size of AdamW's (Liu et al. 2025), so one rate serves both."""
        weights, grads, means = (self._parts(kind, names) for kind in ("", "grad", "mean"))
        torch._foreach_lerp_(means, grads, 1 - _MOMENTUM)
        torch._foreach_lerp_(grads, means, _MOMENTUM)  # Nesterov's look ahead
        ahead = torch.stack([whole(self._weights[name].grad) for name in names])
        is_small = ahead.is_cuda and ahead.numel() <= AT_ONCE
        updates = (self._replayed if is_small else self._direction)(ahead)
        parts = [_like(update, self._weights[n]) for n, update in zip(names, updates, strict=True)]
        torch._foreach_mul_(weights, 1 - rate * self._regime.weight_decay)
        torch._foreach_add_(weights, parts, alpha=-rate * 0.2 * math.sqrt(max(ahead.shape[1:])))

    def _direction(self, ahead: Tensor) -> Tensor:
        return orthogonalised(ahead.bfloat16() if self._half else ahead).float().contiguous()


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each with its singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def whole(tensor: Any) -> Tensor:
    """Gathered from all processes, which must all ask."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _own(tensor: Any) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def _joined(high: Tensor, rest: Tensor) -> Tensor:
    return high.view(torch.int16).int().mul_(2**16).add_(rest).view(torch.float32)


def _split(exact: Tensor, high: Tensor, rest: Tensor) -> None:
    """Into the nearest bfloat16, and the signed difference of their bits."""
    bits = exact.view(torch.int32)
    nearest = (bits + 2**15) >> 16
    high.view(torch.int16).copy_(nearest)
    rest.copy_(bits - (nearest << 16))


def _bits(tensor: Tensor) -> Tensor:
    kind = torch.int32 if tensor.element_size() == 4 else torch.int16
    return tensor.view(kind).sum(dtype=kind).long()


def _like(full: Tensor, weight: Tensor) -> Tensor:
    if not isinstance(weight, DTensor):
        return full
    return distribute_tensor(
        full, weight.device_mesh, weight.placements, src_data_rank=None
    ).to_local()


def _pieces(columns: list[list[Tensor]]) -> Iterator[tuple[Tensor, ...]]:
    for tensors in zip(*columns, strict=True):
        if tensors[0].numel() > AT_ONCE:
            yield from zip(*(tensor.view(-1).split(AT_ONCE) for tensor in tensors), strict=True)
        elif tensors[0].numel():
            yield tensors
