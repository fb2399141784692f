import gzip
from pathlib import Path

import pytest
from cipher import Cipher
from kit import kept_texts, prose, sentences, write_jsonl

from endonym import Ingest, Translate, estimate, plan_recipe, run_recipe, try_recipe
from endonym.cli import main
from endonym.pipeline.sources import find_source
from endonym.plan.text_stats import survey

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


def test_it_writes_nothing_knows_what_is_finished_and_foresees_the_mix(recipe, tmp_path):
    first = plan_recipe(recipe, out := tmp_path / "out")
    assert first.results["ready"] and states(first) == ["to do"] * 4 and not out.exists()
    run_recipe(recipe, out, until="split")
    second = plan_recipe(recipe, out)
    assert states(second) == ["finished"] * 2 + ["to do"] * 2
    real = run_recipe(recipe, out)["model"].manifest.tables[0].rows
    assert first.tables[1].rows[0][2] == pytest.approx(2 * real[0][1], rel=0.05)  # with the copies
    for foreseen, row in zip(second.tables[1].rows, real, strict=True):
        assert foreseen[2:] == pytest.approx(row[1:], rel=0.05)
    assert plan_recipe(recipe, out).results["seconds"] == 0
    changed = plan_recipe(recipe, out, overrides=["split.seed=1"])
    assert states(changed) == ["finished"] + ["to do"] * 3


def test_all_that_is_missing_is_named_at_once(recipe, tmp_path, monkeypatch, capsys):
    more = """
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
    recipe.write_text(recipe.read_text() + more)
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


def test_a_teachers_cost_is_that_of_the_whole_dry_run_and_it_is_asked_once(tmp_path, server):
    Cipher(server)
    rows = [
        {"question": f"{prose(n, 20)} {n}?", "answer": f"{prose(-n, 9)}\n#### 1"}
        for n in range(200)
    ]
    items = write_jsonl(tmp_path / "sums.jsonl", rows)
    table = f'use = "translate"\nitems = "sums.jsonl"\nlanguage = "hye"\nendpoint = "{server.url}"'
    (path := tmp_path / "recipe.toml").write_text(f"[steps.maths]\n{table}\nprice = [1, 4]")
    whole = estimate(Translate(items=items, language="hye", endpoint=server.url, price=(1, 4)))
    cost = plan_recipe(path, tmp_path / "out").results["cost"]
    assert cost == pytest.approx(whole.results["cost"], rel=0.05) and len(server.requests) == 1


def test_a_trial_runs_every_step_apart_and_finds_what_only_running_shows(recipe, tmp_path):
    out = tmp_path / "out"
    assert not try_recipe(recipe, out, overrides=["model.epochs=1000"]).results["failed"]
    assert [path.name for path in out.iterdir()] == ["trial.work"]
    assert (out / "trial.work/score/scores.json").exists()
    tried = try_recipe(recipe, out, overrides=["model.learning_rate=1e30"])
    assert list(tried.results["failed"]) == ["model"] and tried.tables[0].rows[-1][2] == "not tried"


def test_a_little_is_read_from_each_file(do, tmp_path):
    for name, count in (("a", 2), ("b", 400), ("c", 400)):
        write_jsonl(tmp_path / f"in/{name}.jsonl", [f"{name} {prose(n)}" for n in range(count)])
    texts = kept_texts(do(Ingest, tmp_path / "in", max_bytes="20k"))
    assert 20_000 <= len("".join(texts).encode()) < 21_000
    assert [sum(text[0] == name for text in texts) for name in "abc"] == pytest.approx(
        [2, 21, 21], abs=1
    )


@pytest.mark.parametrize("files", [1, 60])
def test_a_survey_of_a_part_comes_near_the_whole(files, tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.plan.text_stats._READ", 100_000)
    texts = list(map(prose, range(1200)))
    for n in range(files):
        plain = write_jsonl(tmp_path / "plain.jsonl", texts[n::files])
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / f"in/{n}.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    found = survey(find_source(str(tmp_path / "in")))
    assert (found.bytes, found.rows) == pytest.approx((len("".join(texts).encode()), 1200), rel=0.2)


@pytest.mark.parametrize(
    ("name", "tokens"), [("armenian", 10e9), ("nepali", 150e9), ("celtic", 39.3e6)]
)
def test_the_published_recipes_are_planned_with_no_hub(name, tokens, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    found = plan_recipe(Path(__file__).parents[2] / f"recipes/{name}.toml", tmp_path / "out")
    _, mix, fetches = found.tables
    assert sum(row[3] for row in mix.rows) == pytest.approx(tokens, rel=1e-3)
    assert sum(row[0].startswith("hf://") for row in fetches.rows) >= 5
    assert not found.results["ready"] and not (tmp_path / "out").exists()
