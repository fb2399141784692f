"""LoRA on a frozen base, saved in peft's format."""

import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import pad

from endonym.model.adapters import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    PREFIX,
    Adapter,
    is_adapter,
    stack_of,
)
from endonym.pipeline.sources import Source
from endonym.train.engine.init_model import embeddings_of
from endonym.train.kernels.activation_checkpointing import only_once
from endonym.train.steps import Training

_BLOCK = 64 * 256  # weights that NF4 scales together


class LoraLinear(nn.Module):
    """The scale falls on the narrow middle, and the sum is part of the large product.

    peft's layer makes three more passes over the wide output.
    """

    def __init__(self, stock: Any, rank: int, scale: float) -> None:
        super().__init__()
        weight = stock.weight if isinstance(stock, nn.Linear) else stock.weight.T  # GPT-2's
        self.weight, self.bias = nn.Parameter(weight, requires_grad=False), stock.bias
        outputs, inputs = weight.shape
        bound = 1 / math.sqrt(inputs)
        self.lora_A = nn.Parameter(torch.empty(rank, inputs).uniform_(-bound, bound))
        self.lora_B = nn.Parameter(torch.zeros(outputs, rank))
        self.scale, self.transposed = scale, not isinstance(stock, nn.Linear)

    def quantise(self, device: torch.device) -> None:
        from torchao.quantization import to_nf4

        if self.weight.numel() % _BLOCK == 0:
            self.weight = nn.Parameter(to_nf4(self.weight.contiguous().to(device)), False)

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.reshape(-1, inputs.shape[-1]).to(self.weight.dtype)
        factors = self.lora_A.to(flat.dtype), self.lora_B.to(flat.dtype)
        found = _Adapted.apply(flat, self.weight, *factors, self.scale)
        return (found if self.bias is None else found + self.bias).unflatten(0, inputs.shape[:-1])


class _Adapted(torch.autograd.Function):
    """A 4-bit matrix is unpacked again on the way back, instead of being kept."""

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Any, first: Tensor, second: Tensor, scale: float
    ) -> Tensor:
        middle = _middle(inputs, first.T, scale)
        context.save_for_backward(inputs, weight, first, second, middle)
        context.scale = scale
        narrows = weight.shape[1] > 2 * weight.shape[0]
        return _two_products(middle, second.T, inputs, weight.to(inputs.dtype).T, narrows)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, first, second, middle = context.saved_tensors
        inner = slopes @ second * context.scale
        back = _two_products(inner, first, slopes, weight.to(slopes.dtype), False)
        return back, None, inner.T @ inputs, slopes.T @ middle, None


@torch.library.custom_op("endonym::two_products", mutates_args=())
def _two_products(a: Tensor, b: Tensor, c: Tensor, d: Tensor, kept: bool) -> Tensor:
    """ab + cd. It is hidden from the compiler, which would copy ab before adding to it."""

    def product() -> Tensor:
        return (a @ b).addmm_(c, d)

    return only_once(product) if kept else product()


@torch.library.custom_op("endonym::middle", mutates_args=())
def _middle(a: Tensor, b: Tensor, scale: float) -> Tensor:
    return only_once(lambda: a.new_empty(len(a), b.shape[1]).addmm_(a, b, beta=0, alpha=scale))


_middle.register_fake(lambda a, b, scale: a @ b)
_two_products.register_fake(lambda a, b, c, d, kept: a @ b)


def add_lora(model: Any, matrices: list[str], step: Training, device: torch.device) -> None:
    scale = step.alpha / (math.sqrt(step.rank) if step.method == "rslora" else step.rank)
    for name in matrices:
        model.set_submodule(
            name, adapted := LoraLinear(model.get_submodule(name), step.rank, scale)
        )
        if step.four_bit:
            adapted.quantise(device)
    for weight in embeddings_of(model) if step.embedding_rate else ():
        weight.requires_grad_()


def save_adapter(
    model: Any, weights: dict[str, Tensor], step: Training, base: Source, folder: Path
) -> None:
    """Trained embeddings are stored whole, and take the place of the base's.

    Adapters below this one are stored in it, as further ranks, so that any loader brings them all.
    """
    from peft import LoraConfig

    layers = {f"{n}.weight": m for n, m in model.named_modules() if isinstance(m, LoraLinear)}
    factors = {
        name: [tuple(weights[f"{name.removesuffix('weight')}lora_{x}"] for x in "AB")]
        for name in layers
    }
    whole = {name: weight for name, weight in weights.items() if ".lora_" not in name}
    head = model.get_output_embeddings()
    if head.weight.requires_grad:  # transformers' own loader unties it, so it needs its own copy
        name = next(name for name, module in model.named_modules() if module is head)
        tied = next(name for name, weight in model.named_parameters() if weight is head.weight)
        whole[f"{name}.weight"] = weights[tied].clone()
    root, below = stack_of(base)
    if below:
        factors = {n: [(a, b * layers[n].scale)] for n, ((a, b),) in factors.items()}
    for adapter in map(Adapter, reversed(below)):
        for name in adapter.adapted:
            factors.setdefault(name, []).append(adapter.factors(name))
        whole = {name: adapter.replacement(name) for name in adapter.replaced} | whole

    rank = max(sum(len(first) for first, _ in pairs) for pairs in factors.values())
    LoraConfig(
        r=rank,
        lora_alpha=rank if below else step.alpha,
        use_rslora=step.method == "rslora" and not below,
        target_modules="|".join(re.escape(name.removesuffix(".weight")) for name in factors),
        fan_in_fan_out=any(layer.transposed for layer in layers.values()),
        task_type="CAUSAL_LM",
        inference_mode=True,
        base_model_name_or_path=root.name if root.on_hub else str(root.path),
        revision=root.digest if root.on_hub else None,
    ).save_pretrained(str(folder))
    named = {
        n.replace(".weight", ".base_layer.weight") if n in factors else n: w
        for n, w in whole.items()
    }
    for name, pairs in factors.items():
        first, second = torch.cat([a for a, _ in pairs]), torch.cat([b for _, b in pairs], 1)
        stem, spare = name.removesuffix("weight"), rank - len(first)
        named[f"{stem}lora_A.weight"] = pad(first, (0, 0, 0, spare))
        named[f"{stem}lora_B.weight"] = pad(second, (0, spare))
    save_file({PREFIX + n: w for n, w in named.items()}, folder / ADAPTER_WEIGHTS, {"format": "pt"})


def empty_adapter(folder: Path, base: Source) -> None:
    """Make a saved adapter give just what its base gives. It still holds those below it."""
    if is_adapter(base):
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            shutil.copyfile(base.path / name, folder / name)
    else:
        zeros = {n: torch.zeros_like(w) for n, w in load_file(folder / ADAPTER_WEIGHTS).items()}
        save_file(zeros, folder / ADAPTER_WEIGHTS, {"format": "pt"})


@contextmanager
def turned_off(model: Any) -> Iterator[None]:
    scales = {layer: layer.scale for layer in model.modules() if isinstance(layer, LoraLinear)}
    for layer in scales:
        layer.scale = 0.0
    try:
        yield
    finally:
        for layer, scale in scales.items():
            layer.scale = scale
