"""Opens a model or its tokenizer: a folder, an adapter with its base, or a name on the Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source, find_source, recorded_model
from endonym.pipeline.step import Role
from endonym.text.tokens import for_plain_text

ADAPTER_CONFIG = "adapter_config.json"


@dataclass(frozen=True)
class Vocabulary:
    """A model's tokenizer, and how its documents begin and end in training and in scoring."""

    saved: Any
    """The tokenizer as transformers holds it, to be stored with a trained model."""
    plain: Tokenizer
    start: int
    """BOS, or EOS where there is none."""
    end: int
    needs_start: bool
    """Whether every prompt begins with BOS. Gemma's chat tokenizer leaves that to its template."""


def is_adapter(source: Source) -> bool:
    """Whether the folder holds a change to another model."""
    return (source.path / ADAPTER_CONFIG).exists()


def load_vocabulary(source: Source) -> Vocabulary:
    """The tokenizer of a model or of `tokenizer train`."""
    if is_adapter(source) and not (source.path / "tokenizer_config.json").exists():
        return load_vocabulary(_base_of(source))
    if not source.on_hub and not any(source.path.glob("tokenizer*")):
        raise UserError(f"{source.path} is not a model or tokenizer folder: it has no tokenizer.")
    with loading(source):
        saved = transformers.AutoTokenizer.from_pretrained(**address_of(source))
    if saved.eos_token_id is None:
        raise UserError(f"{source.name} has no end-of-text token, so it is not a causal model's.")
    start = saved.eos_token_id if saved.bos_token_id is None else saved.bos_token_id
    plain = for_plain_text(saved.backend_tokenizer.to_str())
    in_template = saved.bos_token_id is not None and "bos_token" in str(saved.chat_template)
    needs_start = in_template or saved.encode("a")[:1] == [start]
    return Vocabulary(saved, plain, start, saved.eos_token_id, needs_start)


def load_model(source: Source, dtype: torch.dtype) -> Any:
    """The model with its real weights. One that the files lack is an error, never a random one."""
    if is_adapter(source):
        from peft import PeftModel

        model = load_model(_base_of(source), dtype)
        with loading(source):
            if not isinstance(model, PeftModel):
                return PeftModel.from_pretrained(model, source.path)
            # It was trained on top of other adapters, and all of them act together.
            model.load_adapter(source.path, f"adapter{len(model.peft_config)}")
            model.base_model.set_adapter(list(model.peft_config))
            return model
    with loading(source):
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            **address_of(source), dtype=dtype, output_loading_info=True
        )
    if missing := sorted(found["missing_keys"]):
        raise UserError(f"{source.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model


def load_config(source: Source) -> Any:
    """A causal model's settings, without its weights."""
    with loading(source):
        config = transformers.AutoConfig.from_pretrained(**address_of(source))
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"{source.name} is a {config.model_type} model, which does not write text.")
    return config


def context_of(model: Any) -> int | None:
    """The most tokens that the model was made to read at once."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def ends_of(model: Any) -> list[int]:
    """The tokens at which the model's makers have it stop."""
    ends = model.generation_config.eos_token_id
    return [ends] if isinstance(ends, int) else list(ends or ())


def _base_of(adapter: Source) -> Source:
    """The very weights that the adapter was trained on. On any others it would be nonsense."""
    named = json.loads((adapter.path / ADAPTER_CONFIG).read_text())["base_model_name_or_path"]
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


def address_of(source: Source) -> dict[str, Any]:
    return {
        "pretrained_model_name_or_path": source.name if source.on_hub else str(source.path),
        "revision": source.digest if source.on_hub else None,
        "trust_remote_code": False,
    }


@contextmanager
def loading(source: Source) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each file format has its own kinds
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{source.name} cannot be loaded: {cause}") from error
