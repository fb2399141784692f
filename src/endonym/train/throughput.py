"""Estimates the speed and peak memory of a training run, by the rules that will set it up."""

import math
from typing import NamedTuple

import torch

from endonym.forecast import throughput
from endonym.forecast.throughput import ElementwiseCost
from endonym.model.device import device_kind
from endonym.model.matmul import matmul
from endonym.model.memory import PROCESS_BYTES
from endonym.model.sizes import ModelSizes
from endonym.pipeline.workers import usable_cores
from endonym.train.distributed.launch import resolve_process_count
from endonym.train.engine.compute import (
    choose_compute_dtype,
    should_compile,
    tensor_dtype,
    trainable_parameters,
    training_flops_per_token,
)
from endonym.train.engine.hyperparams import resolve_hyperparams
from endonym.train.engine.memory import (
    MemoryPlan,
    check_fits,
    choose_memory_plan,
    estimate_peak_memory,
)
from endonym.train.steps import Dpo, Train, TrainingStep

# These were fitted to real runs.
_EAGER_COST = {"cpu": ElementwiseCost(7, 8, 6), "cuda": ElementwiseCost(11.7, 13, 8)}
_COMPILED_COST = ElementwiseCost(2.4, 2.8, 8)
_FLOAT8_RELATIVE_TIME = 0.62  # of a matmul in bfloat16
_REPLAY_RELATIVE_TIME = 1.4  # of a replayed token, which also passes through the reference model
_PROBE_FACTOR = 1.06
_LAUNCH_SECONDS_PER_LAYER = {"cpu": 0, "cuda": 7e-4}  # in each micro-batch, however small


class Throughput(NamedTuple):
    """How a run is expected to train on this machine."""

    seconds_per_token: float
    memory: float
    """Peak bytes on each device."""
    compiled: bool


def estimate_throughput(
    step: TrainingStep, sizes: ModelSizes, tokens: float, can_compile: bool = True
) -> Throughput:
    """Estimate a run of so many tokens. Raise `UserError` if it cannot fit in memory."""
    processes = resolve_process_count(step.processes)
    check_fits(sizes, step, processes)
    hyperparams = resolve_hyperparams(
        step, max(1, math.ceil(tokens / step.context)), sizes.hidden_size, 0
    )
    compiled = should_compile(sizes, step, hyperparams, processes, can_compile)
    sequences = math.ceil(hyperparams.batch_size / processes)
    memory_plan = choose_memory_plan(sizes, step, sequences, processes, compiled)
    seconds = train_seconds_per_token(sizes, step, memory_plan, sequences * step.context, compiled)
    memory = estimate_peak_memory(sizes, step, memory_plan, processes, compiled)
    if device_kind() == "cpu":
        memory += PROCESS_BYTES["cpu"]
    return Throughput(seconds / processes, memory, compiled)


def replay_cost_factor(step: Train | Dpo) -> float:
    """Return how many times as long a run takes with its replay and its learning-rate probes."""
    if not step.replay:
        return 1
    replayed = step.replay_share / (1 - step.replay_share)
    return (1 + _REPLAY_RELATIVE_TIME * replayed) * (1 if step.learning_rate else _PROBE_FACTOR)


def train_seconds_per_token(
    sizes: ModelSizes,
    step: TrainingStep,
    memory_plan: MemoryPlan,
    batch_tokens: int,
    compiled: bool,
) -> float:
    """Estimate the time to train on one token on one device, with its part of the update."""
    dtype, device = choose_compute_dtype(step, sizes), device_kind()
    cost = _COMPILED_COST if compiled and device == "cuda" else _EAGER_COST[device]
    workers = step.workers or usable_cores()
    kernel = matmul if step.is_lora() else torch.matmul
    speed = throughput.measure_speed(sizes.hidden_size, tensor_dtype(dtype), workers, kernel)
    recomputed = memory_plan.checkpointed_layers / sizes.num_layers  # by activation checkpointing

    flops = training_flops_per_token(sizes, step) + recomputed * 2 * sizes.projection_params
    if dtype == "float8":
        flops *= _FLOAT8_RELATIVE_TIME
    flops += 7 * sizes.num_layers * sizes.hidden_size * step.context  # attention

    elementwise = cost.per_activation * sizes.lora_params_per_rank * (1 + recomputed / 3)
    elementwise += cost.per_logit * sizes.vocab_size
    elementwise += cost.per_weight * trainable_parameters(sizes, step) / batch_tokens
    micro_batch_tokens = memory_plan.micro_batch_size * step.context
    if device == "cpu":  # The matmuls repack every weight, in the forward and the backward pass.
        elementwise += 2 * (sizes.projection_params + sizes.embedding_params) / micro_batch_tokens
    launching = _LAUNCH_SECONDS_PER_LAYER[device] * sizes.num_layers / micro_batch_tokens
    return flops / speed.matmul_flops + elementwise / speed.elementwise_ops + launching
