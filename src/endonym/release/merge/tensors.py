"""Compute and write the merged tensors, a few rows at a time, so that memory use stays small."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from endonym.model.adapters import (
    LM_HEAD_KEY,
    Adapter,
    apply_adapters,
    resolve_adapter_stack,
    round_stochastically,
    weights_folder,
)
from endonym.model.safetensors_io import DTYPES, StoredTensor, list_tensors, write_tensors
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source


class MergeTerm:
    """One term of the weighted sum: a full model, any adapters on it, and a coefficient."""

    def __init__(self, coefficient: float, source: Source) -> None:
        self.coefficient, self.source = coefficient, source
        self.base, adapters = resolve_adapter_stack(source)
        self.adapters = list(map(Adapter, adapters))
        self.tensors = list_tensors(weights_folder(self.base))
        keys = {_canonical_name(key): key for key in self.tensors} | {
            _canonical_name(LM_HEAD_KEY): LM_HEAD_KEY
        }
        self.adapter_names: dict[str, str] = {}
        """For each tensor that the adapters change, their name for it, by its key in the base."""
        for adapter in self.adapters:
            for name in (*adapter.adapted_names, *adapter.replaced_names):
                if _canonical_name(name) not in keys:
                    raise UserError(
                        f"{source.name} changes the tensor {name}, but its base {self.base.name} "
                        "has no such tensor. Check that the adapter was trained on this base."
                    )
                self.adapter_names[keys[_canonical_name(name)]] = name

    def read_rows(self, key: str, rows: slice) -> Tensor:
        """Return some rows of a tensor, with the adapters applied."""
        name = self.adapter_names.get(key, key)
        return apply_adapters(self.adapters, name, self.tensors[key].read(rows), rows)


def _canonical_name(name: str) -> tuple[str, ...]:
    """Drop the wrapper prefixes, which differ between a weights file and a loaded model."""
    return tuple(part for part in name.split(".") if part not in ("model", "transformer"))


def untie_head_if_needed(terms: list[MergeTerm], config: Any) -> None:
    """Give the output head its own matrix if it can no longer be tied to the embeddings.

    That happens when an adapter changes the head, as FTPO's does, or when only some of the models
    store a separate head. `config` and the terms are changed in place.
    """
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    embeddings = model.get_input_embeddings().weight
    name = next(name for name, weight in model.named_parameters() if weight is embeddings)
    is_tied = model.get_output_embeddings().weight is embeddings
    heads_differ = len({LM_HEAD_KEY in term.tensors for term in terms}) > 1
    adapters = [adapter for term in terms for adapter in term.adapters]
    if heads_differ or (is_tied and any(adapter.unties_embeddings(name) for adapter in adapters)):
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
        for term in terms:
            key = next(key for key in term.tensors if _canonical_name(key) == _canonical_name(name))
            term.tensors.setdefault(LM_HEAD_KEY, term.tensors[key])


def write_merged(terms: list[MergeTerm], config: Any, dtype: str, out: Path) -> float:
    """Write the weights and the configuration, and return the fraction of the delta that survived.

    `dtype` is a safetensors name, "F32" or "BF16". bfloat16 uses stochastic rounding, because
    rounding to nearest would erase most of a small delta. Unchanged tensors are copied as they are.

    The fraction is the projection of the written delta on the exact delta. It is measured only for
    a single term in bfloat16, and is 1 otherwise.
    """
    written_dot_exact = exact_dot_exact = 0.0
    first, generator = terms[0], torch.Generator().manual_seed(0)
    has_one_base = len({term.base.digest for term in terms}) == 1

    def is_changed(key: str) -> bool:
        stored = first.tensors[key]
        is_adapted = any(key in term.adapter_names for term in terms)
        is_downcast = stored.dtype == "F32" and dtype != "F32" and len(stored.shape) > 1
        is_float = DTYPES[stored.dtype].is_floating_point
        return is_float and (is_adapted or is_downcast or not has_one_base)

    def merged_rows(key: str, rows: slice) -> Tensor:
        nonlocal written_dot_exact, exact_dot_exact
        if not is_changed(key):
            return first.tensors[key].read(rows)
        exact = torch.stack([term.read_rows(key, rows) * term.coefficient for term in terms]).sum(0)
        if not exact.isfinite().all():
            raise UserError(
                f"The merged tensor {key} is not finite: it holds NaN or infinity. Check "
                "--weights, and that no model's training diverged."
            )
        written = round_stochastically(exact, DTYPES[dtype], generator)
        if len(terms) == 1 and dtype != "F32":
            base = first.tensors[key].read(rows)
            delta = exact.sub_(base)
            written_dot_exact += float(written.float().sub_(base).mul_(delta).sum())
            exact_dot_exact += float(delta.square_().sum())
        return written

    tensors: dict[str, StoredTensor] = {
        key: stored._replace(dtype=dtype) if is_changed(key) else stored
        for key, stored in first.tensors.items()
    }
    write_tensors(out / "model.safetensors", tensors, merged_rows)
    config.dtype = config.get_text_config().dtype = DTYPES[dtype]
    config.save_pretrained(out)
    return written_dot_exact / exact_dot_exact if exact_dot_exact else 1.0
