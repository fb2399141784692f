"""Next-token cross-entropy, the objective of pretraining and supervised fine-tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from endonym.train.data.sequences import MicroBatch
from endonym.train.kernels.chunked_loss import chunked_head_loss
from endonym.train.kernels.loss_slices import loss_in_slices, needs_slicing
from endonym.train.objectives.base import LossOutput, LossTokens, ModelOutput, Objective


def cross_entropy_and_grad(
    logits: Tensor, targets: Tensor, token_weights: Tensor, softcap: float
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of the tokens' cross-entropies, and its gradient in `logits`.

    `logits` is `(N, V)`, and is overwritten with the gradient to save memory. `targets` and
    `token_weights` are `(N,)`. If `softcap` is not 0, a tanh first limits the logits to it.
    """
    if needs_slicing(logits):
        per_token = logits, targets, token_weights
        return loss_in_slices(cross_entropy_and_grad, *per_token, softcap=softcap)
    scores, slope = softcapped_scores(logits, softcap)
    logprobs = scores.log_softmax(-1)
    loss = -(logprobs.gather(1, targets[:, None])[:, 0] * token_weights).sum()
    grad = _subtract_one_hot(logprobs.exp_(), targets).mul_(token_weights[:, None])
    return loss, logits.copy_(grad if slope is None else grad * slope)


def softcapped_scores(logits: Tensor, softcap: float) -> tuple[Tensor, Tensor | None]:
    """Return the float32 logits after any soft cap, and the cap's derivative if there is one."""
    if not softcap:
        return logits.float(), None
    tanh = (logits.float() / softcap).tanh()
    return tanh * softcap, 1 - tanh**2


def _subtract_one_hot(probs: Tensor, targets: Tensor) -> Tensor:
    """Subtract 1 from each row's target column, in place."""
    if torch.compiler.is_compiling():  # A comparison is fused with its neighbours. Indexing is not.
        is_target = torch.arange(probs.shape[1], device=probs.device) == targets[:, None]
        return probs.sub_(is_target.float())
    return probs.scatter_add_(1, targets[:, None], probs.new_full((len(probs), 1), -1))


@dataclass(frozen=True)
class CrossEntropy(Objective):
    """The mean cross-entropy over all the tokens of a batch that pass the loss mask."""

    kernel: Callable[..., tuple[Tensor, Tensor]] = cross_entropy_and_grad

    def batch_fields(
        self, micro_batch: MicroBatch, tokens: LossTokens, vocab_size: int
    ) -> dict[str, np.ndarray]:
        return {"targets": tokens.targets, "token_weights": tokens.weights}

    def kernel_arguments(self, batch: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """Return what `kernel` takes between the logits and the soft cap, with a row per token."""
        return batch["targets"], batch["token_weights"][:, 0]

    def loss(self, output: ModelOutput, batch: dict[str, Tensor]) -> LossOutput:
        values, per_token = output.values, self.kernel_arguments(batch)
        if output.head is None:  # The model has applied its own head and soft cap.
            loss, grad = self.kernel(values.detach().flatten(0, -2).clone(), *per_token, 0.0)
        else:

            def chunk_loss(logits: Tensor, *arguments: Tensor) -> tuple[Tensor, Tensor]:
                return self.kernel(logits, *arguments, output.logit_softcap)

            hidden = values.flatten(0, -2)
            loss, grad = chunked_head_loss(hidden, output.head.weight, per_token, chunk_loss)
        return LossOutput(loss, values, grad.view_as(values), {})

    def compiled(self) -> Self:
        return replace(self, kernel=torch.compile(self.kernel, dynamic=False))
