"""Final-token preference optimisation (FTPO; Paech et al.), which trains repetition loops away.

At the one token where a loop would start, FTPO makes some other (chosen) tokens likelier than the
(rejected) token that starts it. Two MSE regularisers keep all logits near the reference model's.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from endonym.text.ragged import Ragged
from endonym.train.data.bin_packing import Example
from endonym.train.data.sequences import IGNORE_INDEX, MicroBatch
from endonym.train.objectives.base import LossOutput, LossTokens, Metrics, ModelOutput, Objective

_MARGIN = 2.0
"""A chosen token adds no loss once its logit is this far above the rejected token's."""
_FREE_DRIFT = 0.5
"""How far a chosen or rejected logit may move from the reference before it is penalised."""
_OTHER_MSE_WEIGHT, _TARGET_MSE_WEIGHT = 0.4, 0.05


def ftpo_loss(
    logits: Tensor, reference_logits: Tensor, chosen: Tensor, rejected: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the FTPO loss, and for each row the fraction of chosen tokens that beat the rejected.

    The logits are `(N, V)`, `chosen` is an `(N, V)` mask, and `rejected` holds `(N,)` token ids.
    `weights` is `(N, 3)`, for the three terms of the loss: the preference, the MSE of the other
    tokens' logits, and the MSE of the chosen and rejected tokens' logits.
    """
    gap = logits - logits.gather(1, rejected[:, None])
    taper = ((_MARGIN - gap) / _MARGIN).clamp(0, 1)
    preference = (taper * softplus(_MARGIN - gap) * chosen).sum(1) / chosen.sum(1)
    is_target, drift = chosen.scatter(1, rejected[:, None], True), logits - reference_logits
    other_error = (drift.square() * ~is_target).sum(1)
    target_error = ((drift.abs() - _FREE_DRIFT).clamp(min=0).square() * is_target).sum(1)
    terms = [preference, _OTHER_MSE_WEIGHT * other_error, _TARGET_MSE_WEIGHT * target_error]
    loss = (torch.stack(terms, 1) * weights).sum()
    return loss, ((gap > 0) & chosen).sum(1) / chosen.sum(1)


@dataclass(frozen=True)
class FtpoObjective(Objective):
    """FTPO on a list of preference rows. A target is the index of a row, and not a token id."""

    rejected: np.ndarray
    """The rejected token of each row."""
    chosen: Ragged
    """The chosen tokens of each row."""
    stop_at: float
    """Training stops when this fraction of the chosen tokens win, in the most recent rows."""

    needs_reference = True
    adapts_head = True
    static_shapes = False  # The logits are not chunked, so padding them would waste memory.

    def example(self, row: int, context_ids: np.ndarray, vocab_size: int) -> Example:
        """Build the training example of one row, which has a loss at its last token only.

        Each MSE is a mean over its tokens in the whole batch, so each has its own denominator.
        """
        targets = np.append(np.full(len(context_ids) - 1, IGNORE_INDEX), row)
        target_tokens = len(self.chosen.row(row)) + 1
        return Example(context_ids, targets, (1, vocab_size - target_tokens, target_tokens))

    def batch_fields(
        self, micro_batch: MicroBatch, tokens: LossTokens, vocab_size: int
    ) -> dict[str, np.ndarray]:
        rows = tokens.targets
        chosen = np.zeros((len(rows), vocab_size), bool)
        for index, row in enumerate(rows):
            chosen[index, self.chosen.row(row)] = True
        return {"chosen": chosen, "rejected": self.rejected[rows], "term_weights": tokens.weights}

    def loss(self, output: ModelOutput, batch: dict[str, Tensor]) -> LossOutput:
        reference, weights = output.reference_logits(), batch["term_weights"]
        loss, wins = ftpo_loss(
            output.logits(), reference, batch["chosen"], batch["rejected"], weights
        )
        is_real = weights[:, 0] > 0  # The last micro-batch is filled up with zero-weight copies.
        return LossOutput.from_autograd(loss, {"wins": wins[is_real]})

    def default_learning_rate(self, hidden_size: int) -> float:
        """Return 7e-5 up to a hidden size of 576, falling to the published 2e-5 at 2,560."""
        return float(7e-5 * min(1, 576 / hidden_size) ** 0.85)

    def should_stop(self, metrics: Metrics) -> bool:
        return bool(np.mean(metrics["wins"]) >= self.stop_at)

    def summarize(self, metrics: Metrics) -> tuple[dict[str, float], list[str]]:
        wins = float(np.mean(metrics["wins"]))
        return {"wins": wins}, [f"{wins:.0%} of the chosen tokens beat the rejected one"]
