"""How much a 14M model gets from a small corpus: the defaults, against AdamW at its best.

    python benchmarks/scarce_speed.py DATA_FOLDER [--work FOLDER] [--jobs N]

It takes minutes on a GPU. Runs are searched side by side; the two that are timed then run alone.
"""

import argparse
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from measure import target

import endonym

CORPORA = {"hye": "hye/ilur-news.jsonl.gz", "gle": "gle/citizens-information.jsonl.gz"}
USUAL = {"optimizer": "adamw", "schedule": "cosine", "weight_decay": 0.1, "batch_tokens": 16_384}
LONG = 24  # epochs


class Result(NamedTuple):
    bits: float
    seconds: float
    settings: dict[str, Any]


def prepare(data: Path, language: str, work: Path) -> None:
    """The training set, parts of it, a tokenizer, and test passages that it does not overlap."""

    def made(step: Any, name: str) -> endonym.Artifact:
        return endonym.run(step, work / name)

    good = made(
        endonym.Filter(corpus=data / "corpus" / CORPORA[language], language=language), "good"
    )
    bare = made(endonym.Boilerplate(corpus=made(endonym.Dedup(corpus=good), "unique")), "bare")
    split = made(endonym.Split(corpus=bare, validation=0, test=0.04, latest=0), "split")
    train = made(endonym.Ingest(corpus=split / "train"), "train")
    passages = made(endonym.Ingest(corpus=split / "test", max_chars=1500), "passages")
    made(endonym.Decontaminate(corpus=passages, against=train), "test")
    table = pq.read_table(train / "data", columns=["text"])
    for tenths in (3, 5):
        part = table.take([n for n in range(len(table)) if n * 7 % 10 < tenths])
        pq.write_table(part, work / f"{tenths}0%.parquet", compression="zstd")
    made(endonym.TrainTokenizer(corpus=train, vocab_size=8192), "tokenizer")


def trial(work: Path, settings: dict[str, Any]) -> Result:
    """The seconds are those of the steps, at their speed once compiled."""
    named = {**settings, "corpus": work / settings.get("corpus", "train")}
    step = endonym.Train(
        **{"size": "14m", "compile": "always"} | named,
        tokenizer=work / "tokenizer",
        checkpoint_every=10**6,
        validation=work / "test",
    )
    with tempfile.TemporaryDirectory() as scratch:
        model = endonym.run(step, Path(scratch) / "model")
        scores = endonym.run(
            endonym.Eval(model=model, task=work / "test"), Path(scratch) / "scores"
        )
    (task,), results = scores.manifest.results["tasks"].values(), model.manifest.results
    found = Result(task["bits_per_byte"], results["tokens"] / results["tokens_a_second"], settings)
    own = {
        name: value
        for name, value in settings.items()
        if name not in USUAL or "optimizer" not in settings
    }
    name = "AdamW" if "optimizer" in settings else "defaults"
    print(f"{work.name} {name} {own}: {found.bits:.4f} in {found.seconds:.1f} s", flush=True)
    return found


def race(work: Path, pool: Executor) -> list[bool]:
    def start(*runs: dict[str, Any]) -> list[Any]:
        return [pool.submit(trial, work, settings) for settings in runs]

    def ended(runs: list[Any]) -> list[Result]:
        return [run.result() for run in runs]

    rates = start(*(USUAL | {"learning_rate": rate, "epochs": 8} for rate in (1e-3, 2e-3, 4e-3)))
    own = start(*({"epochs": epochs} for epochs in (LONG, 4, 3, 2)))
    best = min(ended(rates), key=lambda run: run.bits)
    lengths = start(*(best.settings | {"epochs": epochs} for epochs in (12, 6)))
    parts = start(*({"corpus": f"{tenths}0%.parquet", "epochs": LONG} for tenths in (5, 3)))
    best = min([best, *ended(lengths)], key=lambda run: run.bits)
    while (epochs := best.settings["epochs"]) >= 12:
        (longer,) = ended(start(best.settings | {"epochs": epochs + 4}))
        if longer.bits >= best.bits:
            break
        best = longer
    long, *short = ended(own)
    matching = [run.settings["corpus"] for run in ended(parts) if run.bits <= best.bits]
    print(f"{work.name}: AdamW's best is {best.bits:.4f}. Parts that match it: {matching}")
    enough = [long, *(run for run in short if run.bits <= best.bits)][-1]
    theirs, ours = (start(run.settings)[0].result().seconds for run in (best, enough))
    return [
        target("share of AdamW's time to reach its best", ours / theirs, most=0.5),
        target("share of its bits per byte in the end", long.bits / best.bits, most=0.88),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--work", type=Path, default=Path("work/benchmarks"), help="for the corpora"
    )
    parser.add_argument("--jobs", type=int, default=3, help="0 only prepares the corpora")
    options = parser.parse_args()
    for language in CORPORA:
        if not (options.work / language / "tokenizer").exists():
            prepare(options.data, language, options.work / language)
    if options.jobs:
        with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
            met = [one for code in CORPORA for one in race(options.work / code, pool)]
        sys.exit(not all(met))


if __name__ == "__main__":
    main()
