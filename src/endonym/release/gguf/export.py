"""The `export` step: convert a model to GGUF, check it in llama-server, and quantise it."""

import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from endonym.data.model_languages import model_languages
from endonym.data.pairs import ENGLISH
from endonym.model.adapters import is_adapter, weights_folder
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.chat.template import is_wrapped_template
from endonym.model.gguf.llama_cpp import TRANSFORMERS_FOLDER, find_gguf, run_program, serve_gguf
from endonym.model.gguf.parity import (
    TRICKY_TEXTS,
    UNNORMALISED_TEXTS,
    NormalForm,
    check_prompts,
    check_token_ids,
)
from endonym.model.gguf.reader import GgufFile
from endonym.model.load import TokenizerBundle, load_config, load_stop_token_ids, load_tokenizer
from endonym.model.sizes import meta_model_from_config, model_sizes
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult, Table
from endonym.pipeline.progress import print_status
from endonym.pipeline.sources import Source
from endonym.release.gguf.calibration import CHUNK_TOKENS, CalibrationTexts, sample_calibration
from endonym.release.gguf.converter import convert, converter_folder
from endonym.release.gguf.host_memory import check_export_fits, streams_per_layer_embedding
from endonym.release.gguf.modelfile import build_modelfile
from endonym.release.gguf.naming import default_name, ollama_name
from endonym.release.gguf.quantize import ORIGINAL_FILE, FileRecord, Quantizer, nominal_bits
from endonym.release.gguf.readme import build_readme
from endonym.release.provenance import base_license, content_lineage, hub_base, languages_in
from endonym.release.steps import GENERIC_NAME, Export
from endonym.text.languages import macrolanguage
from endonym.text.tokens import PRETOKENIZER_PATTERN


def export(step: Export, job: Job) -> StepResult:
    """Write a GGUF file of each type, an Ollama Modelfile, a README and a copy of the tokenizer."""
    (source,) = job.sources["model"]
    _check_exportable(step, source)
    tokenizer, config = load_tokenizer(source), load_config(source)
    sizes = model_sizes(meta_model_from_config(config))
    check_export_fits(source.name, sizes)
    renderer = ChatRenderer(tokenizer, load_stop_token_ids(source))
    max_context = getattr(config.get_text_config(), "max_position_embeddings", None)
    texts = sample_calibration(job, tokenizer, renderer, step.chunks, max_context)
    history = content_lineage(source)
    license = step.license or base_license(history, source)
    languages = list(step.languages) or languages_in(history)
    adapted, other_language = model_languages(source)
    if step.languages:
        adapted = tuple(code for code in step.languages if code not in (ENGLISH, other_language))
    hub_model = source if source.on_hub else hub_base(history)
    base = hub_model.name if hub_model else None
    name = step.name or default_name(adapted, base, config.model_type, not source.on_hub)
    unnamed = not step.name and name == GENERIC_NAME
    step = step.model_copy(update={"name": name})

    print_status("Converting to GGUF")
    is_bfloat16 = "bfloat16" in str(config.dtype or config.get_text_config().dtype)
    original, original_type = job.scratch / ORIGINAL_FILE, "bf16" if is_bfloat16 else "f32"
    card = {"license": license, "language": list(map(macrolanguage, languages))}
    metadata = job.scratch / "metadata.json"
    metadata.write_text(json.dumps(_gguf_metadata(step)))
    pre_tokenizer = _pre_tokenizer_name(tokenizer)
    folder, streams_table = weights_folder(source), streams_per_layer_embedding(sizes)
    convert(folder, original, original_type, pre_tokenizer, card, metadata, streams_table)
    normal_form = _check_parity(original, tokenizer, renderer, texts, job)

    quantizer = Quantizer(step, job, _normalize(texts, normal_form), original_type.upper())
    written = {quant: quantizer.write(quant) for quant in step.quant}
    files = list({file["file"]: file for file in written.values()}.values())
    replaced = {quant: file for quant, file in written.items() if file["quant"] != quant}
    generation_config = GenerationConfig(eos_token_id=load_stop_token_ids(source) or None)
    for component in (tokenizer.hf, config, generation_config):
        component.save_pretrained(job.out / TRANSFORMERS_FOLDER)
    modelfile = build_modelfile(step, renderer, files[0]["file"], GgufFile(original).architecture)
    (job.out / "Modelfile").write_bytes(modelfile.text.encode())

    warnings = [
        f"{quant} loses too much: its KL divergence from the original is "
        f"{quantizer.attempts[quant]['divergence']:.3g}, and --max-divergence is "
        f"{step.max_divergence:g}. {file['file']} takes its place."
        for quant, file in replaced.items()
    ]
    warnings += [*_warnings(files, normal_form), *modelfile.warnings]
    if streams_table:
        warnings.append(
            "To fit this machine's memory, the per-layer embedding is Q8_0 in every file. So a "
            "4-bit file is a little larger than usual."
        )
    if unnamed:
        warnings.append("The model's language is not known. Give --languages or --name to name it.")
    licenses = source.manifest.licenses if source.manifest else []
    results = {
        "name": name,
        "files": files,
        "replaced": {step.file_name(quant): file["file"] for quant, file in replaced.items()},
        "aliases": {
            step.file_name(quant, GENERIC_NAME): file["file"]
            for quant, file in ({file["quant"]: file for file in files} | written).items()
        },
        "license": license,
        "languages": languages,
        "adapted_languages": list(adapted),
        "other_language": other_language,
        "is_chat": renderer.is_chat,
        "normal_form": normal_form,
    }
    readme = build_readme(step, results, base, history, licenses)
    (job.out / "README.md").write_bytes(readme.encode())
    condition = f" for text in {normal_form} form" if normal_form else ""
    return StepResult(
        summary=f"{', '.join(file['file'] for file in files)}, a README and a Modelfile for "
        f"`ollama create {ollama_name(name)} -f Modelfile`; llama.cpp gives the same token ids and "
        f"prompts{condition}",
        warnings=warnings,
        tables=[_files_table(files)],
        licenses=licenses,
        results=results,
    )


def _check_exportable(step: Export, source: Source) -> None:
    """Check the model and the quantisation types, and fetch the converter, before any slow work."""
    if is_adapter(source) or find_gguf(source):
        raise UserError(
            f"{source.name} is not a whole model in transformers' format. If it is an adapter, run "
            "`endonym merge` on it first."
        )
    help_text = run_program("llama-quantize", "--help", may_fail=True)
    known = re.findall(r"(?m)^\s*\d+\s+or\s+(\w+)", help_text)
    for quant in step.quant:
        if known and quant not in known:
            raise UserError(f"--quant: llama.cpp has no type {quant}. {suggest(quant, known)}")
    converter_folder()


def _gguf_metadata(step: Export) -> dict[str, Any]:
    return {
        "general.sampling.temp": step.temperature,
        "general.sampling.top_p": step.top_p,
        "general.sampling.penalty_repeat": step.repeat_penalty,
        "general.name": step.name,
        "general.basename": step.name,
    }


def _pre_tokenizer_name(tokenizer: TokenizerBundle) -> str | None:
    """Return llama.cpp's name for the pre-tokenizer, if it is GPT-2's or `tokenizer train`'s.

    transformers loads SmolLM2's tokenizer as GPT-2's, so that is the one that training used.
    """
    spec = json.loads(tokenizer.raw.to_str())["pre_tokenizer"] or {}
    if spec.get("type") == "ByteLevel" and spec["use_regex"] and not spec["add_prefix_space"]:
        return "gpt-2"
    first = spec.get("pretokenizers", [spec])[0]
    return "qwen35" if first.get("pattern") == {"Regex": PRETOKENIZER_PATTERN} else None


def _check_parity(
    file: Path,
    tokenizer: TokenizerBundle,
    renderer: ChatRenderer,
    texts: CalibrationTexts,
    job: Job,
) -> NormalForm | None:
    """Check that llama-server gives the same token ids and prompts as training did.

    Returns the Unicode normal form that text must have for them to agree, if there is one.
    """
    with serve_gguf(file, CHUNK_TOKENS, job.workers, job.scratch / "server.log") as url:
        samples = [text for text in texts.held_out[:50] if "<" not in text]
        normal_form = check_token_ids(
            url, tokenizer, [*TRICKY_TEXTS, *UNNORMALISED_TEXTS, *samples]
        )
        if renderer.has_template:
            is_our_template = is_wrapped_template(tokenizer.hf.get_chat_template())
            check_prompts(url, renderer, is_our_template, normal_form)
    return normal_form


def _normalize(texts: CalibrationTexts, form: NormalForm | None) -> CalibrationTexts:
    """Normalise the texts, so that llama.cpp gives them the token ids that training would."""
    if not form:
        return texts
    return texts._replace(
        imatrix=[unicodedata.normalize(form, text) for text in texts.imatrix],
        held_out=[unicodedata.normalize(form, text) for text in texts.held_out],
    )


def _warnings(files: list[FileRecord], normal_form: NormalForm | None) -> Iterator[str]:
    for file in files:
        quant = file["quant"]
        main_type, fraction = next(iter(file["types"].items()))
        if "_K" in quant and "_K" not in main_type:
            yield (
                f"{quant} is really {fraction:.0%} {main_type}: llama.cpp falls back on another "
                "type for a matrix whose width is not a multiple of 256."
            )
        if nominal_bits(quant) < 8 and not file["imatrix"]:
            yield (
                f"{quant} has no importance matrix, and is better with one. "
                "Give --corpus at least 20 KB of text."
            )
    if normal_form:
        yield (
            f"The model's tokenizer normalises text to Unicode {normal_form}, and llama.cpp and "
            "Ollama do not. Text in another form, such as a letter typed with a separate accent, "
            "gets other token ids there than in training. `endonym chat` normalises for you. In "
            f"your own program, call unicodedata.normalize({normal_form!r}, text) first."
        )


def _files_table(files: list[FileRecord]) -> Table:
    rows = [
        [
            file["file"],
            file["bytes"] / 1e6,
            _describe_types(file["types"]),
            file["divergence"],
            file["same_top_token"],
        ]
        for file in files
    ]
    columns = ["file", "MB", "weights", "KL from the original", "same top token"]
    return Table(title="Files", columns=columns, rows=rows)


def _describe_types(fractions: dict[str, float]) -> str:
    return ", ".join(
        f"{fraction:.0%} {name}" for name, fraction in fractions.items() if fraction >= 0.01
    )
