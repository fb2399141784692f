"""LoRA on a frozen base, saved in peft's format."""

import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from endonym.pipeline.sources import Source
from endonym.train.recompute import only_once
from endonym.train.start import embeddings_of
from endonym.train.steps import Train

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


def add_lora(model: Any, matrices: list[str], step: Train, device: torch.device) -> None:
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
    model: Any, weights: dict[str, Tensor], step: Train, base: Source, folder: Path
) -> None:
    """Trained embeddings are stored whole, and take the place of the base's."""
    from peft import LoraConfig

    adapted = {name: m for name, m in model.named_modules() if isinstance(m, LoraLinear)}
    config = LoraConfig(
        r=step.rank,
        lora_alpha=step.alpha,
        use_rslora=step.method == "rslora",
        target_modules="|".join(name.replace(".", r"\.") for name in adapted),
        fan_in_fan_out=any(layer.transposed for layer in adapted.values()),
        task_type="CAUSAL_LM",
        inference_mode=True,
        base_model_name_or_path=base.name if base.on_hub else str(base.path),
        revision=base.digest if base.on_hub else None,
    )
    config.save_pretrained(str(folder))
    named = {f"base_model.model.{n.removesuffix('.weight')}.weight": w for n, w in weights.items()}
    head = model.get_output_embeddings()
    if head.weight.requires_grad:  # transformers' own loader unties it, so it needs its own copy
        name = next(name for name, module in model.named_modules() if module is head)
        tied = next(name for name, weight in model.named_parameters() if weight is head.weight)
        named[f"base_model.model.{name}.weight"] = weights[tied].clone()
    save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})
