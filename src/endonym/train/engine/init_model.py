"""Create or load the model that training starts from."""

from typing import Any

import torch
import transformers

from endonym.model.adapters import (
    LM_HEAD_KEY,
    Adapter,
    apply_adapters,
    resolve_adapter_stack,
    round_stochastically,
)
from endonym.model.load import TokenizerBundle, load_config, load_model
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.train.engine.scratch_config import choose_shape
from endonym.train.steps import TrainingStep


def meta_model(step: TrainingStep, base: Source, tokenizer: TokenizerBundle) -> Any:
    """Build the model without weights, so that a run can be refused before any are downloaded."""
    config = (
        _config_for_tokenizer(step, tokenizer) if step.scratch_parameters() else load_config(base)
    )
    return meta_model_from_config(config)


def meta_model_from_config(config: Any) -> Any:
    """Build a model on the meta device, where tensors have shapes but no data."""
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config)


def initial_model(
    step: TrainingStep, base: Source, tokenizer: TokenizerBundle, use_bfloat16: bool
) -> Any:
    """Initialise a new model or load the base, on the CPU.

    The weights are float32, except that a base that LoRA freezes may be bfloat16.
    """
    torch.manual_seed(step.seed)
    if step.scratch_parameters():
        return transformers.Qwen3ForCausalLM(_config_for_tokenizer(step, tokenizer))
    root, adapters = resolve_adapter_stack(base)
    model = load_model(root, torch.bfloat16 if use_bfloat16 and step.is_lora() else torch.float32)
    _merge_adapters(model, list(map(Adapter, adapters)), base.name)
    return model


@torch.no_grad()
def _merge_adapters(model: Any, adapters: list[Adapter], base_name: str) -> None:
    """Merge earlier adapters into the weights, so that they cost no time during training.

    bfloat16 weights use stochastic rounding, since rounding to nearest would lose a small update.
    """
    weights, generator = dict(model.named_parameters()), torch.Generator().manual_seed(0)
    embedding = next(n for n, w in weights.items() if w is model.get_input_embeddings().weight)
    if LM_HEAD_KEY not in weights and any(
        adapter.unties_embeddings(embedding) for adapter in adapters
    ):
        raise UserError(
            f"The adapter {base_name} unties the output head from the embeddings, so it cannot be "
            "trained further as it is. Merge it first, with `endonym merge`."
        )
    names = {
        name for adapter in adapters for name in (*adapter.adapted_names, *adapter.replaced_names)
    }
    for name in sorted(names):
        if name != LM_HEAD_KEY or LM_HEAD_KEY in weights:
            weight = weights[name]
            weight.data = round_stochastically(
                apply_adapters(adapters, name, weight), weight.dtype, generator
            )


def _config_for_tokenizer(step: TrainingStep, tokenizer: TokenizerBundle) -> Any:
    token_ids = {"bos_token_id": tokenizer.bos_id, "eos_token_id": tokenizer.eos_id}
    return new_model_config(step, tokenizer.raw.get_vocab_size(), **token_ids)


def new_model_config(step: TrainingStep, vocab_size: int, **token_ids: int) -> Any:
    """Return the Qwen3 configuration of a model that is trained from scratch."""
    shape = choose_shape(step.scratch_parameters() or 0, vocab_size)
    return transformers.Qwen3Config(
        vocab_size=shape.vocab_size,
        hidden_size=shape.hidden_size,
        intermediate_size=3 * shape.hidden_size,
        num_hidden_layers=shape.num_layers,
        num_attention_heads=shape.num_heads,
        num_key_value_heads=shape.num_heads // 2,
        head_dim=shape.head_dim,
        max_position_embeddings=step.context,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
        **token_ids,
    )
