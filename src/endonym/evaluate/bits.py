"""`eval`: bits per byte, which compares models whatever their tokenizers."""

import json
import math
from collections import Counter
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import torch

from endonym.data.corpus import open_corpus
from endonym.data.sampling import sample
from endonym.evaluate.steps import Eval
from endonym.model.device import has_fast_bfloat16, pick_device
from endonym.model.load import context_of, load_model, load_vocabulary
from endonym.model.score import Scores, score_texts
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import distinct_names
from endonym.text.languages import language_name

MAX_CONTEXT = 8192


def evaluate(step: Eval, job: Job) -> Outcome:
    """Read every task before the model loads, then score each."""
    (source,), tasks = job.sources["model"], job.sources["task"]
    corpora = [open_corpus(job, [task], whole=True) for task in tasks]
    device = pick_device(job.workers)
    half = device.type == "cuda" and has_fast_bfloat16(device)
    dtype = step.dtype if step.dtype != "auto" else "bfloat16" if half else "float32"
    vocabulary = load_vocabulary(source)
    model = load_model(source, getattr(torch, dtype)).to(device).eval()
    limit = context_of(model) or MAX_CONTEXT
    if (context := step.context or min(limit, MAX_CONTEXT)) > limit:
        raise UserError(f"{source.name} reads {limit:,} tokens at most. Lower --context.")

    scores, warnings = {}, []
    with (job.out / "items.jsonl").open("wb") as items:
        for name, corpus in zip(distinct_names(tasks), corpora, strict=True):
            table = pa.concat_tables(sample(corpus, step.max_bytes))
            found = score_texts(model, vocabulary, table["text"].to_pylist(), context)
            scores[name] = _summary(found, table)
            if not math.isfinite(scores[name]["bits_per_byte"]):
                raise UserError(f"{source.name} gives no finite score on {name} in {dtype}.")
            if found.lost_bytes:
                warnings.append(
                    f"The tokenizer cannot spell {found.lost_bytes:,} bytes of {name}. "
                    "They are neither scored nor counted."
                )
            columns = (table["id"].combine_chunks(), found.logprobs, found.tokens, found.bytes)
            for id_, logprob, tokens, size in zip(*(c.tolist() for c in columns), strict=True):
                item = {
                    "task": name,
                    "id": id_,
                    "logprob": logprob,
                    "tokens": tokens,
                    "bytes": size,
                }
                items.write(orjson.dumps(item) + b"\n")

    results = {"model": source.name, "dtype": dtype, "context": context, "tasks": scores}
    (job.out / "scores.json").write_text(json.dumps(results, indent=1))
    summary = f"{source.name} in {dtype}, with a context of {context:,}"
    return Outcome(summary=summary, warnings=warnings, tables=[_table(scores)], results=results)


def _summary(scores: Scores, documents: pa.Table) -> dict[str, Any]:
    languages = Counter(documents["language"].to_pylist())
    return {
        "bits_per_byte": scores.bits_per_byte(),
        "margin": _margin(scores),
        "language": next(iter(languages)) if len(languages) == 1 else None,
        "documents": len(documents),
        "bytes": int(scores.bytes.sum()),
        "tokens": int(scores.tokens.sum()),
        "text_digest": digest(documents["text"].to_pylist()),
    }


def _margin(scores: Scores) -> float | None:
    """Half the 95% interval of a ratio of sums, with documents as the sample (delta method)."""
    if (count := len(scores.bytes)) < 2:
        return None
    residuals = -scores.logprobs / math.log(2) - scores.bits_per_byte() * scores.bytes
    return float(1.96 * np.std(residuals, ddof=1) / (math.sqrt(count) * scores.bytes.mean()))


def _table(scores: dict[str, dict[str, Any]]) -> Table:
    rows = [
        [
            name,
            score["language"] and language_name(score["language"]),
            *(score[key] for key in ("documents", "bytes", "bits_per_byte", "margin")),
        ]
        for name, score in scores.items()
    ]
    columns = ["text", "language", "documents", "bytes", "bits per byte", "± 95%"]
    return Table(title="Bits per byte (lower is better)", columns=columns, rows=rows)
