"""The model that training starts from."""

from typing import Any

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from endonym.model.adapters import HEAD, Adapter, changed, rounded, stack_of
from endonym.model.load import Vocabulary, load_config, load_model
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.train.engine.scratch_config import shape_for
from endonym.train.steps import Training


def empty_model(step: Training, origin: Source, vocabulary: Vocabulary) -> Any:
    """Its shapes alone, so that a run can be refused before any weights are fetched."""
    return empty_from(_config(step, vocabulary) if step.new_size() else load_config(origin))


def empty_from(config: Any) -> Any:
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def starting_model(step: Training, origin: Source, vocabulary: Vocabulary, half: bool) -> Any:
    """Under LoRA the base may be in bfloat16. All else is in float32."""
    torch.manual_seed(step.seed)
    if step.new_size():
        return transformers.Qwen3ForCausalLM(_config(step, vocabulary))
    root, adapters = stack_of(origin)
    model = load_model(root, torch.bfloat16 if half and step.is_lora() else torch.float32)
    _fold_in(model, list(map(Adapter, adapters)), origin.name)
    return model


@torch.no_grad()
def _fold_in(model: Any, adapters: list[Adapter], name: str) -> None:
    """Earlier adapters become part of the weights, and so cost no time."""
    weights, chance = dict(model.named_parameters()), torch.Generator().manual_seed(0)
    embedding = next(n for n, w in weights.items() if w is model.get_input_embeddings().weight)
    if HEAD not in weights and any(adapter.unties(embedding) for adapter in adapters):
        raise UserError(f"{name} parts the output head from the embeddings. Merge it first.")
    for key in sorted({key for one in adapters for key in (*one.adapted, *one.replaced)}):
        if key != HEAD or HEAD in weights:
            weight = weights[key]
            weight.data = rounded(changed(adapters, key, weight), weight.dtype, chance)


def _config(step: Training, vocabulary: Vocabulary) -> Any:
    ends = {"bos_token_id": vocabulary.start, "eos_token_id": vocabulary.end}
    return new_config(step, vocabulary.plain.get_vocab_size(), **ends)


def new_config(step: Training, entries: int, **more: int) -> Any:
    shape = shape_for(step.new_size() or 0, entries)
    return transformers.Qwen3Config(
        vocab_size=shape.vocab_size,
        hidden_size=shape.width,
        intermediate_size=3 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads // 2,
        head_dim=shape.head_width,
        max_position_embeddings=step.context,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
        **more,
    )


def layers_of(model: Any) -> Any:
    """The language model's, and not those of a vision or audio tower."""
    lists = (m for m in model.get_decoder().modules() if isinstance(m, nn.ModuleList))
    return max(lists, key=lambda layers: sum(p.numel() for p in layers.parameters()))


def matrices_of(model: Any) -> dict[str, Any]:
    """The attention and MLP matrices, by their names in the model."""
    inside = set(layers_of(model).modules())
    return {
        name: module
        for name, module in model.named_modules()
        if module in inside
        and isinstance(module, nn.Linear | Conv1D)
        and "per_layer" not in name
        and "router" not in name
    }


def language_weights(model: Any) -> set[nn.Parameter]:
    """All that text passes through."""
    return {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}


def embeddings_of(model: Any) -> set[nn.Parameter]:
    """One matrix if the output head is tied to the input, and otherwise two."""
    return {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
