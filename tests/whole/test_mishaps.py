"""Fault tolerance: a recipe that is killed, runs out of disk or is started twice loses nothing."""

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
    folder = tmp_path_factory.mktemp("recipe")
    write_jsonl(folder / "text.jsonl", map(sentences, range(3000)))
    write_jsonl(
        folder / "chats.jsonl", [{"instruction": f"{n}", "output": "ba"} for n in range(60)]
    )
    (folder / "recipe.toml").write_text(RECIPE)
    return folder / "recipe.toml"


def artifacts(out):
    """Return the content of every output file, without the parts that differ between runs.

    An adapter's config names its base model's folder, and the report shows how long steps took.
    """
    contents = {}
    for path in out.rglob("manifest.json"):
        for name in json.loads(path.read_bytes())["outputs"]:
            content = (path.parent / name).read_bytes().replace(bytes(out), b"")
            if name == "scores.json":
                content = json.loads(content)["tasks"]
            contents[(path.parent / name).relative_to(out)] = name == "report.html" or content
    return contents


def start_run(recipe, out):
    argv = [sys.executable, "-m", "endonym", "run", recipe, "--out", out]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="module")
def uninterrupted(recipe):
    finished = command("run", recipe, "--out", out := recipe.with_name("unbroken"))
    assert finished.returncode == 0, finished.stderr
    return artifacts(out)


def test_a_run_killed_ten_times_resumes_to_the_same_outputs(recipe, uninterrupted, tmp_path):
    """Each kill comes shortly after a step has made its working folder, or saved a checkpoint."""
    rng, out, killed = random.Random(0), tmp_path / "out", 0
    steps = ["unique", "split", "tokenizer", "model", "model", "tuned", "tuned", "merged", "scores"]
    for number, step in enumerate([*steps, "study.runs/*.seed0"]):
        waits_for_checkpoint = step in steps[:number] or "*" in step
        pattern = f"{step}/.work/checkpoint/step-*" if waits_for_checkpoint else f"{step}/.work"
        with start_run(recipe, out) as process:
            while not any(out.glob(pattern)) and not any(out.glob(f"{step}/manifest.json")):
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.15))
            killed += process.poll() is None
            process.kill()
    assert killed == 10
    assert command("run", recipe, "--out", out).returncode == 0
    assert artifacts(out) == uninterrupted


def test_a_full_disk_gives_a_clear_error_and_the_run_resumes(recipe, uninterrupted, tmp_path):
    """Each step in turn hits a file size limit, and is then run again without it."""
    sizes = {"unique": 10, "split": 9000, "tokenizer": 3000, "model": 100_000, "tuned": 5000}
    for step, size in (sizes | {"merged": 90_000, "scores": 9000, "study": 9000}).items():

        def limit(size=size):
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        finished = command("run", recipe, "--out", tmp_path, preexec_fn=limit)
        assert "Traceback" not in finished.stderr and "again to resume" in finished.stderr, step
        assert not (tmp_path / step / "manifest.json").exists()
        assert command("run", recipe, "--out", tmp_path, "--until", step).returncode == 0
    assert command("run", recipe, "--out", tmp_path).returncode == 0
    assert artifacts(tmp_path) == uninterrupted


def test_a_recipe_started_twice_at_once_runs_each_step_once(recipe, uninterrupted, tmp_path):
    processes = [start_run(recipe, tmp_path) for _ in range(2)]
    output = "".join(process.communicate()[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], output
    assert output.count("unchanged, skipped") == len(list(tmp_path.rglob("manifest.json")))
    assert artifacts(tmp_path) == uninterrupted
