"""Shared test utilities: synthetic text, readers of step outputs, and a command-line runner."""

import json
import random
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq
import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")
needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")

_SYLLABLES = [c + v for c in "bcdfglmnprst" for v in "aeiouâ"]


def prose(seed, count=60):
    """Return `count` invented words. Texts with different seeds share no n-grams."""
    rng = random.Random(seed)
    return " ".join("".join(rng.choices(_SYLLABLES, k=3)) for _ in range(count))


def sentences(seed, count=3):
    """Return sentences from a small grammar, which a tiny model can learn."""
    rng = random.Random(seed)
    slots = [prose(slot, 12).split() for slot in range(5)]
    return " ".join(" ".join(map(rng.choice, slots)) + "." for _ in range(count))


def write_jsonl(path, rows):
    """Write rows as JSONL. A string becomes a document whose id is its index."""
    rows = [{"id": str(n), "text": r} if isinstance(r, str) else r for n, r in enumerate(rows)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows), "utf-8")
    return path


def _read_parquet(folder):
    return [
        row for path in sorted(folder.glob("*.parquet")) for row in pq.read_table(path).to_pylist()
    ]


def kept(corpus):
    """Return the documents that a corpus step kept, as dicts."""
    return _read_parquet(Path(corpus) / "data")


def kept_ids(corpus):
    return [row["id"] for row in kept(corpus)]


def kept_texts(corpus):
    return [row["text"] for row in kept(corpus)]


def rejected(corpus):
    """Return the rejected documents by id, each as one dict of its reason and evidence."""
    rows = _read_parquet(Path(corpus) / "rejected")
    return {row["id"]: {"reason": row["reason"], **json.loads(row["evidence"])} for row in rows}


def items(evaluation):
    """Return the per-item results of an evaluation."""
    return [json.loads(line) for line in (evaluation / "items.jsonl").read_bytes().splitlines()]


def tasks(evaluation):
    """Return the scores of an evaluation, by task name."""
    return json.loads((evaluation / "scores.json").read_bytes())["tasks"]


def only_task(evaluation):
    """Return the scores of an evaluation that has exactly one task."""
    (task,) = tasks(evaluation).values()
    return task


def values(task):
    """Return the value of each metric of a task."""
    return {name: metric["value"] for name, metric in task["metrics"].items()}


@contextmanager
def interrupted_at(step):
    """Expect a training run that stops, as if by Ctrl-C, just before this optimiser step."""
    from endonym.train.engine.trainer import Trainer

    train_step = Trainer.train_step

    def interrupted(trainer, number, *others):
        if number == step:
            raise KeyboardInterrupt
        return train_step(trainer, number, *others)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_step", interrupted)
        yield


def command(*arguments, **options):
    """Run `endonym` with these arguments in a subprocess, and capture its output."""
    line = [sys.executable, "-m", "endonym", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)
