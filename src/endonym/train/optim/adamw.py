"""AdamW, through PyTorch's fused kernel."""

import torch
from torch.optim.adamw import adamw

from endonym.train.optim.state import EXP_AVG, EXP_AVG_SQ, GRAD, OptimizerState


def adamw_update(
    state: OptimizerState, names: list[str], step: int, learning_rate: float, weight_decay: float
) -> None:
    """Update the named weights. `step` counts their earlier updates, for bias correction."""
    chunks = state.float32_chunks(state.with_grad(names), GRAD, EXP_AVG, EXP_AVG_SQ)
    for weights, grads, exp_avgs, exp_avg_sqs in chunks:
        steps = torch.full((len(weights),), float(step), device=weights[0].device).unbind()
        adamw(
            weights,
            grads,
            exp_avgs,
            exp_avg_sqs,
            max_exp_avg_sqs=[],
            state_steps=list(steps),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.95,
            eps=1e-8,
            weight_decay=weight_decay,
            fused=True,
            amsgrad=False,
            maximize=False,
        )
