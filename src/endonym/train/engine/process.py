"""Run the trainer in this process: prepare its device, and fall back if that computes wrongly."""

import math
import warnings
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from endonym.model.device import has_apple_gpu, pick_device
from endonym.model.load import load_tokenizer
from endonym.model.sizes import model_sizes
from endonym.pipeline.environment import release_memory
from endonym.pipeline.errors import UserError, describe_error
from endonym.pipeline.progress import print_status
from endonym.train.distributed.collectives import is_main_process, world_size
from endonym.train.engine.init_model import meta_model
from endonym.train.engine.memory import check_fits
from endonym.train.engine.metrics import History
from endonym.train.engine.precision_check import PrecisionCheckError
from endonym.train.engine.run_spec import RunSpec
from endonym.train.engine.trainer import Trainer

_DEVICE_NAMES = {"cpu": "the CPU", "cuda": "this GPU", "mps": "Apple's GPU"}


def train(spec: RunSpec, local_processes: int) -> History:
    """Run the training in this process, resuming from a checkpoint if there is one.

    `local_processes` is the number of processes that share this machine's cores.
    """
    device = pick_device(max(1, spec.workers // local_processes))
    if has_apple_gpu() and world_size() == 1:  # FSDP does not run on MPS.
        device = torch.device("mps")
    with ExitStack() as stack:
        if device.type == "cuda":
            limit = min(1, (spec.step.gpu_memory or math.inf) / torch.cuda.mem_get_info()[1])
            torch.cuda.set_per_process_memory_fraction(float(limit))
            stack.callback(torch.cuda.set_per_process_memory_fraction, 1.0)
            # The public way is an environment variable, which must be set before torch loads.
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")
            torch.cuda.reset_peak_memory_stats()
        stack.callback(release_memory)
        # A run whose compiler fails switches compiling off. This switches it on again afterwards.
        stack.enter_context(torch.compiler.set_stance("default"))
        return _train_or_fall_back(spec, device)


def _train_or_fall_back(spec: RunSpec, device: torch.device) -> History:
    """Train as asked, or else in a wider dtype, or else on the CPU."""
    failed: dict[str, Any] = {"dtype": spec.dtype, "device": device.type}
    try:
        return Trainer(spec, device).train()
    except PrecisionCheckError as error:
        failed |= {"reason": str(error), **error.errors}
    except (RuntimeError, TypeError) as error:  # MPS lacks an operation or a dtype, or memory.
        if device.type != "mps":
            raise
        failed["reason"] = f"it stopped with {describe_error(error)}"
    # Go on outside the handlers, where the traceback no longer keeps the model alive.
    release_memory()
    problem = (
        f"Training in {spec.dtype} on {_DEVICE_NAMES[device.type]} failed its check: "
        f"{failed['reason']}."
    )
    if spec.dtype == "float32":  # Only on Apple's GPU is that checked.
        device = torch.device("cpu")
    spec = _in_wider_dtype(spec, problem)
    warning = f"{problem} The run uses {spec.dtype} on {_DEVICE_NAMES[device.type]} instead."
    if is_main_process():
        print_status(warning)
    history = _train_or_fall_back(spec, device)
    history.warnings.insert(0, warning)
    history.facts["failed_checks"] = [failed, *history.facts.get("failed_checks", ())]
    return history


def _in_wider_dtype(spec: RunSpec, problem: str) -> RunSpec:
    """Return the same run in a safe dtype, or refuse it if it then does not fit in memory."""
    changes: dict[str, Any] = {"dtype": "float32"}
    if spec.dtype == "float8":  # Such a GPU has bfloat16, and the base can stay in 8 bits.
        changes = {"dtype": "bfloat16", "eight_bit": True}
    step = spec.step.model_copy(update=changes)
    sizes = model_sizes(meta_model(step, spec.base, load_tokenizer(spec.tokenizer)))
    try:
        check_fits(sizes, step, world_size())
    except UserError as error:
        message = f"{problem} It must use {step.dtype}, which does not fit. {error}"
        raise UserError(message) from None
    return replace(spec, step=step, dtype=step.dtype)
