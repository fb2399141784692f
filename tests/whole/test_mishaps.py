"""A whole recipe that is killed, runs out of disk or is started twice loses nothing."""

import json
import random
import subprocess
import sys
import time

import pytest
from kit import command, sentences, write_jsonl

resource = pytest.importorskip("resource")

RECIPE = """
[steps]
unique = { use = "dedup", corpus = "text.jsonl" }
split = { use = "split", corpus = "@unique", latest = 0 }
tokenizer = { use = "tokenizer train", corpus = "@split/train", vocab_size = 400 }
model = { use = "train", corpus = "@split/train", tokenizer = "@tokenizer", size = "40k", tokens = "50k", context = 64, batch_tokens = 256, checkpoint_every = 20, workers = 1 }
tuned = { use = "sft", conversations = "chats.jsonl", base = "@model", epochs = 9, batch_tokens = 128, checkpoint_every = 20, rank = 4, workers = 1 }
merged = { use = "merge", models = "@tuned", workers = 1 }
scores = { use = "eval", model = "@merged", task = "@split/test", workers = 1 }
report = { use = "report", artifacts = ["@scores", "@study"] }

[steps.study]
use = "study arms"
test = "@split/test"
seeds = 1
at_once = 2
workers = 2
train = { corpus = "@split/train", base = "@model", tokens = "9k", rank = 4, checkpoint_every = 9 }
vary.learning_rate = [1e-4, 1e-3]
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    home = tmp_path_factory.mktemp("recipe")
    write_jsonl(home / "text.jsonl", map(sentences, range(3000)))
    write_jsonl(home / "chats.jsonl", [{"instruction": f"{n}", "output": "ba"} for n in range(60)])
    (home / "recipe.toml").write_text(RECIPE)
    return home / "recipe.toml"


def artifacts(out):
    """An adapter's settings name its base's folder, and the report says how long steps took."""
    found = {}
    for path in out.rglob("manifest.json"):
        for name in json.loads(path.read_bytes())["outputs"]:
            content = (path.parent / name).read_bytes().replace(bytes(out), b"")
            if name == "scores.json":
                content = json.loads(content)["tasks"]
            found[(path.parent / name).relative_to(out)] = name == "report.html" or content
    return found


def begun(recipe, out):
    line = [sys.executable, "-m", "endonym", "run", recipe, "--out", out]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="module")
def unbroken(recipe):
    done = command("run", recipe, "--out", out := recipe.with_name("unbroken"))
    assert done.returncode == 0, done.stderr
    return artifacts(out)


def test_killed_at_ten_random_moments(recipe, unbroken, tmp_path):
    """Each moment is a little after a step has made its working folder, or has a checkpoint."""
    chance, out, killed = random.Random(0), tmp_path / "out", 0
    steps = ["unique", "split", "tokenizer", "model", "model", "tuned", "tuned", "merged", "scores"]
    for number, step in enumerate([*steps, "study.runs/*.seed0"]):
        sign = f"{step}/.work" + "/checkpoint/step-*" * (step in steps[:number] or "*" in step)
        with begun(recipe, out) as process:
            while not any(out.glob(sign)) and not any(out.glob(f"{step}/manifest.json")):
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.15))
            killed += process.poll() is None
            process.kill()
    assert killed == 10
    assert command("run", recipe, "--out", out).returncode == 0
    assert artifacts(out) == unbroken


def test_files_that_cannot_grow_stop_it_plainly(recipe, unbroken, tmp_path):
    """Each step in turn meets a limit on the size of files, and then runs without it."""
    sizes = {"unique": 10, "split": 9000, "tokenizer": 3000, "model": 100_000, "tuned": 5000}
    for step, size in (sizes | {"merged": 90_000, "scores": 9000, "study": 9000}).items():

        def limit(size=size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        done = command("run", recipe, "--out", tmp_path, preexec_fn=limit)
        assert "Traceback" not in done.stderr and "it resumes" in done.stderr, step
        assert not (tmp_path / step / "manifest.json").exists()
        assert command("run", recipe, "--out", tmp_path, "--until", step).returncode == 0
    assert command("run", recipe, "--out", tmp_path).returncode == 0
    assert artifacts(tmp_path) == unbroken


def test_started_twice_at_once(recipe, unbroken, tmp_path):
    processes = [begun(recipe, tmp_path) for _ in range(2)]
    said = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], said
    assert said.count("unchanged, skipped") == len(list(tmp_path.rglob("manifest.json")))
    assert artifacts(tmp_path) == unbroken
