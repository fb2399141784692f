"""Benchmark the `train` step at published model shapes, against transformers and peft.

    python benchmarks/train_speed.py DATA_FOLDER [--only packing|arkios|gemma] [--work FOLDER]

The text is real and the weights are random. `arkios` and `gemma` need a GPU with 80 GB, because the
baselines use that much.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import train_peer
from measure import target
from shapes import random_model

import endonym
from endonym.data.benchmark_items import read_rows
from endonym.pipeline.sources import find_source

NEWS = "corpus/hye/ilur-news.jsonl.gz"
GIB = 2**30
BATCH_TOKENS = 65_536


def train_and_report(name: str, out: Path, **settings: Any) -> dict[str, Any]:
    """Train, and return the results with `speed`: the median tokens per second after step one."""
    step = endonym.Train(checkpoint_every=10**6, **settings)
    results = dict(endonym.run(step, out).manifest.results)
    steps = [json.loads(line) for line in (out / "logs/metrics.jsonl").read_text().splitlines()]
    results["speed"] = statistics.median([s["tokens_a_second"] for s in steps if "loss" in s][1:])
    shutil.rmtree(out)
    train_peer.free_gpu_memory()
    print(
        f"{name}: {results['speed']:,.0f} tokens/s in {results['dtype']}, "
        f"{results['peak_gib']:.1f} GiB, {results['micro_batch']} sequences per micro-batch, "
        f"{results['recomputed_layers']} layers checkpointed, "
        f"first step after {results['seconds_to_first_step']:.0f} s"
    )
    return results


def report_baseline(name: str, measured: tuple[float, float]) -> float:
    """Print a baseline's speed and memory, and return its speed."""
    train_peer.free_gpu_memory()
    print(f"{name}: {measured[0]:,.0f} tokens/s, {measured[1]:.1f} GiB")
    return measured[0]


def arkios(data: Path, tokenizer: Path, scratch: Path) -> list[bool]:
    """Benchmark pretraining a 1B model, in float8 and in bfloat16."""
    shape = {"size": 1_040_000_000, "tokenizer": tokenizer, "context": 4096, "optimizer": "adamw"}
    run = {"batch_tokens": BATCH_TOKENS, "learning_rate": 4e-4, "warmup": 15, **shape}
    real = {"corpus": data / NEWS, "tokens": 50 * BATCH_TOKENS, **run}
    float8 = train_and_report("Arkios, news articles", scratch / "out", **real)
    texts = [row.fields.get("text", "") for row in read_rows(find_source(str(data / NEWS)))]
    (scratch / "long.txt").write_text("\n".join(texts[:3000]), "utf-8")
    long = train_and_report(
        "Arkios, one document",
        scratch / "out",
        corpus=scratch / "long.txt",
        tokens=8 * BATCH_TOKENS,
        **run,
    )
    bfloat16 = train_and_report("Arkios, news articles", scratch / "out", dtype="bfloat16", **real)
    theirs = report_baseline("transformers", train_peer.with_transformers(4, 4, 4096))
    losses = [
        statistics.fmean(loss for _, loss in results["loss"][-20:])
        for results in (float8, bfloat16)
    ]
    print(f"Mean loss of the last 20 steps: {losses[0]:.4f} in float8, {losses[1]:.4f} in bfloat16")
    return [
        target("tokens/s on news articles", float8["speed"], least=90_000),
        target("tokens/s on one document", long["speed"], least=90_000),
        target("times transformers' speed", float8["speed"] / theirs, least=2),
        target("float8's loss against bfloat16's", losses[0] / losses[1], most=1.01),
    ]


def gemma(data: Path, tokenizer: Path, scratch: Path) -> list[bool]:
    """Benchmark LoRA at Gemma-4-E4B's shape, within 22 GiB of GPU memory."""
    base = random_model("gemma-4-e4b", str(tokenizer), scratch)
    train_peer.free_gpu_memory()
    run = {
        "corpus": data / NEWS,
        "base": base,
        "rank": 128,
        "embedding_rate": 1e-5,
        "context": 2048,
    }
    run |= {"batch_tokens": BATCH_TOKENS, "tokens": 4 * BATCH_TOKENS, "compile": "always"}
    ours = train_and_report("Gemma-4-E4B", scratch / "out", gpu_memory=22 * GIB, **run)
    theirs = report_baseline("peft", train_peer.with_peft(2, 4, 2048))
    return [
        target("tokens/s", ours["speed"], least=16_000),
        target("times peft's speed", ours["speed"] / theirs, least=2),
        target("GiB", ours["peak_gib"], most=22),
        target("seconds to the end of the first step", ours["seconds_to_first_step"], most=90),
    ]


def packing(data: Path, tokenizer: Path, scratch: Path) -> list[bool]:
    """Time tokenizing a corpus from shards to a packed file, against `tokenizers` in memory."""
    from endonym.data.corpus import open_corpus
    from endonym.pipeline.job import Job
    from endonym.text.fast_tokenize import BulkEncoder
    from endonym.text.tokens import plain_text_tokenizer
    from endonym.train.data.tokenized_corpus import tokenize_corpus

    stored = endonym.run(endonym.Ingest(corpus=data / "corpus"), scratch / "corpus")
    job = Job({}, *[scratch] * 5, workers=2, memory=2**28, cluster=None)
    corpus = open_corpus(job, [find_source(str(stored.path))])
    texts = [text for shard in corpus.shards for text in shard.read(["text"])["text"].to_pylist()]
    plain, size = (
        plain_text_tokenizer((tokenizer / "tokenizer.json").read_text("utf-8")),
        sum(len(t.encode()) for t in texts),
    )
    started = time.process_time()
    packed = tokenize_corpus(job, corpus, BulkEncoder(plain), 0)
    ours, started = time.process_time() - started, time.process_time()
    encoded = [
        encoding
        for start in range(0, len(texts), 1000)
        for encoding in plain.encode_batch_fast(
            texts[start : start + 1000], add_special_tokens=False
        )
    ]
    theirs = time.process_time() - started
    print(f"Packing {size / 1e6:.0f} MB: {size / 1e6 / ours:.1f} MB/CPU-s")
    print(f"tokenizers: {size / 1e6 / theirs:.1f} MB/CPU-s")
    same = np.array_equal(
        packed.documents().values, [n for encoding in encoded for n in (*encoding.ids, 0)]
    )
    return [
        target("times tokenizers' speed", theirs / ours, least=5),
        target("equal ids", same, least=1),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=["packing", "arkios", "gemma"])
    parser.add_argument(
        "--work", type=Path, default=Path("work/benchmarks"), help="for the tokenizer"
    )
    options = parser.parse_args()
    step = endonym.TrainTokenizer(corpus=options.data / NEWS, vocab_size=65_536)
    tokenizer = endonym.run(step, options.work / "tokenizer-65536").path
    parts = [packing, arkios, gemma] if torch.cuda.is_available() else [packing]
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU")
    met = []
    for part in (part for part in parts if options.only in (None, part.__name__)):
        with tempfile.TemporaryDirectory() as scratch:
            met += part(options.data, tokenizer, Path(scratch))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
