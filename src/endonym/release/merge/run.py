"""The `merge` step: fold LoRA adapters into their base, or blend models, and check the result."""

import math
import shutil
from pathlib import Path

import torch
import transformers

from endonym.model.adapters import weights_folder
from endonym.model.load import load_config, load_stop_token_ids, load_tokenizer
from endonym.model.safetensors_io import DTYPES
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.progress import print_status
from endonym.pipeline.sources import Source
from endonym.release.merge.tensors import MergeTerm, untie_head_if_needed, write_merged
from endonym.release.merge.verify import GainCheck
from endonym.release.merge.weights import adapter_chain, merge_coefficients
from endonym.release.steps import Merge

MIN_RETAINED = 0.95
"""The smallest fraction of an adapter's gain, or of its delta, that a merged model must keep."""


def merge(step: Merge, job: Job) -> StepResult:
    """Write the merged model. If bfloat16 loses too much of an adapter, write float32 instead.

    A model that is small enough is checked by running it, and a larger one by its weights. A blend
    of several models has no unmerged model to compare with, so it is not checked.
    """
    torch.set_num_threads(job.workers)
    models = job.sources["models"]
    coefficients = merge_coefficients(models, step.weights, step.average)
    terms = [MergeTerm(coefficient, source) for coefficient, source in coefficients]
    first = terms[0]
    template_model = max(models, key=_template_priority) if len(models) > 1 else models[0]
    config = load_config(template_model)
    untie_head_if_needed(terms, config)
    _check_compatible(terms)
    dtype = _output_dtype(step, first)
    _save_tokenizer_and_configs(template_model, first.base, job.out)
    retained_delta = write_merged(terms, config, dtype, job.out)

    parameters = sum(math.prod(tensor.shape) for tensor in first.tensors.values())
    blend = {term.source.name: term.coefficient for term in terms}
    results = {"parameters": parameters, "blend": blend}
    is_single_adapter = len(terms) == 1 and bool(first.adapters)
    may_use_float32 = step.dtype == "auto" and dtype != "F32"
    check_summary, tables = "its gain was not checked", []
    if is_single_adapter and step.verifies(parameters):
        check = GainCheck(first.base, first.source, job)
        retained = check.retained_fraction()
        if retained < MIN_RETAINED and may_use_float32:
            _announce_float32(retained, "gain")
            dtype = "F32"
            write_merged(terms, config, dtype, job.out)
            retained = check.retained_fraction()
        if retained < MIN_RETAINED:
            raise UserError(
                f"After rounding, the merged model keeps only {retained:.0%} of the adapter's "
                "effect on log-likelihood. Use --dtype float32."
            )
        results["kept"], tables = retained, [check.table()]
        check_summary = f"it keeps {retained:.1%} of the adapter's {check.description}"
    elif is_single_adapter and dtype != "F32":
        if retained_delta < MIN_RETAINED and may_use_float32:
            _announce_float32(retained_delta, "change")
            dtype = "F32"
            retained_delta = write_merged(terms, config, dtype, job.out)
        check_summary = (
            f"its weights keep {retained_delta:.1%} of the adapter's change, and {check_summary}"
        )
    results["dtype"] = dtype_name = str(DTYPES[dtype]).removeprefix("torch.")
    licenses = {name for model in models if model.manifest for name in model.manifest.licenses}
    return StepResult(
        summary=f"a model of {parameters:,} parameters in {dtype_name}; {check_summary}",
        tables=tables,
        licenses=sorted(licenses),
        results=results,
    )


def _template_priority(model: Source) -> tuple[bool, int]:
    """Rank the models, to take the chat template from the chat model with the most ancestors."""
    return bool(load_tokenizer(model).hf.chat_template), len(list(adapter_chain(model)))


def _check_compatible(terms: list[MergeTerm]) -> None:
    if len(terms) == 1:
        return
    shapes = [{key: tensor.shape for key, tensor in term.tensors.items()} for term in terms]
    vocabularies = [load_tokenizer(term.source).raw.get_vocab() for term in terms]
    shapes_differ = any(other != shapes[0] for other in shapes)
    if shapes_differ or any(other != vocabularies[0] for other in vocabularies):
        raise UserError(
            "These models differ in their shapes or their tokenizers, so they cannot be merged. "
            "Merge only models that were trained from the same base."
        )


def _output_dtype(step: Merge, term: MergeTerm) -> str:
    """Return the safetensors dtype to write. `auto` follows the base's largest tensor."""
    if step.dtype != "auto":
        return {"float32": "F32", "bfloat16": "BF16"}[step.dtype]
    largest = max(term.tensors.values(), key=lambda tensor: math.prod(tensor.shape))
    return "BF16" if largest.dtype == "BF16" else "F32"


def _announce_float32(retained: float, measure: str) -> None:
    print_status(
        f"In bfloat16 the model keeps only {retained:.0%} of the adapter's {measure}, so it is "
        "written in float32."
    )


def _save_tokenizer_and_configs(template_model: Source, base: Source, out: Path) -> None:
    """Save the tokenizer, the generation configuration and any processor's configuration."""
    tokenizer = load_tokenizer(template_model)
    tokenizer.hf.save_pretrained(out)
    generation = transformers.GenerationConfig(
        eos_token_id=list(dict.fromkeys([tokenizer.eos_id, *load_stop_token_ids(template_model)])),
        bos_token_id=tokenizer.hf.bos_token_id,
    )
    generation.save_pretrained(out)
    for path in weights_folder(base).glob("*processor_config.json"):
        shutil.copyfile(path, out / path.name)
