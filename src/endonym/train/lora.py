"""LoRA on a frozen base, saved in peft's format."""

import math
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import linear

from endonym.pipeline.sources import Source
from endonym.train.start import embeddings_of
from endonym.train.steps import Train

_BLOCK = 64 * 256  # weights that NF4 scales together


class LoraLinear(nn.Module):
    """The scale falls on the narrow middle, and the sum is part of the second product.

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
        self.scale, self.in_four_bits = scale, False
        self.transposed = not isinstance(stock, nn.Linear)

    def quantise(self, device: torch.device) -> None:
        from torchao.quantization import to_nf4

        if self.weight.numel() % _BLOCK == 0:
            self.weight = nn.Parameter(to_nf4(self.weight.contiguous().to(device)), False)
            self.in_four_bits = True

    def forward(self, inputs: Tensor) -> Tensor:
        flat = inputs.reshape(-1, inputs.shape[-1]).to(self.weight.dtype)
        if self.in_four_bits:
            base = _ThroughFourBits.apply(flat, self.weight)
            base = base if self.bias is None else base + self.bias
        else:
            base = linear(flat, self.weight, self.bias)
        middle = linear(flat, self.lora_A.to(flat.dtype)) * self.scale
        return base.addmm_(middle, self.lora_B.to(flat.dtype).T).unflatten(0, inputs.shape[:-1])


class _ThroughFourBits(torch.autograd.Function):
    """Unpacks the matrix again on the way back, instead of keeping it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Any) -> Tensor:
        context.save_for_backward(weight)
        return linear(inputs, weight.to(inputs.dtype))

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        return slopes @ context.saved_tensors[0].to(slopes.dtype), None


def add_lora(model: Any, matrices: list[str], step: Train, device: torch.device) -> None:
    model.requires_grad_(False)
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
