"""Reads a model's configuration and tokenizer, but not its weights."""

from dataclasses import replace

from endonym.forecast.model_info import ModelInfo
from endonym.model.chat.renderer import Format
from endonym.model.gguf.llama_cpp import gguf_in
from endonym.model.load import context_of, ends_in, is_extended, load_config, load_vocabulary
from endonym.pipeline.sources import Source
from endonym.train.engine.init_model import empty_from
from endonym.train.engine.memory import sizes_of


def read_model_info(source: Source) -> ModelInfo:
    """Describe a model, or a tokenizer that has no model."""
    tokenizer = load_vocabulary(source)
    info = ModelInfo(None, tokenizer.plain.get_vocab_size(), tokenizer.plain)
    if not (source.on_hub or gguf_in(source) or _has_model_config(source)):
        return info
    model = empty_from(load_config(source))
    return replace(
        info,
        sizes=sizes_of(model),
        context_length=context_of(model),
        is_chat=Format(tokenizer, ends_in(source)).is_chat,
        is_extended=is_extended(source),
    )


def _has_model_config(source: Source) -> bool:
    return any((source.path / name).exists() for name in ("config.json", "adapter_config.json"))
