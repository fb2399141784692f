"""Compile a model's layers with `torch.compile`, and diagnose a compiler that does not work."""

from collections.abc import Callable
from typing import Any

import torch

from endonym.model.modules import decoder_layers
from endonym.train.distributed import collectives
from endonym.train.kernels.activation_checkpointing import CheckpointableForward

COMPILE_FAILED_WARNING = (
    "Compiling failed, so the model was trained uncompiled, which is only slower. Compiling needs "
    "a C compiler and Python.h on a GPU, and a C++ compiler on a CPU."
)


def compile_layers(model: Any, forwards: list[CheckpointableForward]) -> None:
    """Compile each decoder layer, and the decoder's own norms.

    All layers share one compiled graph, so this takes seconds where a whole model takes minutes.
    If the layers differ in their attention (Gemma 4 has six kinds), attention is compiled
    separately, so that the rest of the layer is still shared.
    """
    torch._dynamo.config.recompile_limit = 64
    layer_types = getattr(model.config.get_text_config(), "layer_types", None) or ()
    if len(set(layer_types)) > 1:
        for layer in decoder_layers(model):
            if attention := getattr(layer, "self_attn", None):
                compiled = torch.compile(attention.forward, dynamic=False)
                attention.forward = _behind_graph_break(compiled)
    for module in model.get_decoder().children():
        if "Norm" in type(module).__name__:
            module.compile(dynamic=False)
    for wrapper in forwards:
        wrapper.forward = torch.compile(wrapper.forward, dynamic=False)


def _behind_graph_break(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that a compiled caller does not trace into it."""
    return torch.compiler.disable(lambda *args, **kwargs: function(*args, **kwargs))


def check_compiler(device: torch.device) -> None:
    """Raise in every process if any one of them cannot compile.

    A process that failed alone, in the middle of a step, would leave the others waiting for it.
    """
    failure = None
    try:
        torch.compile(lambda tensor: tensor.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # Each backend has its own error types.
        failure = error
    (failed_fraction,) = collectives.all_reduce_mean(failure is not None)
    if failed_fraction:
        raise failure or RuntimeError("another process cannot compile")
