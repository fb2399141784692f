"""Quantises a GGUF file, measures what that loses, and takes a wider type if it is too much."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from endonym.model.gguf.llama_cpp import run_program
from endonym.model.gguf.reader import GgufFile
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import say
from endonym.release.gguf.calibration import CHUNK, JUDGED_CHUNKS, Calibration
from endonym.release.steps import Export

ORIGINAL = "original.gguf"
"""The converter's output, in the scratch folder."""
_QUANTISED, _MATRIX, _LOGITS = "quantised.gguf", "imatrix.gguf", "logits"
_WIDER = ("Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")
_SMALLEST_BLOCK = 32  # weights
# A row of llama-perplexity's table: the mean KL divergence and top-token agreement so far.
_RUNNING_MEANS = re.compile(r"(?m)^ *\d+(?: +\S+ ± +\S+){2} +(\S+) ±.*% +(\S+) ± +\S+ %\r?$")


def bits_of(quant: str) -> int:
    """Return the nominal bits per weight in the name of a llama.cpp type."""
    return int(found[0]) if (found := re.search(r"\d+", quant)) else 32


class Quantiser:
    """Runs llama.cpp's programs inside the scratch folder, and gives them only bare file names.

    A quantised file records the paths of the importance matrix and of its text, and some options
    split their value at commas. So no folder's name may reach these programs.
    """

    def __init__(self, step: Export, job: Job, texts: Calibration, original_type: str) -> None:
        self._step, self._job, self._texts = step, job, texts
        self._original_type, self._has_logits, self._has_matrix = original_type, False, False
        self.tried: dict[str, dict[str, Any]] = {}
        """The facts about each type that was made, whether or not its file was kept."""

    def write(self, quant: str) -> dict[str, Any]:
        """Write this type, or the next wider one whose KL divergence is within the limit."""
        wider = [one for one in _WIDER if bits_of(one) > bits_of(quant)]
        for one in dict.fromkeys([quant, *wider, self._original_type]):
            found = self.tried[one] = self.tried.get(one) or self._made(one)
            if self._is_kept(found):
                return found
        raise AssertionError("the original's own type is always kept")

    def _is_kept(self, file: dict[str, Any]) -> bool:
        is_lossless = file["quant"] in (self._original_type, "F32")
        if is_lossless and math.isinf(file["divergence"]):
            raise UserError(
                "llama.cpp gives no finite probabilities for this model, even before it is "
                "quantised. Check the model with `endonym eval`, and update llama.cpp."
            )
        return is_lossless or file["divergence"] <= self._step.max_divergence

    def _made(self, quant: str) -> dict[str, Any]:
        name, path = self._step.file_name(quant), self._job.scratch / _QUANTISED
        guided = self._step.imatrix and bool(self._texts.matrix) and bits_of(quant) < 8
        matrix = ("--imatrix", self._importance()) if guided else ()
        say(f"Writing {name}")
        options = *matrix, *_left_unquantised(self._job.scratch / ORIGINAL)
        self._run("llama-quantize", *options, ORIGINAL, _QUANTISED, quant, self._job.workers)
        found = {"file": name, "quant": quant, "bytes": path.stat().st_size, "imatrix": guided}
        found |= {"types": _shares_of_types(path), **self._divergence(name)}
        if self._is_kept(found):
            path.replace(self._job.out / name)
        return found

    def _importance(self) -> str:
        if not self._has_matrix:
            say("Taking the importance matrix")
            text = self._text("matrix.txt", self._texts.matrix, self._step.chunks)
            asked = "-o", _MATRIX, "--parse-special", "--no-ppl", "--process-output"
            self._run("llama-imatrix", "-m", ORIGINAL, *text, *asked, *self._options(CHUNK))
            self._has_matrix = True
        return _MATRIX

    def _divergence(self, name: str) -> dict[str, float]:
        """Measure KL divergence from the original, on text that the matrix has not seen."""
        options = "--kl-divergence-base", _LOGITS, *self._options(self._texts.context)
        if not self._has_logits:
            text = self._text("held.txt", self._texts.held_out, JUDGED_CHUNKS)
            self._run("llama-perplexity", "-m", ORIGINAL, *text, *options)
            self._has_logits = True
        for _ in range(3):  # on a busy machine it may exit before it has printed its last lines
            said = self._run("llama-perplexity", "-m", _QUANTISED, "--kl-divergence", *options)
            if "Same top p:" in said:
                break
        if not (so_far := _RUNNING_MEANS.findall(said)):
            raise UserError(
                f"llama-perplexity gives no KL divergence for {name}. Update llama.cpp."
            )
        divergence, same = map(float, so_far[-1])
        return {
            "divergence": divergence if math.isfinite(divergence) else math.inf,
            "same_top_token": same / 100,
        }

    def _text(self, name: str, texts: list[str], chunks: int) -> tuple[object, ...]:
        (self._job.scratch / name).write_bytes("\n\n".join(texts).encode())
        return "-f", name, "--no-escape", "--chunks", chunks

    def _options(self, context: int) -> tuple[object, ...]:
        return "-c", context, "-b", context, "-t", self._job.workers

    def _run(self, *line: object) -> str:
        return run_program(*line, folder=self._job.scratch)


def _left_unquantised(path: Path) -> Iterator[str]:
    """Give the options that keep in F16 the matrices whose rows fit no block. Q8_0 would fail."""
    for name, tensor in GgufFile(path).tensors.items():
        if len(tensor.shape) > 1 and tensor.shape[-1] % _SMALLEST_BLOCK:
            yield from ("--tensor-type", f"^{re.escape(name)}$=f16")


def _shares_of_types(path: Path) -> dict[str, float]:
    """Return the share of the weights in each tensor type, the largest first."""
    sizes: Counter[str] = Counter()
    for tensor in GgufFile(path).tensors.values():
        sizes[tensor.type.name] += math.prod(tensor.shape)
    return {name: count / sizes.total() for name, count in sizes.most_common()}
