"""How fast this machine is, and so how long a model takes on a token.

A pass is matrix products and work on single numbers. Each is timed here for a moment, and the
weights between them are fitted to real runs.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from endonym.model.device import device_kind, infers_in_bfloat16, pick_device
from endonym.pipeline.workers import usable_cores
from endonym.train.engine.memory import Fit, Sizes, dtype_for, flops_a_token, trained_in
from endonym.train.steps import Training

_FLOAT8 = 0.62  # of bfloat16's time


class _Weights(NamedTuple):
    """Passes over single numbers, for each input and output of a matrix, logit and weight."""

    edge: float
    logit: float
    weight: float


_TRAINING = {"cpu": _Weights(7, 8, 6), "cuda": _Weights(11.7, 13, 8)}
_COMPILED = _Weights(2.4, 2.8, 8)
_READING = {"cpu": _Weights(4.5, 8, 0), "cuda": _Weights(5, 8, 0)}
_WRITTEN_TOGETHER = {"cpu": 32, "cuda": 256}
_A_LAYER = {"cpu": 0, "cuda": 7e-4}  # seconds in a pass, however few its tokens
_A_DRAFT = 14e-6  # seconds that Python spends on each token that is written


class _Speeds(NamedTuple):
    flops: float
    numbers: float


def in_words() -> str:
    if device_kind() == "cpu":
        return f"{usable_cores()} cores and no GPU"
    return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"


def to_train(sizes: Sizes, step: Training, fit: Fit, batch: int, compiled: bool) -> float:
    """Seconds a token, on one device."""
    dtype, on_gpu = dtype_for(step, sizes), device_kind() == "cuda"
    weights = _COMPILED if compiled and on_gpu else _TRAINING[device_kind()]
    speeds = _speeds(sizes.width, dtype != "float32", step.workers or usable_cores())
    again = fit.recomputed / sizes.layers
    flops = flops_a_token(sizes, step) + again * 2 * sizes.matrices
    flops *= _FLOAT8 if dtype == "float8" else 1
    flops += 7 * sizes.layers * sizes.width * step.context
    numbers = weights.edge * sizes.edges * (1 + again / 3) + weights.logit * sizes.vocab_size
    numbers += weights.weight * trained_in(sizes, step) / batch
    launching = _A_LAYER[device_kind()] * sizes.layers / (fit.rows * step.context)
    return flops / speeds.flops + numbers / speeds.numbers + launching


def to_read(sizes: Sizes, workers: int | None) -> float:
    """Seconds a token that is scored."""
    weights, half = _READING[device_kind()], infers_in_bfloat16(torch.device(device_kind()))
    speeds = _speeds(sizes.width, half, workers or usable_cores())
    flops = 2 * (sizes.matrices + sizes.vocab_size * sizes.width + 256 * sizes.layers * sizes.width)
    numbers = weights.edge * sizes.edges + weights.logit * sizes.vocab_size
    return flops / speeds.flops + numbers / speeds.numbers


def to_write(sizes: Sizes, workers: int | None) -> float:
    """Seconds a token. Each step fetches all the weights, for however many replies."""
    numbers = _speeds(sizes.width, False, workers or usable_cores()).numbers
    fetching = (sizes.parameters - sizes.table) / numbers / _WRITTEN_TOGETHER[device_kind()]
    return to_read(sizes, workers) + fetching + _A_DRAFT


@cache
def _speeds(width: int, half: bool, workers: int) -> _Speeds:
    device = pick_device(workers)
    kind, rows = torch.bfloat16 if half else torch.float32, 512 if device.type == "cpu" else 16_384
    width = min(width, 1024) if device.type == "cpu" else width
    left, right = (torch.ones(n, width, dtype=kind, device=device) for n in (rows, 3 * width))
    many = torch.ones(rows * 2048, dtype=kind, device=device)
    return _Speeds(
        2 * left.numel() * len(right) / _least_time(lambda: left @ right.T),
        many.numel() / _least_time(lambda: torch.nn.functional.silu(many)),
    )


def _least_time(work: Callable[[], torch.Tensor]) -> float:
    times, end = list[float](), time.perf_counter() + 0.2
    while len(times) < 3 or time.perf_counter() < end:
        began = time.perf_counter()
        work().view(-1)[0].item()  # which waits for a GPU
        times.append(time.perf_counter() - began)
    return min(times)
