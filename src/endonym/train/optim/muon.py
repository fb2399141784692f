"""Muon (Jordan et al.): Nesterov momentum, with each matrix's update orthogonalised."""

import math

import torch
from torch import Tensor

from endonym.text.batching import batch_by_size
from endonym.train.distributed.fsdp import full_tensor, shard_like
from endonym.train.kernels.cuda_graphs import GraphedFunction
from endonym.train.optim.state import CHUNK_ELEMENTS, EXP_AVG, GRAD, WEIGHT, OptimizerState

MUON_CHUNK_ELEMENTS = 16 * CHUNK_ELEMENTS
"""How many values are stacked and orthogonalised at once."""
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315


def newton_schulz(matrices: Tensor) -> Tensor:
    """Bring the singular values of `(count, rows, columns)` matrices near 1.

    This runs five steps of Jordan et al.'s quintic Newton-Schulz iteration.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return newton_schulz(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


class Muon:
    """Updates matrices in stacks of equal shape.

    Updates are scaled to the RMS of AdamW's (Liu et al. 2025), so one learning rate serves both.
    """

    def __init__(
        self, state: OptimizerState, momentum: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        self._state, self._dtype = state, dtype
        self._momentum, self._weight_decay = momentum, weight_decay
        self._names_by_shape: dict[tuple[int, ...], list[str]] = {}
        self._orthogonalize_graphed = GraphedFunction(self._orthogonalize)

    def add(self, name: str) -> None:
        """Put the weight `name` under this optimizer, and create its momentum."""
        weight = self._state.weights[name]
        self._names_by_shape.setdefault(tuple(weight.shape), []).append(name)
        self._state.add(EXP_AVG, name, weight.dtype)

    def update(self, learning_rate: float) -> None:
        """Update every weight that has a gradient. The gradients are overwritten."""
        state = self._state
        for names in self._names_by_shape.values():
            for chunk in batch_by_size(state.with_grad(names), self._numel, MUON_CHUNK_ELEMENTS):
                self._update_stack(chunk, learning_rate)

    def _numel(self, name: str) -> int:
        return self._state.weights[name].numel()

    def _update_stack(self, names: list[str], learning_rate: float) -> None:
        state = self._state
        shards, grads, momenta = (state.shards(kind, names) for kind in (WEIGHT, GRAD, EXP_AVG))
        torch._foreach_lerp_(momenta, grads, 1 - self._momentum)
        torch._foreach_lerp_(grads, momenta, self._momentum)  # Nesterov's look-ahead, in place.
        weights = [state.weights[name] for name in names]
        stack = torch.stack([full_tensor(weight.grad) for weight in weights])
        # For a small stack on a GPU, launching the kernels takes longer than running them.
        if stack.is_cuda and stack.numel() <= CHUNK_ELEMENTS:
            orthogonal = self._orthogonalize_graphed(stack)
        else:
            orthogonal = self._orthogonalize(stack)
        updates = list(map(shard_like, orthogonal, weights))
        torch._foreach_mul_(shards, 1 - learning_rate * self._weight_decay)
        step_size = learning_rate * 0.2 * math.sqrt(max(stack.shape[1:]))
        torch._foreach_add_(shards, updates, alpha=-step_size)

    def _orthogonalize(self, stack: Tensor) -> Tensor:
        return newton_schulz(stack.to(self._dtype)).float().contiguous()
