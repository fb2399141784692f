"""A run that the first release finished still opens, and its models are not trained again.

The archive holds synthetic text, a tiny base model, the recipe that `init` wrote at commit a104ffe,
and everything that `run` then wrote.
"""

import shutil
import tarfile
from pathlib import Path

import pytest
from kit import needs_llama, tasks, values

from endonym import Compare, Eval, Report, UserError, plan_recipe, run, run_recipe

ARCHIVE = Path(__file__).parents[1] / "released" / "init-recipe-a104ffe.tar.xz"
PROTECTED = [
    *("text", "good", "bare", "masked", "unique", "split", "clean"),
    *("rehearsed", "adapted", "precise", "tuned"),
]


@pytest.fixture
def out(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "out"


def files_of(out, names):
    paths = (path for name in names for path in (out / name).rglob("[!.]*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@needs_llama
def test_models_and_their_data_are_kept_and_the_rest_is_brought_up_to_date(out):
    before, old_scores = files_of(out, PROTECTED), tasks(out / "tuned_scores")
    plan = plan_recipe(out / "recipe.toml", out)
    assert plan.results["ready"] and not plan.results["steps"].keys() & set(PROTECTED)

    artifacts = run_recipe(out / "recipe.toml", out)
    assert all(artifacts[name].skipped for name in PROTECTED)
    assert files_of(out, PROTECTED) == before
    new_scores = tasks(out / "tuned_scores")
    assert values(new_scores["text"]) == pytest.approx(values(old_scores["text"]), rel=1e-3)
    assert not artifacts["report"].skipped and not list(out.glob("*/edited"))
    assert all(artifact.skipped for artifact in run_recipe(out / "recipe.toml", out).values())


def test_stored_results_open_without_running_the_recipe_again(out, tmp_path):
    change = run(Compare(evaluations=[out / "base_scores", out / "tuned_scores"]), tmp_path / "c")
    report = run(Report(artifacts=[out, change]), tmp_path / "report")
    assert "tuned" in (report / "report.html").read_text()
    scored = run(Eval(model=out / "tuned", task=out / "clean", workers=1), tmp_path / "scores")
    assert "trained on" in " ".join(scored.manifest.warnings)


def test_a_new_split_never_replaces_the_one_that_a_model_was_trained_on(out):
    before = files_of(out, ["adapted", "tuned"])
    shutil.rmtree(out / "split")
    with pytest.raises(UserError, match="'adapted'"):
        run_recipe(out / "recipe.toml", out)
    assert files_of(out, ["adapted", "tuned"]) == before
