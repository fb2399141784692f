"""Unlikelihood training (Welleck et al., 2019), against replies that repeat themselves.

A model that barely knows a language copies its own last words, and so loops. Here cross-entropy
gets a penalty, -log(1 - p), on each token that would repeat a bigram of the reply so far, unless
it is the target. Plain text has no penalty, because there it would cost bits per byte.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from endonym.train.data.sequences import IGNORE_INDEX, MicroBatch, Sequences
from endonym.train.kernels.loss_slices import loss_in_slices, needs_slicing
from endonym.train.objectives.base import LossTokens
from endonym.train.objectives.cross_entropy import CrossEntropy, softcapped_scores

WINDOW = 64
"""How many tokens back a bigram is looked for."""
NO_CANDIDATE = -1
_MIN_COMPLEMENT = 1e-3  # of 1 - p, since the gradient divides by it


def negative_candidates(sequences: Sequences, indices: np.ndarray) -> np.ndarray:
    """Return the `(N, WINDOW)` token ids to penalise at these flat indices, each at most once."""
    inputs, targets, positions = (array.ravel() for array in sequences)
    places = np.arange(len(inputs))
    prompt_ends = np.maximum.accumulate(np.where(targets == IGNORE_INDEX, places, -1))
    is_in_reply = prompt_ends >= places - positions  # Its document has a prompt before it.
    now = indices[:, None]
    earlier = now - np.arange(1, WINDOW + 1)
    is_candidate = is_in_reply[now] & (earlier > prompt_ends[now])
    earlier = earlier.clip(0)
    is_candidate &= (inputs[earlier] == inputs[now]) & (targets[earlier] != targets[now])
    candidates = np.sort(np.where(is_candidate, targets[earlier], NO_CANDIDATE))
    candidates[:, 1:][np.diff(candidates) == 0] = NO_CANDIDATE
    return candidates


def unlikelihood_and_grad(
    logits: Tensor,
    targets: Tensor,
    token_weights: Tensor,
    candidates: Tensor,
    penalties: Tensor,
    softcap: float,
) -> tuple[Tensor, Tensor]:
    """Return cross-entropy plus the unlikelihood loss, and the gradient in `logits`.

    `candidates` holds the `(N, C)` token ids to penalise, and `penalties` the weight of each. The
    other arguments are those of `cross_entropy_and_grad`.
    """
    if needs_slicing(logits):
        per_token = logits, targets, token_weights, candidates, penalties
        return loss_in_slices(unlikelihood_and_grad, *per_token, softcap=softcap)
    scores, slope = softcapped_scores(logits, softcap)
    logprobs = scores.log_softmax(-1)
    losses = -logprobs.gather(1, targets[:, None])[:, 0]
    probs = logprobs.exp_()
    candidate_probs = probs.gather(1, candidates)
    complements = (1 - candidate_probs).clamp(min=_MIN_COMPLEMENT)
    losses -= (penalties * complements.log()).sum(-1)
    # The gradient of -log(1 - p) in the logits is p / (1 - p) * (one_hot(candidate) - probs).
    odds = penalties * candidate_probs / complements
    grad = probs.mul_(1 - odds.sum(-1, keepdim=True)).scatter_add_(1, candidates, odds)
    grad.scatter_add_(1, targets[:, None], torch.full_like(odds[:, :1], -1))
    grad.mul_(token_weights[:, None])
    return (losses * token_weights).sum(), logits.copy_(grad if slope is None else grad * slope)


@dataclass(frozen=True)
class Unlikelihood(CrossEntropy):
    """Cross-entropy, with a penalty on repeated bigrams in replies."""

    kernel: Callable[..., tuple[Tensor, Tensor]] = unlikelihood_and_grad
    weight: float = 1

    def batch_fields(
        self, micro_batch: MicroBatch, tokens: LossTokens, vocab_size: int
    ) -> dict[str, np.ndarray]:
        candidates = negative_candidates(micro_batch.sequences, tokens.indices)
        return super().batch_fields(micro_batch, tokens, vocab_size) | {
            "candidates": candidates.clip(0),
            "penalties": np.where(candidates == NO_CANDIDATE, 0, self.weight).astype(np.float32),
        }

    def kernel_arguments(self, batch: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return *super().kernel_arguments(batch), batch["candidates"], batch["penalties"]
