"""Data-constrained training of a 14M model: endonym's defaults against a tuned AdamW baseline.

    python benchmarks/scarce_speed.py DATA_FOLDER [--work FOLDER] [--jobs N]

It takes minutes on a GPU. The hyperparameter search runs in parallel, and then the two runs that
are timed each run alone.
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
ADAMW_BASELINE = {
    "optimizer": "adamw",
    "schedule": "cosine",
    "weight_decay": 0.1,
    "batch_tokens": 16_384,
}
LONG_RUN_EPOCHS = 24


class Result(NamedTuple):
    """The held-out bits per byte, training time and settings of one run."""

    bits: float
    seconds: float
    settings: dict[str, Any]


def prepare(data: Path, language: str, work: Path) -> None:
    """Make the training set, subsets of it, a tokenizer, and decontaminated test passages."""

    def run_step(step: Any, name: str) -> endonym.Artifact:
        return endonym.run(step, work / name)

    good = run_step(
        endonym.Filter(corpus=data / "corpus" / CORPORA[language], language=language), "good"
    )
    bare = run_step(
        endonym.Boilerplate(corpus=run_step(endonym.Dedup(corpus=good), "unique")), "bare"
    )
    split = run_step(endonym.Split(corpus=bare, validation=0, test=0.04, latest=0), "split")
    train = run_step(endonym.Ingest(corpus=split / "train"), "train")
    passages = run_step(endonym.Ingest(corpus=split / "test", max_chars=1500), "passages")
    run_step(endonym.Decontaminate(corpus=passages, against=train), "test")
    table = pq.read_table(train / "data", columns=["text"])
    for tenths in (3, 5):
        part = table.take([n for n in range(len(table)) if n * 7 % 10 < tenths])
        pq.write_table(part, work / f"{tenths}0%.parquet", compression="zstd")
    run_step(endonym.TrainTokenizer(corpus=train, vocab_size=8192), "tokenizer")


def trial(work: Path, settings: dict[str, Any]) -> Result:
    """Train and score one model. The time covers only the training steps, after compilation."""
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
    result = Result(task["bits_per_byte"], results["tokens"] / results["tokens_a_second"], settings)
    varied = {
        name: value
        for name, value in settings.items()
        if name not in ADAMW_BASELINE or "optimizer" not in settings
    }
    name = "AdamW" if "optimizer" in settings else "defaults"
    print(f"{work.name} {name} {varied}: {result.bits:.4f} in {result.seconds:.1f} s", flush=True)
    return result


def compare_with_adamw(work: Path, pool: Executor) -> list[bool]:
    """Tune AdamW's learning rate and epochs, then compare its best run with the defaults."""

    def start(*runs: dict[str, Any]) -> list[Any]:
        return [pool.submit(trial, work, settings) for settings in runs]

    def wait_for(runs: list[Any]) -> list[Result]:
        return [run.result() for run in runs]

    lr_runs = start(
        *(ADAMW_BASELINE | {"learning_rate": lr, "epochs": 8} for lr in (1e-3, 2e-3, 4e-3))
    )
    default_runs = start(*({"epochs": epochs} for epochs in (LONG_RUN_EPOCHS, 4, 3, 2)))
    best = min(wait_for(lr_runs), key=lambda run: run.bits)
    epoch_runs = start(*(best.settings | {"epochs": epochs} for epochs in (12, 6)))
    subset_runs = start(
        *({"corpus": f"{tenths}0%.parquet", "epochs": LONG_RUN_EPOCHS} for tenths in (5, 3))
    )
    best = min([best, *wait_for(epoch_runs)], key=lambda run: run.bits)
    while (epochs := best.settings["epochs"]) >= 12:
        (longer,) = wait_for(start(best.settings | {"epochs": epochs + 4}))
        if longer.bits >= best.bits:
            break
        best = longer
    long, *short = wait_for(default_runs)
    matching = [run.settings["corpus"] for run in wait_for(subset_runs) if run.bits <= best.bits]
    print(f"{work.name}: AdamW's best is {best.bits:.4f}. Subsets that match it: {matching}")
    shortest_match = [long, *(run for run in short if run.bits <= best.bits)][-1]
    theirs, ours = (start(run.settings)[0].result().seconds for run in (best, shortest_match))
    return [
        target("fraction of AdamW's time to reach its best", ours / theirs, most=0.5),
        target("final bits per byte, as a fraction of AdamW's", long.bits / best.bits, most=0.88),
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
            met = [ok for code in CORPORA for ok in compare_with_adamw(options.work / code, pool)]
        sys.exit(not all(met))


if __name__ == "__main__":
    main()
