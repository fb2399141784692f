"""The output head, the loss and their gradients, a few tokens at a time.

The logits of a whole batch would be the largest thing in memory, and are never there.
"""

from collections.abc import Callable

import torch
from torch import Tensor

Slopes = Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]]

LOGITS = {"cpu": 2**22, "cuda": 2**28}  # on a CPU, more would be fresh pages for every tensor


def loss_and_slopes(
    logits: Tensor, targets: Tensor, shares: Tensor, cap: float
) -> tuple[Tensor, Tensor]:
    """Cross-entropy with each token weighed by its share. Its gradient replaces the logits."""
    scores = logits.float()
    if cap:
        squashed = (scores / cap).tanh()
        scores = squashed * cap
    totals = scores.logsumexp(-1, keepdim=True)
    loss = ((totals - scores.gather(1, targets[:, None]))[:, 0] * shares).sum()
    right = torch.arange(scores.shape[1], device=scores.device) == targets[:, None]
    slopes = ((scores - totals).exp() - right.float()) * shares[:, None]
    return loss, logits.copy_(slopes * (1 - squashed**2) if cap else slopes)


@torch.no_grad()
def through_head(
    hidden: Tensor, head: Tensor, targets: Tensor, shares: Tensor, cap: float, slopes_of: Slopes
) -> tuple[Tensor, Tensor]:
    """The loss and its gradient in `hidden`. That of a trained head is added to its own."""
    matrix = head.to(hidden.dtype)
    if head.requires_grad and head.grad is None:
        head.grad = torch.zeros_like(head)
    # Parts of one size, so that the loss is compiled once.
    parts = -(-len(hidden) * len(head) // LOGITS[hidden.device.type])
    parts = next((n for n in range(parts, 2 * parts) if len(hidden) % n == 0), parts)
    losses, backs = [], []
    for some in zip(
        *(tensor.chunk(parts) for tensor in (hidden.detach(), targets, shares)), strict=True
    ):
        loss, slopes = slopes_of(some[0] @ matrix.T, some[1], some[2], cap)
        losses.append(loss)
        backs.append(slopes @ matrix)
        if head.grad is not None:
            _add_product(head.grad, slopes.T, some[0])
        del slopes
    return torch.stack(losses).sum(), torch.cat(backs)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.addmm_(left, right)
    elif total.is_cuda:
        torch.addmm(total, left, right, out_dtype=total.dtype, out=total)
    else:
        total += left @ right
