"""Gradient accumulation: compute a batch's gradient as a sum over micro-batches.

The split into micro-batches changes the result only through rounding. So if memory runs out or
the compiler fails, the same batch can be retried in another way.
"""

import gc
import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from endonym.pipeline.errors import UserError, describe_error
from endonym.pipeline.progress import print_status
from endonym.train.data.mix import DataMix
from endonym.train.data.sequences import MicroBatch
from endonym.train.distributed import fsdp
from endonym.train.distributed.collectives import is_main_process, rank, world_size
from endonym.train.engine.compute import ModelSizes, should_compile
from endonym.train.engine.memory import MemoryPlan, choose_memory_plan
from endonym.train.engine.model import TrainableModel
from endonym.train.engine.run_spec import RunSpec
from endonym.train.kernels.compile import COMPILE_FAILED_WARNING, check_compiler
from endonym.train.kernels.cuda_graphs import Tensors


class Batch(NamedTuple):
    """Sequences of a mix that share one term of a step's loss."""

    mix: DataMix
    indices: range
    kl_weight: float | None = None
    """For replay data, the weight of its KL loss. It is None for the run's own objective."""
    loss_scale: float = 1
    """The gradient is multiplied by this, so that it does not underflow in float16."""

    def weight(self) -> float:
        """Return the factor that multiplies the loss of each token."""
        return (self.kl_weight or 1) * self.loss_scale


class BatchResult(NamedTuple):
    """This process's loss and objective metrics for one batch, still on the device."""

    loss: Tensor
    """The mean loss, without any KL weight or loss scale."""
    metrics: Tensors


class GradientAccumulator:
    """Runs the micro-batches of each step. It decides their size, and whether to compile."""

    def __init__(self, spec: RunSpec, model: TrainableModel, sizes: ModelSizes) -> None:
        self._spec, self._model, self._sizes = spec, model, sizes
        self._micro_batch = lru_cache(1)(self._build_micro_batch)
        self._loss_counts = lru_cache(2)(DataMix.loss_counts)
        self.warnings: list[str] = []
        suitable = model.capabilities.custom_attention and spec.objective.static_shapes
        self.compiled = should_compile(sizes, spec.step, spec.hyperparams, world_size(), suitable)
        self._plan_memory()
        if self.compiled:
            try:
                if world_size() > 1:
                    check_compiler(model.device)
                model.enable_compile()
            except Exception as error:
                self._stop_compiling(describe_error(error))

    def compute_gradient(
        self, batches: list[Batch], zero_grad: Callable[[], None]
    ) -> list[BatchResult]:
        """Compute the summed gradient of the batches, retrying if memory or the compiler fails."""
        while True:
            compile_error = None
            try:
                return list(map(self._accumulate, batches))
            except torch.OutOfMemoryError:
                pass
            except Exception as error:  # If the compiler is not the cause, the retry raises it too.
                if not self.compiled or isinstance(error, torch.distributed.DistError):
                    raise
                compile_error = describe_error(error)
            # Recover outside the handlers, where the traceback no longer keeps tensors alive.
            zero_grad()
            self._model.graphs.release()
            gc.collect()
            if compile_error:
                fsdp.reset_after_error(self._model)
                self._stop_compiling(compile_error)
            else:
                self._reduce_memory()
                print_status(
                    f"  Memory ran out, so the step is retried with {self.describe_plan()}."
                )

    def prefetch(self, batch: Batch) -> None:
        """Build the first micro-batch of the next step, while the GPU is still busy."""
        self._micro_batch(batch, batch.indices.start, self.plan.micro_batch_size)

    def describe_plan(self) -> str:
        """Describe the memory plan for the terminal."""
        return (
            f"micro-batches of {self.plan.micro_batch_size:,} sequences and "
            "activation checkpointing in "
            f"{self.plan.checkpointed_layers} layers"
        )

    def _accumulate(self, batch: Batch) -> BatchResult:
        size, indices = self.plan.micro_batch_size, batch.indices
        if self._spec.replay and batch.kl_weight is not None:
            sequences = math.ceil(self._spec.replay.batch_size / world_size())
            size = math.ceil(sequences / math.ceil(sequences / size))
        outputs = [
            self._model.forward_backward(*self._micro_batch(batch, start, size))
            for start in range(indices.start, indices.stop, size * world_size())
        ]
        loss = torch.stack([output.pop("loss") for output in outputs]).sum()
        metrics = {name: torch.cat([output[name] for output in outputs]) for name in outputs[0]}
        return BatchResult(loss / batch.weight(), metrics)

    def _build_micro_batch(self, batch: Batch, start: int, size: int) -> tuple[Tensors, int]:
        """Collate this process's `size` sequences from `start` on, and return the first's index.

        All processes must run the same number of passes with the same shapes, so any slot beyond
        the end of the batch repeats its last sequence with a weight of zero.
        """
        slots = np.arange(size) + start + size * rank()
        indices = np.minimum(slots, batch.indices[-1]).tolist()
        is_real = (slots < batch.indices.stop)[:, None]
        # FSDP averages gradients over the processes, and the world size turns that into a sum.
        loss_weights = is_real * world_size() / self._loss_counts(batch.mix, batch.indices)
        loss_weights *= batch.weight()
        micro_batch = MicroBatch(batch.mix.sequences(indices), indices, loss_weights)
        return self._model.collate(micro_batch, batch.kl_weight is not None), indices[0]

    def _plan_memory(self) -> None:
        sequences = math.ceil(self._spec.hyperparams.batch_size / world_size())
        self.plan: MemoryPlan = choose_memory_plan(
            self._sizes, self._spec.step, sequences, world_size(), self.compiled
        )
        self._model.set_checkpointed_layers(self.plan.checkpointed_layers)

    def _reduce_memory(self) -> None:
        """Checkpoint more layers, or else halve the micro-batch, or else give up CUDA graphs."""
        (size, checkpointed), layers, graphs = self.plan, self._sizes.num_layers, self._model.graphs
        if world_size() > 1 or (self.plan == MemoryPlan(1, layers) and not graphs.enabled):
            raise UserError("The GPU ran out of memory. Lower --micro-batch or --context.")
        if checkpointed < layers:
            self.plan = MemoryPlan(size, min(layers, checkpointed + max(2, layers // 4)))
        elif size > 1:
            self.plan = MemoryPlan(size // 2, checkpointed)
        else:
            graphs.enabled = False
        self._model.set_checkpointed_layers(self.plan.checkpointed_layers)

    def _stop_compiling(self, cause: str) -> None:
        """Run every compiled function as plain PyTorch from now on, which needs more memory."""
        torch.compiler.set_stance("force_eager")
        self.compiled = False
        self.warnings.append(COMPILE_FAILED_WARNING)
        self._model.graphs.reset()
        self._plan_memory()
        if is_main_process():
            print_status(
                f"  Compiling failed ({cause}). Training continues uncompiled, with "
                f"{self.describe_plan()}."
            )
