"""KL replay: keep the model's predictions on replayed text close to those of the frozen base.

The loss is the forward KL divergence, KL(base || model), as in knowledge distillation. Each
replayed token teaches the base's whole distribution, where cross-entropy would teach one sample
of it. So a small replay set goes further, and the loss is zero until the model drifts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from endonym.model.matmul import matmul
from endonym.train.data.sequences import MicroBatch
from endonym.train.kernels.chunked_loss import chunked_head_loss
from endonym.train.kernels.loss_slices import loss_in_slices, needs_slicing
from endonym.train.objectives.base import LossOutput, LossTokens, ModelOutput, Objective
from endonym.train.objectives.cross_entropy import softcapped_scores


def kl_divergence_and_grad(
    logits: Tensor, reference_logits: Tensor, token_weights: Tensor, softcap: float
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum of the tokens' KL(reference || model), and its gradient in `logits`.

    Both sets of logits are `(N, V)`, and `logits` is overwritten with the gradient to save memory.
    If `softcap` is not 0, a tanh first limits both to it.
    """
    if needs_slicing(logits):
        per_token = logits, reference_logits, token_weights
        return loss_in_slices(kl_divergence_and_grad, *per_token, softcap=softcap)
    scores, slope = softcapped_scores(logits, softcap)
    reference_scores = reference_logits.float()
    if softcap:  # The reference has no gradient, so its slope is not computed.
        reference_scores = (reference_scores / softcap).tanh() * softcap
    logprobs, reference_logprobs = scores.log_softmax(-1), reference_scores.log_softmax(-1)
    reference_probs = reference_logprobs.exp()
    loss = (reference_logprobs.sub_(logprobs).mul_(reference_probs).sum(-1) * token_weights).sum()
    grad = logprobs.exp_().sub_(reference_probs).mul_(token_weights[:, None])
    return loss, logits.copy_(grad if slope is None else grad * slope)


@dataclass(frozen=True)
class KlReplay(Objective):
    """The mean KL divergence from the reference, over the tokens that pass the loss mask.

    Both models' logits are computed a chunk at a time, so the full logits are never held, unless
    the architecture's head is more than one matmul.
    """

    needs_reference: ClassVar[bool] = True

    kernel: Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, Tensor]] = (
        kl_divergence_and_grad
    )

    def batch_fields(
        self, micro_batch: MicroBatch, tokens: LossTokens, vocab_size: int
    ) -> dict[str, np.ndarray]:
        return {"token_weights": tokens.weights}

    def loss(self, output: ModelOutput, batch: dict[str, Tensor]) -> LossOutput:
        assert output.reference is not None
        if output.head is None:  # Each model has applied its own head and soft cap.
            logits, weights = output.values.detach().flatten(0, -2).clone(), batch["token_weights"]
            reference_logits = output.reference.hidden.flatten(0, -2)
            loss, grad = self.kernel(logits, reference_logits, weights[:, 0], 0.0)
            return LossOutput(loss, output.values, grad.view_as(output.values), {})

        reference_head = output.reference.head.to(output.values.dtype)

        def chunk_loss(logits: Tensor, hidden: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
            reference_logits = matmul(hidden, reference_head.T)
            return self.kernel(logits, reference_logits, weights, output.logit_softcap)

        per_token = output.reference.hidden.flatten(0, -2), batch["token_weights"][:, 0]
        hidden = output.values.flatten(0, -2)
        loss, grad = chunked_head_loss(hidden, output.head.weight, per_token, chunk_loss)
        return LossOutput(loss, output.values, grad.view_as(output.values), {})

    def compiled(self) -> Self:
        return replace(self, kernel=torch.compile(kl_divergence_and_grad, dynamic=False))
