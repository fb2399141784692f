"""The model that training starts from."""

from typing import Any

import torch
import transformers

from endonym.model.load import Vocabulary, context_of, is_adapter, load_model
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.train.shape import shape_for
from endonym.train.steps import Train


def new_model(size: int, vocabulary: Vocabulary, context: int) -> Any:
    """A stock Qwen3 model with random weights."""
    shape = shape_for(size, vocabulary.plain.get_vocab_size())
    config = transformers.Qwen3Config(
        vocab_size=shape.vocab_size,
        hidden_size=shape.width,
        intermediate_size=3 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads // 2,
        head_dim=shape.head_width,
        max_position_embeddings=context,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
        bos_token_id=vocabulary.start,
        eos_token_id=vocabulary.end,
    )
    return transformers.Qwen3ForCausalLM(config)


def adapted_model(base: Source, step: Train, dtype: torch.dtype) -> Any:
    """`base`, frozen in `dtype`, with a float32 adapter on each attention and MLP matrix."""
    from peft import LoraConfig, get_peft_model

    if is_adapter(base):
        raise UserError(f"{base.name} is an adapter. --base takes a whole model.")
    model = load_model(base, dtype)
    if step.context > (limit := context_of(model) or step.context):
        raise UserError(f"{base.name} reads {limit:,} tokens at most. Lower --context.")
    config = LoraConfig(
        r=step.rank,
        lora_alpha=step.alpha,
        use_rslora=True,
        target_modules="all-linear",
        task_type="CAUSAL_LM",
    )
    return get_peft_model(model, config, revision=base.digest if base.on_hub else None)
