"""Opens a model or its tokenizer: a folder, an adapter with its base, or a name on the Hub."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from endonym.model.adapters import is_adapter, parent_of, stack_of
from endonym.model.arch import gemma4_gguf as gemma4
from endonym.model.gguf.llama_cpp import BESIDE, gguf_in
from endonym.model.gguf.reader import GgufFile
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.text.tokens import for_plain_text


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


def load_vocabulary(source: Source) -> Vocabulary:
    """The tokenizer of a model or of `tokenizer train`."""
    if beside := _beside(source):
        return load_vocabulary(beside)
    if is_adapter(source) and not (source.path / "tokenizer_config.json").exists():
        return load_vocabulary(parent_of(source))
    if not source.on_hub and not gguf_in(source) and not any(source.path.glob("tokenizer*")):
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

        root, (first, *others) = stack_of(source)
        model = load_model(root, dtype)
        with loading(source), warnings.catch_warnings(action="ignore"):  # of an adapted head
            model = PeftModel.from_pretrained(model, first.path)
            for number, other in enumerate(others):
                model.load_adapter(other.path, f"adapter{number}")
            model.base_model.set_adapter(list(model.peft_config))
        return model
    if file := _gemma4_file(source):
        with loading(source):
            model, found = gemma4.model_in(file, dtype)
    else:
        # From a GGUF file transformers works out only some of the settings. The file never holds
        # the vision or audio parts of a multimodal model.
        beside = _beside(source)
        own = {"config": load_config(beside).get_text_config()} if beside else {}
        with loading(source):
            model, found = transformers.AutoModelForCausalLM.from_pretrained(
                **address_of(source), **own, dtype=dtype, output_loading_info=True
            )
    if missing := sorted(found["missing_keys"]):
        raise UserError(f"{source.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model


def load_config(source: Source) -> Any:
    """A causal model's settings, without its weights."""
    if file := _gemma4_file(source):
        with loading(source):
            return gemma4.config_in(file)
    with loading(source):
        config = transformers.AutoConfig.from_pretrained(**address_of(stack_of(source)[0]))
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"{source.name} is a {config.model_type} model, which does not write text.")
    return config


def is_extended(source: Source) -> bool:
    """Whether it has new tokens that it has not been trained on."""
    return bool(source.manifest and source.manifest.kind == "tokenizer extend")


def context_of(model: Any) -> int | None:
    """The most tokens that the model was made to read at once."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def ends_of(model: Any) -> list[int]:
    """The tokens at which the model's makers have it stop."""
    return _listed(model.generation_config.eos_token_id)


def ends_in(source: Source) -> list[int]:
    """The same, without loading it."""
    root, _ = stack_of(_beside(source) or source)
    name, revision = (root.name, root.digest) if root.on_hub else (str(root.path), None)
    if not gguf_in(root):  # transformers would read the whole file, to try it as JSON
        with suppress(OSError):
            settings = transformers.GenerationConfig.from_pretrained(name, revision=revision)
            return _listed(settings.eos_token_id)
    return _listed(load_config(root).get_text_config().eos_token_id)


def _gemma4_file(source: Source) -> GgufFile | None:
    file = GgufFile(path) if (path := gguf_in(source)) else None
    return file if file and file.architecture == gemma4.ARCHITECTURE else None


def _beside(source: Source) -> Source | None:
    """The tokenizer and settings that `export` left beside a GGUF file."""
    folder = file.with_name(BESIDE) if (file := gguf_in(source)) else None
    return Source(source.name, folder, {}, "") if folder and folder.exists() else None


def _listed(ends: int | list[int] | None) -> list[int]:
    return [ends] if isinstance(ends, int) else list(ends or ())


def address_of(source: Source) -> dict[str, Any]:
    if file := gguf_in(source):  # transformers works its weights back to floating point
        return {"pretrained_model_name_or_path": str(file.parent), "gguf_file": file.name}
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
