"""Compare scoring and generation speed with lm-eval, on the same requests and the same model.

    python benchmarks/eval_speed.py DATA_FOLDER [--shape qwen3-1.7b] [--limit N]

Loading the weights and the tokenizer is excluded on both sides. endonym's time covers the whole
step, from the task file to scores.json. lm-eval's covers only its model calls, at its best batch
size.
"""

import argparse
import gc
import io
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from eval_peer import lm_eval_requests, load_lm_eval
from measure import HERE, cost, target
from shapes import SHAPES, SMOL, random_model

import endonym
from endonym.model import load
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role

GPU = torch.cuda.is_available()
DTYPE = "bfloat16" if GPU else "float32"


class Case(NamedTuple):
    """One task to time, with its `eval` settings."""

    name: str
    settings: dict[str, Any]
    cpu_limit: int
    """The number of items on a CPU, where the whole split would take lm-eval too long."""
    min_speedup: float = 1


def cases(data: Path) -> list[Case]:
    belebele = f"belebele:eng:{data}/benchmarks/belebele/eng_Latn.jsonl.gz"
    arc = f"arc:eng:{data}/benchmarks/arc/ARC-Challenge.test.jsonl.gz"
    laws = data / "benchmarks/llm-evals-cy/welsh-legislation-translation.jsonl.gz"
    pairs = f"evals-translation:cym:{laws}"
    gsm8k = f"gsm8k:eng:{data}/benchmarks/gsm8k/test.jsonl.gz"
    news = f"{data}/corpus/eng/onestopenglish.jsonl.gz"
    return [
        Case("Belebele by text", {"task": belebele, "scoring": ["text"]}, 60, min_speedup=3),
        Case("Belebele by letter", {"task": belebele, "scoring": ["letter"]}, 100),
        Case("ARC by text", {"task": arc, "scoring": ["text"]}, 100),
        Case(
            "ARC by text, 10-shot",
            {"task": arc, "scoring": ["text"], "shots": 10, "limit": 300},
            16,
        ),
        Case("Bits per byte", {"task": news, "context": 2048}, 16),
        Case("Translation", {"task": pairs, "max_tokens": 64, "limit": 1000}, 64),
        Case("GSM8K", {"task": gsm8k, "max_tokens": 128, "limit": 1000}, 48),
    ]


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that `work` takes, and its result."""
    gc.collect()
    started = time.perf_counter()
    with redirect_stderr(io.StringIO()):
        result = work()
    return time.perf_counter() - started, result


def time_endonym(step: endonym.Eval, out: Path) -> tuple[float, list[dict[str, Any]]]:
    """Time an evaluation with the model already loaded. Return the seconds and the item results."""
    source = find_source(step.model, Role.MODEL)
    model = load.load_model(source, getattr(torch, DTYPE)).to("cuda" if GPU else "cpu")
    bundle = load.load_tokenizer(source)
    shutil.rmtree(out, ignore_errors=True)

    def find_without_model_lookup(path: str, role: Role) -> Any:
        return source if role is Role.MODEL else find_source(path, role)

    with (
        patch.object(load, "load_model", lambda *_: model),
        patch.object(load, "load_tokenizer", lambda _: bundle),
        patch("endonym.pipeline.runner.find_source", find_without_model_lookup),
    ):
        seconds, _ = timed(lambda: endonym.run(step, out))
    return seconds, [json.loads(line) for line in (out / "items.jsonl").read_bytes().splitlines()]


def agreement(rows: list[dict[str, Any]], answers: list[Any]) -> str:
    """Describe how closely endonym's item results match lm-eval's answers."""
    if "reply" in rows[0]:
        same = sum(
            row["reply"] == theirs.strip() for row, theirs in zip(rows, answers, strict=True)
        )
        return f"{same} of {len(rows)} replies the same"
    logprobs = [
        v for r in rows for v in r.get("logprobs") or r.get("letter_logprobs") or [r["logprob"]]
    ]
    theirs = [answer[0] if isinstance(answer, tuple) else answer for answer in answers]
    gap = max(abs(a - b) for a, b in zip(logprobs, theirs, strict=True))
    return f"log-probabilities within {gap:.2g}"


def compare_speed(
    case: Case, model: str, peer: Any, options: argparse.Namespace, out: Path
) -> bool:
    """Time one case with both tools, and return whether endonym meets its target."""
    limit = options.limit or (case.settings.get("limit") if GPU else case.cpu_limit)
    step = endonym.Eval(model=model, dtype=DTYPE, format="base", **case.settings | {"limit": limit})
    time_endonym(step.model_copy(update={"limit": 2}), out)  # warm-up: imports and first kernels
    seconds, rows = time_endonym(step, out)
    method, requests = lm_eval_requests(step, rows)
    peer._max_length = step.context or 8192
    sizes = (1, 4, 16) if not GPU else (64, 256)
    if method == "generate_until":
        sizes = (16, 64) if not GPU else (1024,)
    elif method == "loglikelihood_rolling":
        sizes = (1, 4) if not GPU else (8,)
    times = {}
    for size in sizes:
        peer.batch_size_per_gpu = size
        try:
            times[size], answers = timed(lambda: getattr(peer, method)(requests, disable_tqdm=True))
        except torch.OutOfMemoryError:
            break
    best = min(times, key=times.__getitem__)
    tried = ", ".join(f"{size}: {spent:.2f} s" for size, spent in times.items())
    print(f"{case.name}, {len(rows):,} items: {seconds:.2f} s. lm-eval by batch size, {tried}")
    print(f"       {agreement(rows, answers)}")
    return target("times lm-eval's speed", times[best] / seconds, least=case.min_speedup)


def peak_memory(data: Path, tokenizer: str, folder: Path) -> bool:
    """Compare peak memory, on SmolLM2-135M's layers with Gemma's vocabulary size.

    Each measurement runs in its own process.
    """
    model, met = random_model("wide-vocabulary", tokenizer, folder), True
    for case in (cases(data)[0], cases(data)[4]):
        settings = {"model": str(model), "dtype": DTYPE, **case.settings, "limit": 8}
        peaks = []
        for size in (0, 1, 8 if GPU or "scoring" in settings else 2):
            cost(HERE / "eval_peer.py", json.dumps(settings), size, folder / "peak")
            peaks.append(float((folder / "peak/peak").read_text()))
            side = f"lm-eval at batch {size}" if size else "ours"
            print(f"{case.name}, {side}: {peaks[-1]:,.0f} MB")
        met &= target("peak memory against lm-eval's larger batch", peaks[0] / peaks[2], most=1)
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=SMOL, help="with --shape, only its tokenizer is used")
    parser.add_argument("--shape", choices=SHAPES, help="random weights of this shape")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--only", default="", help="the cases whose names have this; or memory")
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if GPU else f"{torch.get_num_threads()} cores", DTYPE)
    with tempfile.TemporaryDirectory() as name:
        folder, met = Path(name), []
        if chosen := [case for case in cases(options.data.resolve()) if options.only in case.name]:
            model = options.model
            model = str(random_model(options.shape, model, folder)) if options.shape else model
            peer = load_lm_eval(model, DTYPE)
            met += [compare_speed(case, model, peer, options, folder / "out") for case in chosen]
        if options.only in ("", "memory"):
            met.append(peak_memory(options.data.resolve(), options.model, folder))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
