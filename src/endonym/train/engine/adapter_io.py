"""Save a LoRA adapter in peft's format."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import pad

from endonym.model.adapters import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    PEFT_PREFIX,
    Adapter,
    is_adapter,
    resolve_adapter_stack,
)
from endonym.pipeline.sources import Source
from endonym.train.kernels.lora import LoraLinear
from endonym.train.steps import TrainingStep

_Factors = dict[str, list[tuple[Tensor, Tensor]]]
"""For each adapted weight, the `(rank, in)` A and `(out, rank)` B of every adapter on it."""


def save_adapter(
    model: Any, trained: dict[str, Tensor], step: TrainingStep, base: Source, folder: Path
) -> None:
    """Write the `trained` weights to `folder` as a peft adapter.

    Trained embeddings are stored whole, and replace the base's. If `base` is itself an adapter,
    its factors are included as further ranks, so that any loader applies the whole stack.
    """
    from peft import LoraConfig

    layers = {f"{n}.weight": m for n, m in model.named_modules() if isinstance(m, LoraLinear)}
    root, earlier = resolve_adapter_stack(base)
    factors: _Factors = {}
    for name, layer in layers.items():
        stem = name.removesuffix("weight")
        lora_a, lora_b = trained[f"{stem}lora_A"], trained[f"{stem}lora_B"]
        # A stack is saved with a scale of 1, so each adapter's own scale goes into its B.
        factors[name] = [(lora_a, lora_b * layer.scale if earlier else lora_b)]
    replaced = _trained_embeddings(model, trained)
    for adapter in map(Adapter, reversed(earlier)):
        for name in adapter.adapted_names:
            factors.setdefault(name, []).append(adapter.lora_factors(name))
        replaced = {name: adapter.replacement(name) for name in adapter.replaced_names} | replaced

    rank = max(sum(len(lora_a) for lora_a, _ in pairs) for pairs in factors.values())
    LoraConfig(
        r=rank,
        lora_alpha=rank if earlier else step.alpha,
        use_rslora=step.method == "rslora" and not earlier,
        target_modules="|".join(re.escape(name.removesuffix(".weight")) for name in factors),
        fan_in_fan_out=any(layer.transposed for layer in layers.values()),
        task_type="CAUSAL_LM",
        inference_mode=True,
        base_model_name_or_path=root.name if root.on_hub else str(root.path),
        revision=root.digest if root.on_hub else None,
    ).save_pretrained(str(folder))
    save_file(_peft_tensors(factors, replaced, rank), folder / ADAPTER_WEIGHTS, {"format": "pt"})


def _trained_embeddings(model: Any, trained: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the trained weights that are not LoRA factors."""
    embeddings = {name: weight for name, weight in trained.items() if ".lora_" not in name}
    head = model.get_output_embeddings()
    if head.weight.requires_grad:  # transformers' adapter loader unties it, so it needs a copy.
        head_name = next(name for name, module in model.named_modules() if module is head)
        tied_name = next(name for name, weight in model.named_parameters() if weight is head.weight)
        embeddings[f"{head_name}.weight"] = trained[tied_name].clone()
    return embeddings


def _peft_tensors(factors: _Factors, replaced: dict[str, Tensor], rank: int) -> dict[str, Tensor]:
    """Name the tensors as peft does, with each weight's factors joined and padded to `rank`."""
    tensors = {
        name.replace(".weight", ".base_layer.weight") if name in factors else name: weight
        for name, weight in replaced.items()
    }
    for name, pairs in factors.items():
        lora_a, lora_b = torch.cat([a for a, _ in pairs]), torch.cat([b for _, b in pairs], 1)
        stem, padding = name.removesuffix("weight"), rank - len(lora_a)
        tensors[f"{stem}lora_A.weight"] = pad(lora_a, (0, 0, 0, padding))
        tensors[f"{stem}lora_B.weight"] = pad(lora_b, (0, padding))
    return {PEFT_PREFIX + name: tensor for name, tensor in tensors.items()}


def zero_adapter(folder: Path, base: Source) -> None:
    """Undo the training of a saved adapter, so that it gives exactly what its base gives."""
    if is_adapter(base):  # The earlier adapters must stay in it.
        for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
            shutil.copyfile(base.path / name, folder / name)
    else:
        zeros = {n: torch.zeros_like(w) for n, w in load_file(folder / ADAPTER_WEIGHTS).items()}
        save_file(zeros, folder / ADAPTER_WEIGHTS, {"format": "pt"})
