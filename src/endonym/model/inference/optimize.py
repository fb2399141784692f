"""Makes a loaded model as quick as it can be for inference. It cannot be trained afterwards."""

import platform
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig

from endonym.model.inference.wrapper import Network


def for_inference(model: Any, device: torch.device) -> Network:
    """An adapter is merged only in float32: bfloat16 would round most of its change away."""
    model = model.to(device).eval().requires_grad_(False)
    exact = model.dtype == torch.float32
    if (
        exact
        and hasattr(model, "merge_and_unload")
        and not model.active_peft_config.modules_to_save
    ):
        if head := getattr(model.get_output_embeddings(), "base_layer", None):
            head.weight = nn.Parameter(head.weight.clone(), False)  # it may be the embeddings too
        with warnings.catch_warnings(action="ignore"):
            model = model.merge_and_unload()
    # The model's own sampling settings would make one task another for each model.
    model.generation_config = GenerationConfig()
    network = Network(model)
    on_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    if exact and on_x86 and network.layers and torch.backends.mkldnn.is_available():
        for name in [name for name, module in model.named_modules() if type(module) is nn.Linear]:
            model.set_submodule(name, _PackedLinear(model.get_submodule(name)))
        network = Network(model)
    return network


class _PackedLinear(nn.Module):
    """oneDNN's product, as torch.compile would call it. On AMD it has twice the speed of MKL's."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 256)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
