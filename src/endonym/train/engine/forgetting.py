"""Hold forgetting to a budget: a limit on the KL divergence from the base, on replay data.

During the run, a controller adapts the weight of the KL penalty, as in Ziegler et al. (2019). Past
a certain weight the KL stops falling, because what is left is the optimizer's own noise. From there
on, the controller lowers the learning rate instead, early in the run.

If the finished model still exceeds the limit on held-out replay data, its update is scaled back
towards the base (WiSE-FT, Wortsman et al. 2022). That costs much of what was learned, so the
controller aims below the limit.
"""

import math
from collections.abc import Callable
from statistics import fmean

from endonym.train.engine.hyperparams import Hyperparams
from endonym.train.engine.metrics import History
from endonym.train.optim.lr_schedule import lr_multiplier

INITIAL_KL_WEIGHT = 2.0
_MIN_KL_WEIGHT, _MAX_KL_WEIGHT = 1.0, 6.0
_SHORT_RUN_STEPS, _SHORT_RUN_MIN_KL_WEIGHT = 500, 1.5
"""A short run keeps a higher KL weight, because it has few steps in which to undo forgetting."""
_MIN_LEARNING_RATE_SCALE = 0.05
_TARGET_FRACTION = 0.9
_NOISE_ALLOWANCE = 1.5
"""At the peak learning rate, the KL may exceed its target by this multiple of it. That part
goes away by itself as the learning rate decays."""
_SLOWING_FRACTION = 0.5
"""The learning rate is lowered only in this first part of the run. A lower rate prevents drift, but
it also slows the repair of drift that is already there."""
_GAIN_PER_RUN, _MAX_GAIN = 40, 0.3
_MAX_ERROR = 0.5
_RECENT_STEPS = 8
_MAX_SCALINGS = 8
_MAX_SCALE_FACTOR = 0.98  # Each round of scaling shrinks the update at least this much.


def kl_weight(history: History) -> float:
    """Return the weight of the KL loss in the next step."""
    return min(history.kl_control, _MAX_KL_WEIGHT)


def learning_rate_scale(history: History) -> float:
    """Return the factor on the next step's learning rate: 1, until the KL weight is maximal."""
    return _MAX_KL_WEIGHT / max(history.kl_control, _MAX_KL_WEIGHT)


def update_control(history: History, max_kl: float, hyperparams: Hyperparams) -> None:
    """Move the controller's output after a step."""
    step, steps = len(history.replay_kl) - 1, hyperparams.steps
    allowance = _NOISE_ALLOWANCE * lr_multiplier(hyperparams, step)
    target = max_kl * _TARGET_FRACTION * (1 + allowance)
    estimate = max(recent_kl(history) * history.held_out_kl_ratio, 1e-9)
    error = min(max(math.log(estimate / target), -_MAX_ERROR), _MAX_ERROR)
    control = history.kl_control * math.exp(min(_GAIN_PER_RUN / steps, _MAX_GAIN) * error)
    ceiling = _MAX_KL_WEIGHT / _MIN_LEARNING_RATE_SCALE
    if step > _SLOWING_FRACTION * steps:
        ceiling = max(history.kl_control, _MAX_KL_WEIGHT)
    floor = _SHORT_RUN_MIN_KL_WEIGHT if steps < _SHORT_RUN_STEPS else _MIN_KL_WEIGHT
    history.kl_control = min(max(control, floor), ceiling)


def recent_kl(history: History) -> float:
    """Return the mean KL of the latest training batches of replay data."""
    return fmean(history.replay_kl[-_RECENT_STEPS:])


def held_out_ratio(history: History, held_out_kl: dict[str, float]) -> float:
    """Return how much higher the worst held-out KL is than that of the training batches.

    The batches mix all replay sources and may repeat, so they understate what the limit is on.
    """
    if not history.replay_kl:
        return 1.0
    return max(1.0, max(held_out_kl.values()) / max(recent_kl(history), 1e-9))


def scale_to_budget(
    kl: float, max_kl: float, scale_update: Callable[[float], None], measure: Callable[[], float]
) -> float:
    """Shrink the update until `measure` gives at most `max_kl`, and return the total scale.

    Near the base, the KL grows with the square of the update, which gives each round's factor.
    """
    scale = 1.0
    for _ in range(_MAX_SCALINGS):
        if not kl > max_kl:
            break
        factor = min(math.sqrt(max_kl / kl), _MAX_SCALE_FACTOR)
        scale_update(factor)
        scale, kl = scale * factor, measure()
    return scale
