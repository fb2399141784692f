"""`update` goes on from a run of the first release, learns from feedback, and honours removals."""

import json
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pyarrow as pa
import pytest
from kit import kept, kept_texts, needs_llama, prose, write_jsonl

from endonym import UserError, trace, update
from endonym.checks.removal.request import Request
from endonym.data.feedback_store import FeedbackStore
from endonym.data.jsonl_io import read_json_lines
from endonym.pipeline.sources import find_source
from endonym.plan.init.budget import choose_base
from endonym.plan.update.learning_rate import update_learning_rate
from endonym.plan.update.removals import resolve_removals
from endonym.plan.update.version import FinishedRun

pytestmark = needs_llama
ROOT = Path(__file__).parents[2]
QUICK = {"hours": 0.003, "workers": 1}


@pytest.fixture
def first(tmp_path):
    with tarfile.open(ROOT / "tests/released/init-recipe-a104ffe.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "out"


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def base_of(artifact):
    (record,) = (record for record in artifact.manifest.inputs if record.field == "base")
    return (artifact.path / record.path).resolve()


def cast(folder, rater, count):
    """Vote and correct on some new prompts, and return the ids of the comparisons."""
    with FeedbackStore(folder) as store, store.transaction():
        rater, ids = store.add_rater(rater).id, set()
        for number in range(count):
            prompt, *replies, correction = (prose(f"{rater} {number} {n}", 6) for n in range(4))
            shown = store.add_comparison(rater, prompt, ("a", "b"), replies)
            ids.add(store.add_vote(shown.id, "first", correction).comparison.id)
        return ids


def votes_in(*folders):
    return {row["comparison"] for f in folders for row in read_json_lines(f / "data.jsonl")}


def test_each_vote_is_new_once_and_an_erased_rater_leaves_the_next_version(first, tmp_path, capfd):
    settings = {"feedback": (votes := tmp_path / "votes"), "until": "merged", **QUICK}
    erased = cast(votes, "Siân Rhys", 10)
    second = update(first, tmp_path / "second", **settings)
    with pytest.raises(UserError, match="Nothing new"):
        update(tmp_path / "second", tmp_path / "third", **settings)

    later = cast(votes, "Huw Puw", 10)
    assert all(made.skipped for made in update(first, tmp_path / "second", **settings).values())
    assert "10 votes came after this update began" in capfd.readouterr().err
    third = update(tmp_path / "second", tmp_path / "third", **settings | {"until": "preferences"})
    assert votes_in(third["preferences"]) == later - votes_in(third["feedback"] / "test")
    assert second["preferred"].manifest.results["pairs"] == 3 * len(votes_in(second["preferences"]))
    recipe = tomllib.loads((tmp_path / "third/recipe.toml").read_text())["steps"]
    assert recipe["preferred"]["preferences"] == "@preferences"
    assert recipe["adapted"]["conversations"].count("@old_corrections") == 1
    assert recipe["adapted"]["learning_rate"] <= 1e-3

    with FeedbackStore(votes) as store:
        store.erase_rater(store.add_rater("Siân Rhys").id)
    fourth = update(tmp_path / "second", tmp_path / "fourth", **settings)
    assert base_of(fourth["adapted"]) == tmp_path / "base"
    assert votes_in(second["preferences"], second["feedback"] / "test") == erased
    written = b"".join(path.read_bytes() for path in (tmp_path / "fourth").rglob("data.jsonl"))
    assert not [vote for vote in erased if vote.encode() in written]
    assert all(vote.encode() in written for vote in later)


def test_a_small_update_lowers_the_learning_rate_with_the_batch_size(first, tmp_path):
    last = FinishedRun(first).model
    base = choose_base(str(last))._replace(trains_all_weights=False)
    trained = find_source(str(first / "adapted")).manifest
    batch_tokens = trained.results["rows_a_step"] * trained.settings["context"]
    assert update_learning_rate(base, batch_tokens, batch_tokens) == 1e-3
    assert update_learning_rate(base, batch_tokens // 4, batch_tokens // 4) == 5e-4
    assert update_learning_rate(base, 10**8, 1024) is None
    unknown = base._replace(name=str(tmp_path / "base"), trains_all_weights=True)
    assert update_learning_rate(unknown, 28_000, 1024) == pytest.approx(7e-4 / 4, rel=0.03)


def test_removed_text_that_a_rater_pasted_is_not_in_the_next_version(first, tmp_path):
    withdrawn, others = kept(first / "clean")[0], cast(votes := tmp_path / "votes", "Huw Puw", 10)
    with FeedbackStore(votes) as store:
        shown = store.add_comparison(1, withdrawn["text"], ("a", "b"), ("Da.", "Gwael."))
        store.add_vote(shown.id, "first")
    request = {"id": withdrawn["id"]}
    second = update(
        first, tmp_path / "second", feedback=votes, until="feedback", **request, **QUICK
    )
    assert votes_in(second["feedback"] / "preferences", second["feedback"] / "test") == others
    found = trace(tmp_path / "second", **request).results["contains"]
    assert [name for name in found if not name.startswith("../out/")] == ["../votes"]


def test_a_removed_author_s_new_work_is_known_later_under_another_name(first, tmp_path):
    old, withdrawn, fresh = kept(first / "split/test")[0], prose("hers"), prose("another's")
    rows = [{"text": withdrawn, "source": old["source"]}, {"text": fresh, "source": "press"}]
    new = write_jsonl(tmp_path / "new.jsonl", rows)
    previous, request = FinishedRun(first), Request(source=(old["source"],))
    removal, _ = resolve_removals(previous, request, [str(new)], tmp_path / "next", 1)
    renamed = [{"text": text, "metadata": "{}"} for text in (withdrawn, fresh)]
    assert removal.copies(pa.Table.from_pylist(renamed)).tolist() == [True, False]


def test_the_loop_with_scripted_raters(first, tmp_path):
    before, out = snapshot(first), tmp_path / "loop"
    sizes = ["--votes=60", "--held-out=30", "--max-tokens=48", "--hours=0.003", "--workers=1"]
    script = [sys.executable, ROOT / "benchmarks/feedback_loop.py", first, "--out", out, *sizes]
    done = subprocess.run(script, capture_output=True, text=True)
    assert "scripted, not people" in done.stdout, done.stderr

    results = json.loads((out / "results.json").read_text())
    assert results["stage_kl"].keys() == {"adapted", "preferred"}
    assert all(kl <= most for kl, most in results["stage_kl"].values())
    assert 0 < results["english_kl"] <= results["max_kl"]
    assert results["wins"] + results["losses"] + results["ties"] == 30
    assert snapshot(first) == before
    held_back = [row["prompt"] for row in read_json_lines(out / "next/feedback/test/data.jsonl")]
    trained = [row["prompt"] for row in read_json_lines(out / "next/preferences/data.jsonl")]
    trained += [row["messages"][:1] for row in read_json_lines(out / "next/corrections/data.jsonl")]
    assert held_back and not [prompt for prompt in held_back if prompt in trained]


def test_a_removal_starts_again_from_the_base_and_holds_in_the_next_version(first, tmp_path):
    withdrawn, tested = kept(first / "clean")[0], kept(first / "split/test")
    request = {"id": [withdrawn["id"], tested[0]["id"]]}
    assert set(trace(first, **request).results["retrain"]) == {"adapted", "tuned", "merged", "gguf"}
    assert trace(first, id=tested[0]["id"]).results["retrain"] == []

    with (first / "recipe.toml").open("a") as recipe:
        recipe.write('[steps.more]\nuse = "eval"\nmodel = "@tuned"\ntask = "@split/test"\n')
    shown = []
    second = update(first, tmp_path / "second", **request, **QUICK, show=shown.append)
    assert base_of(second["adapted"]) == tmp_path / "base"
    assert "starts again from the base" in shown[-1].warnings[0]
    assert kept(second["kept_split_test"]) == tested[1:]
    compared = {
        row["task"]: len(row["changes"]) for row in second["change"].manifest.results["contrasts"]
    }
    assert compared["kept_split_test"] == compared["english-prose"] == 2
    assert withdrawn["id"] not in (second["report"] / "report.html").read_text("utf-8")

    fresh = " ".join(reversed(withdrawn["text"].split()))
    again = write_jsonl(tmp_path / "renamed.jsonl", [withdrawn["text"], tested[1]["text"], fresh])
    third = update(tmp_path / "second", tmp_path / "third", text=f"qaa={again}", **QUICK)
    assert base_of(third["adapted"]) == tmp_path / "second/merged"
    assert kept_texts(third["clean"]) == [fresh]
    found = trace(tmp_path / "third", **request).results
    assert not found["unknown"] and {"adapted", "gguf", "../second/merged"} <= set(found["clean"])
    assert all(
        name.startswith("../out/") or name.startswith("old_scores") for name in found["contains"]
    )


def test_mistakes_are_refused_before_anything_is_written(first, tmp_path):
    before, out = snapshot(tmp_path), tmp_path / "next"
    (tmp_path / "link").symlink_to(first)
    trained = kept(first / "clean")[0]["id"]
    for folder, settings, message in [
        (first / "next", {"id": "page1"}, "not inside"),
        (tmp_path / "link/next", {"id": "page1"}, "not inside"),
        (tmp_path / "base", {"id": "page1"}, "already holds"),
        (out, {}, "nothing to update"),
        (out, {"source": "nobody"}, "No document matches"),
        (out, {"id": trained, "base": first / "merged"}, "was trained on removed text"),
        (out, {"feedback": tmp_path / "base"}, "endonym serve"),
    ]:
        with pytest.raises(UserError, match=message):
            update(first, folder, **settings)
    with pytest.raises(UserError, match="no trained model"):
        update(tmp_path / "base", out, id="page1")
    assert snapshot(tmp_path) == before and not out.exists()
