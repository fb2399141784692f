"""Weight averaging: end the run with the mean of the weights over its final steps."""

import torch

from endonym.train.optim.state import AVERAGE, OptimizerState


def update_weight_average(
    state: OptimizerState, step: int, total_steps: int, averaged_steps: int
) -> None:
    """Add the weights after `step` to their running mean, if it is among the averaged steps.

    After the last step, the mean replaces the weights.
    """
    count = step + 1 - (total_steps - averaged_steps)
    if count <= 0:
        return
    for weights, averages in state.float32_chunks(list(state.weights), AVERAGE):
        torch._foreach_lerp_(averages, weights, 1 / count)
        if step + 1 == total_steps:
            torch._foreach_copy_(weights, averages)
