"""What many tests need: made-up text, files and the command."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="needs ../shared/data")
needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")

_SYLLABLES = [c + v for c in "bcdfglmnprst" for v in "aeiouâ"]


def prose(seed, count=60):
    """Made-up words. Two seeds share no run of them."""
    chance = random.Random(seed)
    return " ".join("".join(chance.choices(_SYLLABLES, k=3)) for _ in range(count))


def sentences(seed, count=3):
    """Text from a small grammar, which a tiny model can learn."""
    chance = random.Random(seed)
    slots = [prose(slot, 12).split() for slot in range(5)]
    return " ".join(" ".join(map(chance.choice, slots)) + "." for _ in range(count))


def write_jsonl(path, rows):
    """Strings become documents numbered from 0."""
    rows = [{"id": str(n), "text": r} if isinstance(r, str) else r for n, r in enumerate(rows)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in rows), "utf-8")
    return path


def _rows(folder):
    return [
        row for path in sorted(folder.glob("*.parquet")) for row in pq.read_table(path).to_pylist()
    ]


def kept(corpus):
    return _rows(Path(corpus) / "data")


def kept_ids(corpus):
    return [row["id"] for row in kept(corpus)]


def kept_texts(corpus):
    return [row["text"] for row in kept(corpus)]


def rejected(corpus):
    """By id, each with its reason and evidence in one dict."""
    rows = _rows(Path(corpus) / "rejected")
    return {row["id"]: {"reason": row["reason"], **json.loads(row["evidence"])} for row in rows}


def items(evaluation):
    return [json.loads(line) for line in (evaluation / "items.jsonl").read_bytes().splitlines()]


def tasks(evaluation):
    return json.loads((evaluation / "scores.json").read_bytes())["tasks"]


def only_task(evaluation):
    (task,) = tasks(evaluation).values()
    return task


def values(task):
    return {name: metric["value"] for name, metric in task["metrics"].items()}


def command(*arguments, **options):
    line = [sys.executable, "-m", "endonym", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)
