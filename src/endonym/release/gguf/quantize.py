"""Quantise a GGUF file, measure its KL divergence, and use a wider type if that is too high."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from endonym.model.gguf.llama_cpp import run_program
from endonym.model.gguf.reader import GgufFile
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import print_status
from endonym.release.gguf.calibration import CHUNK_TOKENS, HELD_OUT_CHUNKS, CalibrationTexts
from endonym.release.steps import Export

ORIGINAL_FILE = "original.gguf"
"""The converter's unquantised output, in the scratch folder."""
_QUANTIZED_FILE, _IMATRIX_FILE, _LOGITS_FILE = "quantised.gguf", "imatrix.gguf", "logits"
_FALLBACK_TYPES = ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")
_SMALLEST_BLOCK = 32  # weights
_EIGHT_BIT_CHUNKS = 4
# A row of llama-perplexity's table: the mean KL divergence and top-token agreement so far.
_RUNNING_MEANS = re.compile(r"(?m)^ *\d+(?: +\S+ ± +\S+){2} +(\S+) ±.*% +(\S+) ± +\S+ %\r?$")

FileRecord = dict[str, Any]
"""One GGUF file's name, type, size and measurements, as the manifest's `files` stores them."""


def nominal_bits(quant: str) -> int:
    """Return the bits per weight in the name of a llama.cpp type, such as 4 for Q4_K_M."""
    match = re.search(r"\d+", quant)
    return int(match[0]) if match else 32


def measured_chunks(quants: Iterable[str]) -> int:
    """Return the number of held-out chunks to measure the KL divergence of these types on.

    With 8 bits it is normally far below the limit, and a few chunks show that.
    """
    return HELD_OUT_CHUNKS if min(map(nominal_bits, quants)) < 8 else _EIGHT_BIT_CHUNKS


class Quantizer:
    """Runs llama.cpp's programs inside the scratch folder, and gives them only bare file names.

    A quantised file records the paths of the importance matrix and of its text, and some options
    split their value at commas. So no folder's name may reach these programs.
    """

    def __init__(self, step: Export, job: Job, texts: CalibrationTexts, original_type: str) -> None:
        self._step, self._job, self._texts, self._original_type = step, job, texts, original_type
        self._has_logits = self._has_imatrix = False
        self.attempts: dict[str, FileRecord] = {}
        """The record of each type that was tried, whether or not its file was kept."""

    def write(self, quant: str) -> FileRecord:
        """Write this type, or the next wider one whose KL divergence is within the limit."""
        wider = [name for name in _FALLBACK_TYPES if nominal_bits(name) > nominal_bits(quant)]
        for candidate in dict.fromkeys([quant, *wider, self._original_type]):
            if candidate not in self.attempts:
                self.attempts[candidate] = self._quantize(candidate)
            if self._is_acceptable(self.attempts[candidate]):
                return self.attempts[candidate]
        raise AssertionError("the original's own type is always acceptable")

    def _is_acceptable(self, file: FileRecord) -> bool:
        is_lossless = file["quant"] in (self._original_type, "F32")
        if is_lossless and math.isinf(file["divergence"]):
            raise UserError(
                "llama.cpp gives no finite probabilities for this model, even before it is "
                "quantised. Check the model with `endonym eval`, and update llama.cpp."
            )
        return is_lossless or file["divergence"] <= self._step.max_divergence

    def _quantize(self, quant: str) -> FileRecord:
        """Quantise to one type and measure it. An acceptable file moves to the output folder."""
        name, path = self._step.file_name(quant), self._job.scratch / _QUANTIZED_FILE
        uses_imatrix = self._step.imatrix and bool(self._texts.imatrix) and nominal_bits(quant) < 8
        options = ["--imatrix", self._compute_imatrix()] if uses_imatrix else []
        print_status(f"Writing {name}")
        options += _fixed_type_options(self._job.scratch / ORIGINAL_FILE)
        arguments = ORIGINAL_FILE, _QUANTIZED_FILE, quant, self._job.workers
        self._run("llama-quantize", *options, *arguments)
        file = {
            "file": name,
            "quant": quant,
            "bytes": path.stat().st_size,
            "imatrix": uses_imatrix,
            "types": _type_fractions(path),
            **self._measure_divergence(name),
        }
        if self._is_acceptable(file):
            path.replace(self._job.out / name)
        return file

    def _compute_imatrix(self) -> str:
        """Compute the importance matrix on first use, and return its file name."""
        if not self._has_imatrix:
            print_status("Computing the importance matrix")
            text = self._text_options("matrix.txt", self._texts.imatrix, self._step.chunks)
            flags = "-o", _IMATRIX_FILE, "--parse-special", "--no-ppl", "--process-output"
            runtime = self._runtime_options(CHUNK_TOKENS)
            self._run("llama-imatrix", "-m", ORIGINAL_FILE, *text, *flags, *runtime)
            self._has_imatrix = True
        return _IMATRIX_FILE

    def _measure_divergence(self, name: str) -> dict[str, float]:
        """Measure KL divergence from the original, on text that the matrix has not seen."""
        options = "--kl-divergence-base", _LOGITS_FILE, *self._runtime_options(self._texts.context)
        if not self._has_logits:  # The original's logits are saved once, for all types.
            chunks = measured_chunks(self._step.quant)
            text = self._text_options("held.txt", self._texts.held_out, chunks)
            self._run("llama-perplexity", "-m", ORIGINAL_FILE, *text, *options)
            self._has_logits = True
        for _ in range(3):  # On a busy machine it may exit before it prints its last lines.
            log = self._run("llama-perplexity", "-m", _QUANTIZED_FILE, "--kl-divergence", *options)
            if "Same top p:" in log:
                break
        if not (running_means := _RUNNING_MEANS.findall(log)):
            raise UserError(
                f"llama-perplexity printed no KL divergence for {name}. Update llama.cpp."
            )
        divergence, same_top_percent = map(float, running_means[-1])
        return {
            "divergence": divergence if math.isfinite(divergence) else math.inf,
            "same_top_token": same_top_percent / 100,
        }

    def _text_options(self, name: str, texts: list[str], chunks: int) -> tuple[object, ...]:
        """Write the texts to a scratch file, and return the options that read it."""
        (self._job.scratch / name).write_bytes("\n\n".join(texts).encode())
        return "-f", name, "--no-escape", "--chunks", chunks

    def _runtime_options(self, context: int) -> tuple[object, ...]:
        return "-c", context, "-b", context, "-t", self._job.workers

    def _run(self, *command: object) -> str:
        return run_program(*command, folder=self._job.scratch)


def _fixed_type_options(path: Path) -> Iterator[str]:
    """Yield options for the matrices whose type llama.cpp must not choose.

    One that is already Q8_0 is copied. One whose width fits no block size is F16: Q8_0 would fail.
    """
    for name, tensor in GgufFile(path).tensors.items():
        if tensor.type.name == "Q8_0":  # An unquantised file ignores the type, and converts it.
            yield from ("--allow-requantize", "--tensor-type", f"^{re.escape(name)}$=q8_0")
        elif len(tensor.shape) > 1 and tensor.shape[-1] % _SMALLEST_BLOCK:
            yield from ("--tensor-type", f"^{re.escape(name)}$=f16")


def _type_fractions(path: Path) -> dict[str, float]:
    """Return the fraction of the weights that each tensor type holds, the largest first."""
    sizes: Counter[str] = Counter()
    for tensor in GgufFile(path).tensors.values():
        sizes[tensor.type.name] += math.prod(tensor.shape)
    return {name: count / sizes.total() for name, count in sizes.most_common()}
