"""`plan` and its trial, on whole recipes."""

import json
from pathlib import Path

import pytest
from cipher import CipherTeacher
from kit import prose, sentences, write_jsonl

import endonym
from endonym import Dedup, Translate, estimate, plan_recipe, run_recipe, try_recipe
from endonym.cli import main
from endonym.forecast.result import Forecast
from endonym.pipeline.step import OutputType, step_class
from endonym.steps import STEPS, STUDIES

RECIPE = """[steps.unique]
use = "dedup"
corpus = "text.jsonl"

[steps.split]
use = "split"
corpus = "@unique"
latest = 0

[steps.model]
use = "train"
corpus = ["@split/train", "other.jsonl"]
weights = [0.9, 0.1]
size = "40k"
tokenizer = "TOKENIZER"
epochs = 0.5
context = 32
workers = 1

[steps.score]
use = "eval"
model = "@model"
task = "@split/test"
workers = 1
"""


@pytest.fixture
def recipe(tmp_path, tokenizer):
    write_jsonl(tmp_path / "text.jsonl", [sentences(n % 150) for n in range(300)])
    write_jsonl(tmp_path / "other.jsonl", map(prose, range(10)))
    (path := tmp_path / "recipe.toml").write_text(RECIPE.replace("TOKENIZER", str(tokenizer.path)))
    return path


def states(plan):
    return [row[2] for row in plan.tables[0].rows]


def test_a_plan_writes_nothing_knows_what_is_finished_and_predicts_the_mix(recipe, tmp_path):
    first = plan_recipe(recipe, out := tmp_path / "out")
    assert first.results["ready"] and states(first) == ["to do"] * 4 and not out.exists()
    run_recipe(recipe, out, until="split")
    second = plan_recipe(recipe, out)
    assert states(second) == ["finished"] * 2 + ["to do"] * 2
    real = run_recipe(recipe, out)["model"].manifest.tables[0].rows
    assert first.tables[1].rows[0][2] == pytest.approx(2 * real[0][1], rel=0.05)  # before dedup
    for predicted, row in zip(second.tables[1].rows, real, strict=True):
        assert predicted[2:] == pytest.approx(row[1:], rel=0.05)
    assert plan_recipe(recipe, out).results["seconds"] == 0
    changed = plan_recipe(recipe, out, overrides=["split.seed=1"])
    assert states(changed) == ["finished"] + ["to do"] * 3


def test_everything_that_is_missing_is_reported_at_once(recipe, tmp_path, monkeypatch, capsys):
    extra_steps = """
        [steps.maths]
        use = "translate"
        items = "sums.jsonl"
        language = "cym"
        endpoint = "http://127.0.0.1:9/v1"
        key_variable = "NO_SUCH_KEY"
        [steps.gguf]
        use = "export"
        model = "@model"
    """
    recipe.write_text(recipe.read_text() + extra_steps)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Disk", (), {"free": 10}))
    no_file = ["model.tokenizer=" + str(tmp_path / "none")]
    missing = "\n".join(plan_recipe(recipe, tmp_path / "out").results["missing"])
    assert all(
        words in missing for words in ("sums.jsonl", "key is empty", "llama-server", "of disk")
    )
    assert "none does not" in str(plan_recipe(recipe, tmp_path / "out", overrides=no_file).results)
    assert "GiB" in str(plan_recipe(recipe, tmp_path / "out", overrides=["model.size=20b"]).results)
    with pytest.raises(SystemExit, match=r"(?s)sums\.jsonl.*key is empty.*llama-server"):
        main(["run", str(recipe), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


def test_the_teachers_cost_matches_a_full_dry_run_and_it_gets_one_request(tmp_path, server):
    CipherTeacher(server)
    rows = [
        {"question": f"{prose(n, 20)} {n}?", "answer": f"{prose(-n, 9)}\n#### 1"}
        for n in range(200)
    ]
    items = write_jsonl(tmp_path / "sums.jsonl", rows)
    table = f'use = "translate"\nitems = "sums.jsonl"\nlanguage = "hye"\nendpoint = "{server.url}"'
    (path := tmp_path / "recipe.toml").write_text(f"[steps.maths]\n{table}\nprice = [1, 4]")
    dry_run = estimate(Translate(items=items, language="hye", endpoint=server.url, price=(1, 4)))
    cost = plan_recipe(path, tmp_path / "out").results["cost"]
    assert cost == pytest.approx(dry_run.results["cost"], rel=0.05) and len(server.requests) == 1


def test_a_trial_runs_every_step_in_its_own_folder_and_finds_runtime_errors(recipe, tmp_path):
    out = tmp_path / "out"
    assert not try_recipe(recipe, out, overrides=["model.epochs=1000"]).results["failed"]
    assert [path.name for path in out.iterdir()] == ["trial.work"]
    assert (out / "trial.work/score/scores.json").exists()
    trial = try_recipe(recipe, out, overrides=["model.learning_rate=1e30"])
    assert list(trial.results["failed"]) == ["model"] and trial.tables[0].rows[-1][2] == "not tried"


@pytest.mark.parametrize(
    ("name", "tokens"), [("armenian", 10e9), ("nepali", 150e9), ("celtic", 39.3e6)]
)
def test_the_published_recipes_are_planned_with_no_hub(name, tokens, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    plan = plan_recipe(Path(__file__).parents[2] / f"recipes/{name}.toml", tmp_path / "out")
    _, mix, downloads = plan.tables
    assert sum(row[3] for row in mix.rows) == pytest.approx(tokens, rel=1e-3)
    assert sum(row[0].startswith("hf://") for row in downloads.rows) >= 5
    assert not plan.results["ready"] and not (tmp_path / "out").exists()


def test_the_plan_and_the_trial_ask_the_step_itself(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(Dedup, "forecast", lambda *_: Forecast(seconds=123))
    monkeypatch.setattr(Dedup, "downloads", lambda _: {"a word list": 5_000_000})
    monkeypatch.setattr(Dedup, "trial_limits", {"threshold": 0.5})
    plan = plan_recipe(recipe, out := tmp_path / "out", until="unique")
    assert plan.results["seconds"] == 123
    assert plan.tables[-1].rows == [["a word list", "unique", "5 MB"]]
    try_recipe(recipe, out, until="unique")
    manifest = json.loads((out / "trial.work/unique/manifest.json").read_bytes())
    assert manifest["settings"]["threshold"] == 0.5


def test_every_listed_step_is_exported_and_found_by_its_kind():
    assert all(step_class(step.kind) is step for step in (*STEPS, *STUDIES))
    assert all(getattr(endonym, step.__name__) is step for step in STEPS)
    assert {step.__name__ for step in STEPS} < set(endonym.__all__)
    assert step_class("from a later release").output_type is OutputType.OTHER
