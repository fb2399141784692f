"""`export`: GGUF files, by llama.cpp's own converter and programs, checked in its own server."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from gguf import GGUFReader
from transformers import GenerationConfig

from endonym.model.adapters import folder_of, is_adapter
from endonym.model.agreement import TRICKY, check_ids, check_prompts
from endonym.model.chat import Format
from endonym.model.llama import BESIDE, gguf_in, run_program, serving
from endonym.model.load import Vocabulary, ends_in, load_config, load_vocabulary
from endonym.model.template import is_fitted
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source
from endonym.release.calibration import CHUNK, JUDGED_CHUNKS, calibration
from endonym.release.converter import convert, converter
from endonym.release.modelfile import modelfile
from endonym.release.provenance import base_license, languages_in, made_from
from endonym.release.steps import Export
from endonym.text.languages import macrolanguage
from endonym.text.tokens import PATTERN

_RUNNING_MEANS = re.compile(r"(?m)^ *\d+(?: +\S+ ± +\S+){2} +(-?[\d.]+) ±.*% +([\d.]+) ± +\S+ %$")
_WIDE = {"F32", "F16", "BF16", "Q8_0"}  # an importance matrix does nothing for these


def export(step: Export, job: Job) -> Outcome:
    (source,) = job.sources["model"]
    _check_ready(step, source)
    vocabulary, config = load_vocabulary(source), load_config(source)
    form = Format(vocabulary, ends_in(source))
    texts = calibration(job, vocabulary, form, step.chunks)
    entries = made_from(source)
    license = step.license or base_license(entries, source)
    languages = list(step.languages) or languages_in(entries)

    say("Converting")
    is_half = "bfloat16" in str(config.dtype or config.get_text_config().dtype)
    original = job.scratch / "original.gguf"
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
        check_ids(
            url, vocabulary, [*TRICKY, *(text for text in texts.held_out[:50] if "<" not in text)]
        )
        if form.has_template:
            check_prompts(url, form, is_fitted(vocabulary.saved.get_chat_template()))

    programs = _Programs(job, original)
    matrix = None
    if step.imatrix and texts.matrix and set(step.quant) - _WIDE:
        matrix = programs.importance(texts.matrix, step.chunks)
    files = [
        programs.quantise(job.out / name, quant, None if quant in _WIDE else matrix, texts.held_out)
        for name, quant in zip(step.parts(), step.quant, strict=True)
    ]
    for saved in (vocabulary.saved, config, GenerationConfig(eos_token_id=ends_in(source) or None)):
        saved.save_pretrained(job.out / BESIDE)
    (job.out / "Modelfile").write_text(modelfile(step, form), encoding="utf-8")
    return _outcome(source, files, license=license, languages=languages, is_chat=form.is_chat)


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


class _Programs:
    def __init__(self, job: Job, original: Path) -> None:
        self._job, self._original, self._has_logits = job, original, False
        self._options = "-c", CHUNK, "-b", CHUNK, "-t", job.workers

    def importance(self, texts: list[str], chunks: int) -> Path:
        say("Taking the importance matrix")
        matrix, text = self._job.scratch / "imatrix.gguf", self._saved("matrix.txt", texts)
        asked = "-f", text.name, "-o", matrix, "--chunks", chunks, "--parse-special", "--no-ppl"
        line = "-m", self._original, *asked, "--process-output", *self._options
        run_program("llama-imatrix", *line, folder=self._job.scratch)
        return matrix

    def quantise(
        self, path: Path, quant: str, matrix: Path | None, held_out: list[str]
    ) -> dict[str, Any]:
        say(f"Writing {path.name}")
        guided = ("--imatrix", matrix.name) if matrix else ()
        # The file records the paths of the matrix and its text, so they have no folder.
        line = *guided, self._original.name, path, quant, self._job.workers
        run_program("llama-quantize", *line, folder=self._job.scratch)
        sizes: Counter[str] = Counter()
        for tensor in GGUFReader(path).tensors:
            sizes[tensor.tensor_type.name] += int(tensor.n_elements)
        found = {
            "file": path.name,
            "quant": quant,
            "bytes": path.stat().st_size,
            "imatrix": bool(matrix),
        }
        found["types"] = {name: count / sizes.total() for name, count in sizes.most_common()}
        return found | (self._divergence(path, held_out) if held_out else {})

    def _divergence(self, path: Path, texts: list[str]) -> dict[str, float]:
        """From the original's next-token probabilities, on text that the matrix has not seen."""
        logits = "--kl-divergence-base", self._job.scratch / "logits"
        if not self._has_logits:
            text = "-f", self._saved("held.txt", texts), "--chunks", JUDGED_CHUNKS
            run_program("llama-perplexity", "-m", self._original, *text, *logits, *self._options)
            self._has_logits = True
        for _ in range(3):  # on a busy machine it may exit before it has printed its last lines
            line = "-m", path, *logits, "--kl-divergence", *self._options
            if "Same top p:" in (said := run_program("llama-perplexity", *line)):
                break
        if not (so_far := _RUNNING_MEANS.findall(said)):
            raise UserError(f"llama-perplexity gives no divergence for {path.name}.")
        return {"divergence": float(so_far[-1][0]), "same_top_token": float(so_far[-1][1]) / 100}

    def _saved(self, name: str, texts: list[str]) -> Path:
        (path := self._job.scratch / name).write_text("\n\n".join(texts), encoding="utf-8")
        return path


def _outcome(source: Source, files: list[dict[str, Any]], **facts: Any) -> Outcome:
    warnings, rows = [], []
    for file in files:
        quant, (main, share) = file["quant"], next(iter(file["types"].items()))
        types = ", ".join(f"{s:.0%} {name}" for name, s in file["types"].items() if s >= 0.01)
        rows.append(
            [
                file["file"],
                file["bytes"] / 1e6,
                types,
                file.get("divergence"),
                file.get("same_top_token"),
            ]
        )
        if "_K" in quant and "_K" not in main:
            warnings.append(
                f"{quant} is really {share:.0%} {main}: its blocks need a width that 256 divides."
            )
        if quant not in _WIDE and not file["imatrix"]:
            warnings.append(
                f"{quant} has no importance matrix, and is better with one: see --corpus."
            )
    columns = ["file", "MB", "weights", "KL from the original", "same top token"]
    return Outcome(
        summary=f"{', '.join(file['file'] for file in files)} and a Modelfile; llama.cpp gives the "
        "same token ids and prompts",
        warnings=warnings,
        tables=[Table(title="Files", columns=columns, rows=rows)],
        licenses=source.manifest.licenses if source.manifest else [],
        results={"files": files, **facts},
    )
