"""Before a run in an untested precision or on an untested device, compare it with float32.

Both compute the next-token loss and its gradient, on the user's own model and first sequence.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from endonym.model.modules import decoder_layers
from endonym.pipeline.errors import describe_error
from endonym.pipeline.progress import print_status
from endonym.train.data.sequences import MicroBatch, Sequences
from endonym.train.distributed.collectives import all_reduce_mean, is_main_process
from endonym.train.engine.float32_pass import float32_forward_backward
from endonym.train.engine.model import TrainableModel
from endonym.train.engine.run_spec import RunSpec
from endonym.train.objectives.base import LossOutput
from endonym.train.optim.loss_scaling import LossScaler

_MAX_LOSS_ERROR = 0.01
_MAX_GRADIENT_ERROR = 0.1
"""Twice bfloat16's error on SmolLM2-135M. float16's is 0.004 there, and 0.9 with no loss scale."""
_MAX_FLOAT8_GRADIENT_ERROR = 0.45
"""Twice the error there of float8, which has only three bits of mantissa."""
_MAX_TOKENS = 512
_SAMPLED_VALUES = 2**16
"""About this many values of each gradient are compared, so that no second gradient is held."""
_LORA_B_STD = 1e-3
"""About the size of LoRA's B after a few steps."""


class Comparison(NamedTuple):
    """How far a pass is from float32's. Either error is infinite if the pass overflowed."""

    loss_error: float
    """The relative difference of the losses."""
    gradient_error: float
    """The root mean square, over the trained matrices, of each gradient's relative error. Muon and
    AdamW normalise their updates, so a matrix with a small gradient matters as much as any."""

    def passes(self, dtype: str) -> bool:
        """Return whether rounding to the compute dtype explains the errors."""
        limit = _MAX_FLOAT8_GRADIENT_ERROR if dtype == "float8" else _MAX_GRADIENT_ERROR
        return self.loss_error <= _MAX_LOSS_ERROR and self.gradient_error <= limit

    def describe(self) -> str:
        """Describe the errors for the terminal."""
        if not math.isfinite(self.loss_error + self.gradient_error):
            return "its loss or gradient is not finite"
        return (
            f"its loss differs from float32's by {self.loss_error:.2%}, and its gradient by "
            f"{self.gradient_error:.1%}"
        )

    def as_results(self) -> dict[str, Any]:
        """Return the errors for the manifest, whose JSON has no infinity."""
        return {name: e if math.isfinite(e) else None for name, e in self._asdict().items()}


class PrecisionCheckError(Exception):
    """A run's precision or device does not compute what float32 does."""

    def __init__(self, reason: str, errors: dict[str, Any]) -> None:
        super().__init__(reason)
        self.errors = errors


def needs_check(spec: RunSpec, device: torch.device) -> bool:
    """Return whether a run would use something that has not been tested on real hardware."""
    is_float8_lora = spec.dtype == "float8" and spec.step.is_lora()
    return spec.dtype == "float16" or is_float8_lora or device.type == "mps"


def check_precision(spec: RunSpec, model: TrainableModel, sequences: Sequences) -> dict[str, Any]:
    """Return the errors against float32, or raise `PrecisionCheckError` in every process."""
    batch_tokens = spec.hyperparams.batch_size * spec.step.context
    try:
        comparison = compare_with_float32(model, sequences, batch_tokens)
        passed = comparison.passes(spec.dtype)
        reason, errors = comparison.describe(), comparison.as_results()
    except RuntimeError as error:  # Such as a kernel that this device lacks.
        passed, reason, errors = False, f"it stopped with {describe_error(error)}", {}
    (passed_fraction,) = all_reduce_mean(passed)
    if passed_fraction < 1:
        raise PrecisionCheckError("it failed in another process" if passed else reason, errors)
    if is_main_process():
        print_status(f"Training in {spec.dtype} passed its check: {reason}.")
    return errors


def compare_with_float32(
    model: TrainableModel, sequences: Sequences, batch_tokens: int
) -> Comparison:
    """Run the start of the first sequence both ways. This moves the model to its device.

    Each token has the weight that it has in a batch of `batch_tokens`, so that a gradient which
    would underflow in the run does so here. Apple's GPU is compared with the CPU.
    """
    ids, positions = sequences.inputs[:1, : _MAX_TOKENS + 1], sequences.positions[:1, :_MAX_TOKENS]
    sample = Sequences(ids[:, :-1], ids[:, 1:], positions[:, : ids.shape[1] - 1])
    fraction = sample.targets.size / batch_tokens
    device = torch.device("cpu") if model.device.type == "mps" else model.device
    weights = model.trainable_weights()

    def backward(scale: float) -> list[LossOutput]:
        result = model.cross_entropy(MicroBatch(sample, [0], np.array([[scale / batch_tokens]])))
        return [result._replace(loss=result.loss / scale)]

    model.move_to_device()
    model.set_checkpointed_layers(len(decoder_layers(model.model)))
    with _nonzero_adapters(weights):
        scaler = LossScaler(weights.values(), model.dtype == torch.float16, synchronized=False)
        loss = scaler.compute_gradient(backward)[0].loss.item() / fraction
        grads = _take_gradients(weights)
        with model.without_float16():
            true_loss = float32_forward_backward(model.model, model.capabilities, sample, device)
        true_grads = _take_gradients(weights)
    model.set_checkpointed_layers(0)
    errors = [
        _relative_error(grads[name] / fraction, expected) if name in grads else 1.0
        for name, expected in true_grads.items()
    ]
    return Comparison(
        _relative_error(torch.tensor(loss), torch.tensor(true_loss)),
        math.sqrt(np.mean(np.square(errors))),
    )


@contextmanager
def _nonzero_adapters(weights: dict[str, Tensor]) -> Iterator[None]:
    """Give each LoRA B small random values for a while, since A has no gradient while B is 0."""
    factors = [weight.detach() for name, weight in weights.items() if name.endswith("lora_B")]
    generator = torch.Generator().manual_seed(0)
    for factor in factors:
        factor.copy_(torch.randn(factor.shape, generator=generator) * _LORA_B_STD)
    yield
    for factor in factors:
        factor.zero_()


def _take_gradients(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Free the gradients, and return evenly spaced values of each matrix's, on the CPU."""
    samples = {}
    for name, weight in weights.items():
        grad, weight.grad = weight.grad, None
        if grad is not None and grad.dim() > 1:
            stride = grad.numel() // _SAMPLED_VALUES | 1  # An odd one reaches most columns.
            samples[name] = grad.flatten()[::stride].to("cpu", torch.float32, copy=True)
    return samples


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return the norm of the difference over the larger norm: at most 2, or else infinite."""
    actual, expected = actual.double(), expected.double()
    if not (actual.isfinite().all() and expected.isfinite().all()):
        return math.inf
    size = max(actual.norm(), expected.norm())
    return float((actual - expected).norm() / size) if size else 0.0
