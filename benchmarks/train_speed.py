"""Training at published shapes, through the `train` step on real text, beside the usual loops.

    python benchmarks/train_speed.py DATA_FOLDER [--only packing|arkios|gemma] [--work FOLDER]

Weights are random. All but packing need a GPU with 80 GB, for the peers' sake.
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
STEP = 65_536  # tokens


def trained(name: str, out: Path, **settings: Any) -> dict[str, Any]:
    """The step's results, with the median speed of its steps after the first."""
    step = endonym.Train(checkpoint_every=10**6, **settings)
    results = dict(endonym.run(step, out).manifest.results)
    steps = [json.loads(line) for line in (out / "logs/metrics.jsonl").read_text().splitlines()]
    results["speed"] = statistics.median([s["tokens_a_second"] for s in steps if "loss" in s][1:])
    shutil.rmtree(out)
    train_peer.free()
    print(
        f"{name}: {results['speed']:,.0f} tokens/s in {results['dtype']}, "
        f"{results['peak_gib']:.1f} GiB, {results['micro_batch']} rows at once, "
        f"{results['recomputed_layers']} layers recomputed, "
        f"first step after {results['seconds_to_first_step']:.0f} s"
    )
    return results


def peer(name: str, found: tuple[float, float]) -> float:
    train_peer.free()
    print(f"{name}: {found[0]:,.0f} tokens/s, {found[1]:.1f} GiB")
    return found[0]


def arkios(data: Path, tokenizer: Path, scratch: Path) -> list[bool]:
    shape = {"size": 1_040_000_000, "tokenizer": tokenizer, "context": 4096, "optimizer": "adamw"}
    run = {"batch_tokens": STEP, "learning_rate": 4e-4, "warmup": 15, **shape}
    real = {"corpus": data / NEWS, "tokens": 50 * STEP, **run}
    quick = trained("Arkios, news articles", scratch / "out", **real)
    texts = [row.fields.get("text", "") for row in read_rows(find_source(str(data / NEWS)))]
    (scratch / "long.txt").write_text("\n".join(texts[:3000]), "utf-8")
    long = trained(
        "Arkios, one document",
        scratch / "out",
        corpus=scratch / "long.txt",
        tokens=8 * STEP,
        **run,
    )
    exact = trained("Arkios, news articles", scratch / "out", dtype="bfloat16", **real)
    theirs = peer("transformers", train_peer.plain(4, 4, 4096))
    losses = [statistics.fmean(loss for _, loss in one["loss"][-20:]) for one in (quick, exact)]
    print(f"Mean loss of the last 20 steps: {losses[0]:.4f} in float8, {losses[1]:.4f} in bfloat16")
    return [
        target("tokens/s on news articles", quick["speed"], least=90_000),
        target("tokens/s on one document", long["speed"], least=90_000),
        target("times transformers' speed", quick["speed"] / theirs, least=2),
        target("float8's loss against bfloat16's", losses[0] / losses[1], most=1.01),
    ]


def gemma(data: Path, tokenizer: Path, scratch: Path) -> list[bool]:
    base = random_model("gemma-4-e4b", str(tokenizer), scratch)
    train_peer.free()
    run = {
        "corpus": data / NEWS,
        "base": base,
        "rank": 128,
        "embedding_rate": 1e-5,
        "context": 2048,
    }
    run |= {"batch_tokens": STEP, "tokens": 4 * STEP, "compile": "always"}
    ours = trained("Gemma-4-E4B", scratch / "out", gpu_memory=22 * GIB, **run)
    theirs = peer("peft", train_peer.with_peft(2, 4, 2048))
    return [
        target("tokens/s", ours["speed"], least=16_000),
        target("times peft's speed", ours["speed"] / theirs, least=2),
        target("GiB", ours["peak_gib"], most=22),
        target("seconds to the end of the first step", ours["seconds_to_first_step"], most=90),
    ]


def packing(data: Path, tokenizer: Path, scratch: Path) -> list[bool]:
    """From a corpus's shards to the packed file, against encoding alone on texts in memory."""
    from endonym.data.corpus import open_corpus
    from endonym.pipeline.job import Job
    from endonym.text.fast_tokenize import BulkEncoder
    from endonym.text.tokens import for_plain_text
    from endonym.train.data.tokenized_corpus import pack

    stored = endonym.run(endonym.Ingest(corpus=data / "corpus"), scratch / "corpus")
    job = Job({}, *[scratch] * 5, workers=2, memory=2**28, cluster=None)
    corpus = open_corpus(job, [find_source(str(stored.path))])
    texts = [text for shard in corpus.shards for text in shard.read(["text"])["text"].to_pylist()]
    plain, size = (
        for_plain_text((tokenizer / "tokenizer.json").read_text("utf-8")),
        sum(len(t.encode()) for t in texts),
    )
    started = time.process_time()
    packed = pack(job, corpus, BulkEncoder(plain), 0)
    ours, started = time.process_time() - started, time.process_time()
    encoded = [
        one
        for at in range(0, len(texts), 1000)
        for one in plain.encode_batch_fast(texts[at : at + 1000], add_special_tokens=False)
    ]
    theirs = time.process_time() - started
    print(f"Packing {size / 1e6:.0f} MB: {size / 1e6 / ours:.1f} MB/CPU-s")
    print(f"tokenizers: {size / 1e6 / theirs:.1f} MB/CPU-s")
    same = np.array_equal(packed.documents().values, [n for one in encoded for n in (*one.ids, 0)])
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
