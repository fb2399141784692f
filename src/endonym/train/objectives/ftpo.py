"""FTPO: at the one token where a loop would start, others are made likelier than it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from endonym.text.ragged import Ragged

MARGIN, SLACK = 2.0, 0.5
_TETHERS = 0.4, 0.05  # on the other tokens, and on the chosen and rejected ones


class Preferences(NamedTuple):
    """For FTPO, a target is the number of one of these."""

    rejected: np.ndarray
    chosen: Ragged
    stop_at: float

    def counts(self, number: int, vocab_size: int) -> tuple[int, int, int]:
        """One row, its other tokens, and its own: the tethers pool over the whole step."""
        own = len(self.chosen.row(number)) + 1
        return 1, vocab_size - own, own

    def masks(self, numbers: np.ndarray, vocab_size: int) -> dict[str, np.ndarray]:
        chosen = np.zeros((len(numbers), vocab_size), bool)
        for row, number in enumerate(numbers):
            chosen[row, self.chosen.row(number)] = True
        return {"chosen": chosen, "targets": self.rejected[numbers]}


def ftpo_loss(
    logits: Tensor, before: Tensor, chosen: Tensor, rejected: Tensor, shares: Tensor
) -> tuple[Tensor, Tensor]:
    """Final-token preference optimisation (Paech et al.), and each row's share of wins.

    `before` are the logits with the adapter off. `shares` weigh each row in the three terms.
    """
    lead = logits - logits.gather(1, rejected[:, None])
    weight = ((MARGIN - lead) / MARGIN).clamp(0, 1)
    preference = (weight * softplus(MARGIN - lead) * chosen).sum(1) / chosen.sum(1)
    own, moved = chosen.scatter(1, rejected[:, None], True), logits - before
    others = (moved.square() * ~own).sum(1)
    theirs = ((moved.abs() - SLACK).clamp(min=0).square() * own).sum(1)
    terms = torch.stack([preference, _TETHERS[0] * others, _TETHERS[1] * theirs], 1)
    return (terms * shares).sum(), ((lead > 0) & chosen).sum(1) / chosen.sum(1)
