"""Adapters in peft's format: what each stands on, and what it does to a weight."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from endonym.model.safetensors_io import open_tensors
from endonym.pipeline.errors import UserError
from endonym.pipeline.hub import hub_weights
from endonym.pipeline.sources import Source, find_source, recorded_model
from endonym.pipeline.step import Role

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PREFIX = "base_model.model."
HEAD = "lm_head.weight"
_VARIANTS = ("use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "trainable_token_indices")
_ALL = slice(None)


def is_adapter(source: Source) -> bool:
    """Whether the folder holds a change to another model."""
    return (source.path / ADAPTER_CONFIG).exists()


def _config_of(adapter: Source) -> Any:
    path = adapter.path / ADAPTER_CONFIG
    try:
        return json.loads(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is cut off or damaged. Copy or download it again.") from None


def parent_of(adapter: Source) -> Source:
    """The very model that the adapter was trained on. On any other it would be nonsense."""
    named = _config_of(adapter)["base_model_name_or_path"]
    if not adapter.manifest:
        return find_source(named, Role.MODEL)
    record = next(record for record in adapter.manifest.inputs if record.field == "base")
    home = adapter.artifact or adapter.path  # a kept checkpoint lies further down
    places = (record, record.model_copy(update={"path": named}))  # if both moved, or only one
    if not (base := next(filter(None, (recorded_model(p, home) for p in places)), None)):
        raise UserError(
            f"{adapter.path} is an adapter for {record.path}, which has since moved or changed. "
            "Put that model back, or repeat the train command with its new path."
        )
    return base


def stack_of(source: Source) -> tuple[Source, list[Source]]:
    """The whole model at the bottom, and the adapters to put on it. Ours hold their ancestors."""
    if not is_adapter(source):
        return source, []
    root, below = stack_of(parent_of(source))
    return root, [source] if source.manifest else [*below, source]


def folder_of(source: Source) -> Path:
    """Where a whole model's files are. Those of one on the Hub are fetched."""
    return hub_weights(source.name, source.digest) if source.on_hub else source.path


class Adapter:
    """Its tensors are read when they are needed, so that it costs no memory."""

    def __init__(self, source: Source) -> None:
        config = _config_of(source)
        self._path = source.path / ADAPTER_WEIGHTS
        if config.get("peft_type") != "LORA" or any(map(config.get, _VARIANTS)):
            raise UserError(f"{source.name} is not plain LoRA. Merge it with peft.")
        if not self._path.exists():
            raise UserError(f"{source.name} has no {ADAPTER_WEIGHTS}.")
        rank, self.transposed = config["r"], bool(config.get("fan_in_fan_out"))
        self._scale = config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank)
        with open_tensors(self._path) as file:
            keys = {key.removeprefix(PREFIX): key for key in file.keys()}  # noqa: SIM118
        self.adapted = [name.replace(".lora_A", "") for name in keys if ".lora_A." in name]
        """The weights that it adds to."""
        self._whole = {
            n.replace(".base_layer", ""): k for n, k in keys.items() if ".lora_" not in n
        }
        self.replaced = list(self._whole)
        if any(".lora_embedding" in name for name in keys):
            raise UserError(f"{source.name} has LoRA on its embeddings. Merge it with peft.")

    def factors(self, name: str) -> tuple[Tensor, Tensor]:
        """The second has the scale in it."""
        first, second = (f"{PREFIX}{name.removesuffix('weight')}lora_{x}.weight" for x in "AB")
        return self._read(first, _ALL), self._read(second, _ALL) * self._scale

    def replacement(self, name: str, rows: slice = _ALL) -> Tensor:
        return self._read(self._whole[name], rows)

    def applied(self, name: str, weight: Tensor, rows: slice = _ALL) -> Tensor:
        """Some rows of a float32 weight, with this adapter's change."""
        if name in self._whole:
            weight = self.replacement(name, rows)
        if name in self.adapted:
            first, second = self.factors(name)
            turned = self.transposed and name != HEAD
            weight = weight.addmm(*((first.T[rows], second.T) if turned else (second[rows], first)))
        return weight

    def unties(self, embedding: str) -> bool:
        """Whether it changes the output head and the embeddings differently."""
        if HEAD in self.adapted or (HEAD in self._whole) != (embedding in self._whole):
            return True
        some = slice(0, 4096)
        return HEAD in self._whole and not torch.equal(
            self.replacement(HEAD, some), self.replacement(embedding, some)
        )

    def _read(self, key: str, rows: slice) -> Tensor:
        with open_tensors(self._path) as file:
            return file.get_slice(key)[rows].to(torch.float32, copy=True)


def changed(adapters: Sequence[Adapter], name: str, weight: Tensor, rows: slice = _ALL) -> Tensor:
    weight = weight.float()
    for adapter in adapters:
        weight = adapter.applied(name, weight, rows)
    return weight


def rounded(exact: Tensor, dtype: torch.dtype, chance: torch.Generator) -> Tensor:
    """Up or down by chance. The nearest bfloat16 would lose most of a small change."""
    if dtype != torch.bfloat16:
        return exact.to(dtype)
    noise = torch.randint(2**16, exact.shape, dtype=torch.int32, generator=chance)
    return (noise.add_(exact.view(torch.int32)) >> 16).to(torch.int16).view(torch.bfloat16)
