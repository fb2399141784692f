"""`export`: GGUF files, by llama.cpp's own converter and programs, checked in its own server."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from transformers import GenerationConfig

from endonym.model.adapters import folder_of, is_adapter
from endonym.model.chat.renderer import Format
from endonym.model.chat.template import is_fitted
from endonym.model.gguf.llama_cpp import BESIDE, gguf_in, run_program, serving
from endonym.model.gguf.parity import TRICKY, UNNORMALISED, NormalForm, check_ids, check_prompts
from endonym.model.gguf.reader import GgufFile
from endonym.model.load import Vocabulary, ends_in, load_config, load_vocabulary
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source
from endonym.release.gguf.calibration import CHUNK, Calibration, calibration
from endonym.release.gguf.converter import convert, converter
from endonym.release.gguf.modelfile import modelfile
from endonym.release.gguf.quantize import ORIGINAL, Quantiser, bits_of
from endonym.release.provenance import base_license, languages_in, made_from
from endonym.release.steps import Export
from endonym.text.languages import macrolanguage
from endonym.text.tokens import PATTERN


def export(step: Export, job: Job) -> Outcome:
    (source,) = job.sources["model"]
    _check_ready(step, source)
    vocabulary, config = load_vocabulary(source), load_config(source)
    form = Format(vocabulary, ends_in(source))
    longest = getattr(config.get_text_config(), "max_position_embeddings", None)
    texts = calibration(job, vocabulary, form, step.chunks, longest)
    entries = made_from(source)
    license = step.license or base_license(entries, source)
    languages = list(step.languages) or languages_in(entries)

    say("Converting")
    is_half = "bfloat16" in str(config.dtype or config.get_text_config().dtype)
    original = job.scratch / ORIGINAL
    card = {"license": license, "language": list(map(macrolanguage, languages))}
    sampling = {
        "temp": step.temperature,
        "top_p": step.top_p,
        "penalty_repeat": step.repeat_penalty,
    }
    metadata: dict[str, Any] = {
        f"general.sampling.{name}": value for name, value in sampling.items()
    }
    metadata |= {"general.name": step.name, "general.basename": step.name}
    (described := job.scratch / "metadata.json").write_text(json.dumps(metadata))
    kind = "bf16" if is_half else "f32"
    convert(folder_of(source), original, kind, _splitting(vocabulary), card, described)
    with serving(original, CHUNK, job.workers, job.scratch / "server.log") as url:
        samples = [text for text in texts.held_out[:50] if "<" not in text]
        normal_form = check_ids(url, vocabulary, [*TRICKY, *UNNORMALISED, *samples])
        if form.has_template:
            check_prompts(url, form, is_fitted(vocabulary.saved.get_chat_template()), normal_form)

    quantiser = Quantiser(step, job, _normalised(texts, normal_form), kind.upper())
    written = {quant: quantiser.write(quant) for quant in step.quant}
    files = list({file["file"]: file for file in written.values()}.values())
    widened = {quant: file for quant, file in written.items() if file["quant"] != quant}
    for saved in (vocabulary.saved, config, GenerationConfig(eos_token_id=ends_in(source) or None)):
        saved.save_pretrained(job.out / BESIDE)
    for_ollama = modelfile(step, form, files[0]["file"], GgufFile(original).architecture)
    (job.out / "Modelfile").write_bytes(for_ollama.text.encode())

    warnings = [
        f"{quant} loses too much: its KL divergence from the original is "
        f"{quantiser.tried[quant]['divergence']:.3g}, and --max-divergence is "
        f"{step.max_divergence:g}. {file['file']} takes its place."
        for quant, file in widened.items()
    ]
    warnings += [*_warnings(files, normal_form), *for_ollama.warnings]
    return Outcome(
        summary=f"{', '.join(file['file'] for file in files)} and a Modelfile; llama.cpp gives the "
        f"same token ids and prompts{f' for text in {normal_form} form' if normal_form else ''}",
        warnings=warnings,
        tables=[_table(files)],
        licenses=source.manifest.licenses if source.manifest else [],
        results={
            "files": files,
            "replaced": {step.file_name(quant): file["file"] for quant, file in widened.items()},
            "license": license,
            "languages": languages,
            "is_chat": form.is_chat,
            "normal_form": normal_form,
        },
    )


def _check_ready(step: Export, source: Source) -> None:
    if is_adapter(source) or gguf_in(source):
        raise UserError(
            f"{source.name} is not a whole model. `endonym merge` makes one of an adapter."
        )
    listing = run_program("llama-quantize", "--help", may_fail=True)
    known = re.findall(r"(?m)^\s*\d+\s+or\s+(\w+)", listing)
    for quant in (quant for quant in step.quant if known and quant not in known):
        raise UserError(f"llama.cpp has no type {quant}. {suggest(quant, known)}")
    converter()


def _splitting(vocabulary: Vocabulary) -> str | None:
    """llama.cpp's name for the way that `tokenizer train` splits, or for GPT-2's.

    transformers loads SmolLM2's tokenizer as GPT-2's, and so the model is trained with that split.
    """
    steps = json.loads(vocabulary.plain.to_str())["pre_tokenizer"] or {}
    if steps.get("type") == "ByteLevel" and steps["use_regex"] and not steps["add_prefix_space"]:
        return "gpt-2"
    first = steps.get("pretokenizers", [steps])[0]
    return "qwen35" if first.get("pattern") == {"Regex": PATTERN} else None


def _normalised(texts: Calibration, form: NormalForm | None) -> Calibration:
    """Put the texts in the form that makes llama.cpp see the tokens of training."""
    if not form:
        return texts
    matrix, held_out = ([unicodedata.normalize(form, text) for text in some] for some in texts[:2])
    return texts._replace(matrix=matrix, held_out=held_out)


def _warnings(files: list[dict[str, Any]], normal_form: NormalForm | None) -> Iterator[str]:
    for file in files:
        quant, (main, share) = file["quant"], next(iter(file["types"].items()))
        if "_K" in quant and "_K" not in main:
            yield f"{quant} is really {share:.0%} {main}: its blocks need a width that 256 divides."
        if bits_of(quant) < 8 and not file["imatrix"]:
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


def _table(files: list[dict[str, Any]]) -> Table:
    rows = [
        [
            file["file"],
            file["bytes"] / 1e6,
            ", ".join(f"{s:.0%} {name}" for name, s in file["types"].items() if s >= 0.01),
            file["divergence"],
            file["same_top_token"],
        ]
        for file in files
    ]
    columns = ["file", "MB", "weights", "KL from the original", "same top token"]
    return Table(title="Files", columns=columns, rows=rows)
