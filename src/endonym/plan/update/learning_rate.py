"""Choose the learning rate of an update, which continues training the last model.

A small update has small batches. At the default rate, their noise undoes what the last model
learned from large ones. So the rate is scaled by the square root of the ratio of the batch sizes.
"""

import math

from endonym.pipeline.ancestry import ancestry
from endonym.pipeline.sources import find_source
from endonym.plan.init.budget import EPOCHS, Base
from endonym.train.engine.hyperparams import FULL_BATCH_TOKENS, resolve_hyperparams
from endonym.train.engine.lr_search import probe_steps
from endonym.train.steps import Train


def update_learning_rate(base: Base, tokens: int, context: int) -> float | None:
    """Return the learning rate, or None if the update is long enough for probes to find one."""
    step = Train(corpus="text", replay="text", base=base.name, tokens=tokens, context=context)
    if base.trains_all_weights:
        step = step.model_copy(update={"method": "full"})
    hidden_size = base.model.known_sizes().hidden_size
    default = resolve_hyperparams(step, math.ceil(tokens / context), hidden_size, EPOCHS)
    if probe_steps(default.steps):
        return None
    ratio = min(1, default.batch_size * context / _earlier_batch_tokens(base.name))
    return float(f"{default.learning_rate * math.sqrt(ratio):.2g}")


def _earlier_batch_tokens(model: str) -> int:
    """Return the largest batch size of the model's training runs, up to `FULL_BATCH_TOKENS`.

    If some of those runs are unknown, assume that limit, which gives the lowest learning rate.
    """
    runs, lost = ancestry(find_source(model))
    sizes: list[int] = [
        run.results["rows_a_step"] * run.settings["context"]
        for run in runs
        if run.kind == "train" and "rows_a_step" in run.results  # A checkpoint has no results.
    ]
    return min(max(sizes), FULL_BATCH_TOKENS) if sizes and not lost else FULL_BATCH_TOKENS
