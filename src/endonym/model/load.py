"""Load a model, its config or its tokenizer from a folder, an adapter, a GGUF file or the Hub."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from endonym.model.adapters import find_adapter_base, is_adapter, resolve_adapter_stack
from endonym.model.arch import gemma4_gguf
from endonym.model.gguf.llama_cpp import TRANSFORMERS_FOLDER, find_gguf
from endonym.model.gguf.reader import GgufFile
from endonym.pipeline.errors import UserError, first_line
from endonym.pipeline.sources import Source
from endonym.text.tokens import plain_text_tokenizer


@dataclass(frozen=True)
class TokenizerBundle:
    """A model's tokenizer in two forms, and the ids that begin and end a document."""

    hf: Any
    """The transformers tokenizer. It has the chat template, and is saved with a trained model."""
    raw: Tokenizer
    """The tokenizer for raw text, in which a special token's spelling is ordinary text."""
    bos_id: int
    """The id that begins a document in training and scoring: BOS, or EOS if there is no BOS."""
    eos_id: int
    """The id that ends a document: EOS."""
    needs_bos: bool
    """Whether every prompt must begin with BOS, which the tokenizer or its template adds."""


def load_tokenizer(source: Source) -> TokenizerBundle:
    """Load the tokenizer of a model, or one that `tokenizer train` wrote."""
    if sidecar := _gguf_sidecar(source):
        return load_tokenizer(sidecar)
    if is_adapter(source) and not (source.path / "tokenizer_config.json").exists():
        return load_tokenizer(find_adapter_base(source))
    if not source.on_hub and not find_gguf(source) and not any(source.path.glob("tokenizer*")):
        raise UserError(
            f"{source.path} is not a model or tokenizer folder: it has no tokenizer files. "
            "Pass the folder that holds tokenizer.json."
        )
    with explain_load_errors(source):
        hf = transformers.AutoTokenizer.from_pretrained(**pretrained_kwargs(source))
    if hf.eos_token_id is None:
        raise UserError(
            f"The tokenizer of {source.name} has no end-of-text (EOS) token. "
            "Use a causal language model, or its tokenizer."
        )
    bos_id = hf.eos_token_id if hf.bos_token_id is None else hf.bos_token_id
    raw = plain_text_tokenizer(hf.backend_tokenizer.to_str())
    # Gemma's chat tokenizer adds no BOS itself, and leaves that to its template.
    template_adds_bos = hf.bos_token_id is not None and "bos_token" in str(hf.chat_template)
    needs_bos = template_adds_bos or hf.encode("a")[:1] == [bos_id]
    return TokenizerBundle(hf, raw, bos_id, hf.eos_token_id, needs_bos)


def load_model(source: Source, dtype: torch.dtype) -> Any:
    """Load a causal language model, with its adapters if it has any.

    A weight that is missing from the files is an error. transformers alone would initialise it at
    random and continue.
    """
    if is_adapter(source):
        return add_adapters(load_model(resolve_adapter_stack(source)[0], dtype), source)
    if file := _gemma4_gguf(source):
        with explain_load_errors(source):
            model, loading_info = gemma4_gguf.model_from_gguf(file, dtype)
    else:
        overrides = {"config": load_config(source)} if _gguf_sidecar(source) else {}
        with explain_load_errors(source):
            model, loading_info = transformers.AutoModelForCausalLM.from_pretrained(
                **pretrained_kwargs(source), **overrides, dtype=dtype, output_loading_info=True
            )
    check_no_weight_is_missing(source, loading_info)
    return model


def check_no_weight_is_missing(source: Source, loading_info: dict[str, Any]) -> None:
    """Refuse a model that transformers has completed with random weights."""
    if missing := sorted(loading_info["missing_keys"]):
        raise UserError(
            f"{source.name} lacks {len(missing)} of its weights, such as {missing[0]}. "
            "Download or export the complete model again."
        )


def add_adapters(model: Any, source: Source) -> Any:
    """Wrap the full model beneath `source` with its adapters, if it has any."""
    if not is_adapter(source):
        return model
    from peft import PeftModel

    _, (first, *others) = resolve_adapter_stack(source)
    # The files are read on the CPU, so that the GPU never holds a weight twice.
    # peft warns about an adapter on the output head, which is intended here.
    with explain_load_errors(source), warnings.catch_warnings(action="ignore"):
        model = PeftModel.from_pretrained(model, first.path, torch_device="cpu")
        for index, adapter in enumerate(others):
            model.load_adapter(adapter.path, f"adapter{index}", torch_device="cpu")
        model.base_model.set_adapter(list(model.peft_config))
    return model


def load_config(source: Source) -> Any:
    """Load a causal language model's config, without its weights."""
    if file := _gemma4_gguf(source):
        with explain_load_errors(source):
            return gemma4_gguf.config_from_gguf(file)
    if sidecar := _gguf_sidecar(source):
        # transformers recovers only part of the config from a GGUF file, so use the original's.
        # The file never holds the vision or audio parts of a multimodal model.
        return load_config(sidecar).get_text_config()
    with explain_load_errors(source):
        full_model, _ = resolve_adapter_stack(source)
        config = transformers.AutoConfig.from_pretrained(**pretrained_kwargs(full_model))
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(
            f"{source.name} is a {config.model_type} model, which does not generate text. "
            "Use a causal language model."
        )
    return config


def has_untrained_tokens(source: Source) -> bool:
    """Return whether the model comes straight from `tokenizer extend`, with no training since."""
    return bool(source.manifest and source.manifest.kind == "tokenizer extend")


def max_context_length(model: Any) -> int | None:
    """Return the model's context length in tokens, or None if its config states none."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def stop_token_ids(model: Any) -> list[int]:
    """Return the ids at which a loaded model's generation config stops generation."""
    return _as_id_list(model.generation_config.eos_token_id)


def load_stop_token_ids(source: Source) -> list[int]:
    """Return the ids at which a model stops generating, without loading its weights."""
    full_model, _ = resolve_adapter_stack(_gguf_sidecar(source) or source)
    if not find_gguf(full_model):  # transformers would read the whole GGUF file, to try it as JSON
        name = full_model.name if full_model.on_hub else str(full_model.path)
        revision = full_model.digest if full_model.on_hub else None
        with suppress(OSError):
            config = transformers.GenerationConfig.from_pretrained(name, revision=revision)
            return _as_id_list(config.eos_token_id)
    return _as_id_list(load_config(full_model).get_text_config().eos_token_id)


def pretrained_kwargs(source: Source) -> dict[str, Any]:
    """Return the arguments that make transformers' `from_pretrained` open `source`."""
    if file := find_gguf(source):  # transformers dequantises its weights to floating point
        return {"pretrained_model_name_or_path": str(file.parent), "gguf_file": file.name}
    return {
        "pretrained_model_name_or_path": source.name if source.on_hub else str(source.path),
        "revision": source.digest if source.on_hub else None,
        "trust_remote_code": False,
    }


@contextmanager
def explain_load_errors(source: Source) -> Iterator[None]:
    """Turn a failure to load `source` into a one-line `UserError`, and hide progress bars."""
    transformers.logging.disable_progress_bar()
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each file format raises its own exception types
        cause = first_line(error)
        raise UserError(f"{source.name} cannot be loaded: {cause}") from error


def _gemma4_gguf(source: Source) -> GgufFile | None:
    """Open the source if it is a GGUF file of Gemma 4, which needs a loader of its own."""
    path = find_gguf(source)
    if not path:
        return None
    file = GgufFile(path)
    return file if file.architecture == gemma4_gguf.ARCHITECTURE else None


def _gguf_sidecar(source: Source) -> Source | None:
    """Return the folder with the tokenizer and config that `export` saves beside a GGUF file."""
    path = find_gguf(source)
    if not path:
        return None
    folder = path.with_name(TRANSFORMERS_FOLDER)
    return Source(source.name, folder, {}, "") if folder.exists() else None


def _as_id_list(ids: int | list[int] | None) -> list[int]:
    return [ids] if isinstance(ids, int) else list(ids or ())
