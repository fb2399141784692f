"""`init` writes a recipe that suits the text, the machine and the time."""

import re
import shutil
import tomllib

import numpy as np
import pytest
from hub_collections import CollectionsHub
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, kept_texts, needs_shared, prose, write_jsonl

from endonym import Rehearse, UserError, init, plan_recipe, run_recipe
from endonym.data.jsonl_io import read_json_lines
from endonym.evaluate.task.registry import LanguageNotInBenchmark
from endonym.plan.init.inventory import LanguageInventory
from endonym.plan.init.teacher import TeacherPlan
from endonym.train.data.mix import capped_fractions


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def steps_of(recipe):
    return tomllib.loads(recipe.read_text())["steps"]


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=6), st.floats(0.01, 3))
def test_small_languages_are_upsampled_but_never_past_four_epochs(sizes, epochs):
    unique = np.array(sizes, float)
    total = epochs * unique.sum()
    actual_epochs = capped_fractions(np.sqrt(unique), 4 * unique / total) * total / unique
    assert actual_epochs @ unique == pytest.approx(epochs * unique.sum())
    assert actual_epochs.max() < 4.001
    assert (np.diff(actual_epochs[np.argsort(unique)]) < 1e-6).all()


@pytest.mark.parametrize(
    ("recipe_seconds", "writes_replies", "size"),
    [(100_000, True, 1), (5_000, True, 0.1), (1_100, True, 0.022), (900, False, 0.045)],
)
def test_a_teacher_with_too_little_time_writes_only_requests(recipe_seconds, writes_replies, size):
    plan = TeacherPlan({}, request_seconds=4000, reply_seconds=6000).within(recipe_seconds)
    assert (plan.writes_replies, plan.size) == (writes_replies, pytest.approx(size))


@needs_shared
@pytest.mark.slow
def test_inputs_are_assigned_to_their_languages_and_a_teacher_adds_its_steps(chatty, tmp_path):
    folders = [SHARED / "corpus" / code for code in ("gla", "cym")]
    teacher = {"endpoint": "http://127.0.0.1:9/v1", "model": 'a "b"'}
    # With the default hours, this machine's speed would decide whether the teacher writes replies.
    settings = {"base": chatty, "english": [SHARED / "corpus/eng"], "hours": 10}
    recipe = init(["cy", "gla"], folders, tmp_path, **settings, **teacher)
    steps = steps_of(recipe)
    assert [steps[f"{code}_text"]["corpus"][-3:] for code in ("cym", "gla")] == ["cym", "gla"]
    assert (
        steps["gla_tools"]["model"] == 'a "b"'
        and "@cym_written" in steps["adapted"]["conversations"]
    )
    plan = plan_recipe(recipe, tmp_path)
    (*_, welsh), (*_, gaelic) = plan.tables[1].rows[:2]
    assert welsh < gaelic <= 4.3 and "@english" in steps["adapted"]["replay"]
    (message,) = (message for message in plan.results["missing"] if "llama.cpp" not in message)
    assert "127.0.0.1:9" in message  # the teacher does not answer
    with pytest.raises(UserError, match="your edits"):
        init("cym", folders, tmp_path, base=chatty)
    with pytest.raises(UserError, match="not seem to be in Armenian, but in Welsh"):
        init("hye", folders[1], tmp_path / "other", base=chatty)


def test_unusual_paths_are_quoted_and_text_without_prose_still_gets_a_recipe(
    model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = write_jsonl(tmp_path / 'a "b" [c]\\ 𐌰/text.jsonl', [prose(n, 3) for n in range(4000)])
    recipe = init("qaa", f"qaa={text.parent.name}", "out", base=model)
    assert not {"precise", "suite"} & steps_of(recipe).keys()
    assert all("llama" in message for message in plan_recipe(recipe, "out").results["missing"])
    with pytest.raises(UserError, match="At least 50,000 are needed"):
        init(
            "qaa", "qaa=" + str(write_jsonl(tmp_path / "few.jsonl", [prose(1)])), "few", base=model
        )


@needs_shared
def test_mixed_test_text_is_filtered_and_the_recipe_may_be_inside_the_text_folder(chatty, tmp_path):
    shutil.copytree(SHARED / "corpus/gla", text := tmp_path / "text", copy_function=shutil.copyfile)
    text.chmod(0o755)
    (test := tmp_path / "test").mkdir()
    for code in ("gla", "cym"):
        shutil.copy(SHARED / f"raw/html/udhr/{code}.html", test)
    recipe = init("gla", text, text / "out", test=[test], base=chatty)
    scored = " ".join(kept_texts(run_recipe(recipe, text / "out", until="test")["test"]))
    assert " agus " in scored and " hawl " not in scored
    run_recipe(recipe, text / "out", until="text")
    recipe.write_text(recipe.read_text() + "# an edit")
    assert run_recipe(recipe, text / "out", until="text")["text"].skipped


@pytest.fixture
def qaa_text(tmp_path):
    return f"qaa={write_jsonl(tmp_path / 'qaa_text.jsonl', [prose(n, 9) for n in range(2000)])}"


def test_init_fits_the_hours_or_warns_that_it_cannot(
    qaa_text, model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("endonym.train.throughput.train_seconds_per_token", lambda *_: 1e-3)
    monkeypatch.setattr("endonym.forecast.throughput.prefill_seconds_per_token", lambda *_: 1.2e-3)
    recipe = init("qaa", qaa_text, out := tmp_path / "a", base=model, hours=0.1)
    assert 250 < plan_recipe(recipe, out).results["seconds"] <= 360
    assert "takes about" not in capsys.readouterr().err
    recipe = init("qaa", qaa_text, tmp_path / "b", base=model, hours=0.01)
    assert "not 36 s" in capsys.readouterr().err and "_scores (" in recipe.read_text()


def test_a_short_run_on_a_cpu_goes_to_replies_and_skips_slow_benchmarks(
    chatty, tmp_path, monkeypatch
):
    monkeypatch.setattr("endonym.train.throughput.train_seconds_per_token", lambda *_: 3e-3)
    benchmark = str(write_jsonl(tmp_path / "items.jsonl", [prose(-1, 30)]))
    monkeypatch.setattr("endonym.plan.init.inventory.benchmark_files", lambda _: (benchmark,))
    documents = [
        " ".join(f"{prose(20 * document + n, 9).capitalize()}." for n in range(20))
        for document in range(600)
    ]
    text = write_jsonl(tmp_path / "text.jsonl", documents)
    short, long = (
        init("cym", f"cym={text}", tmp_path / name, base=chatty, hours=hours)
        for name, hours in (("short", None), ("long", 50))
    )
    (*_, text_part, _), (*_, reply_part, _) = plan_recipe(short, short.parent).tables[1].rows
    assert reply_part / text_part == pytest.approx(0.17 / 0.78, rel=0.05)
    short, long = steps_of(short), steps_of(long)
    assert short["base_scores"]["task"] == ["@suite", "multiblimp:cym", "english-prose"]
    assert benchmark in short["clean"]["against"] and "base_translation" not in short
    assert "belebele:cym" in long["base_scores"]["task"] and "base_translation" in long
    short_run_settings = {"kind_weights", "learning_rate", "rank", "unlikelihood"}
    assert short_run_settings <= short["adapted"].keys()
    assert not short_run_settings & long["adapted"].keys()


@pytest.mark.parametrize("error", [UserError, LanguageNotInBenchmark])
def test_init_warns_when_a_hub_error_leaves_out_a_benchmark(
    qaa_text, model, tmp_path, monkeypatch, error
):
    def items_of(name):
        raise error("It failed.")

    monkeypatch.setattr("endonym.plan.init.inventory.benchmark_files", items_of)
    recipe = init("qaa", qaa_text, tmp_path / "out", base=model).read_text()
    assert ("does not score belebele:qaa" in recipe) == (error is UserError)


def test_a_refusal_by_the_hub_is_explained_in_plain_words():
    with CollectionsHub() as hub:
        hub.errors[""] = 403
        (warning,) = LanguageInventory("glv").find_benchmarks()
    assert "Access was refused" in warning and "It can still run" in warning
    assert not re.search("403|http|Task ", warning)


def test_a_replaced_recipe_keeps_its_test_fraction(qaa_text, model, tmp_path):
    recipe = init("qaa", qaa_text, tmp_path / "out", base=model)
    recipe.write_text(recipe.read_text().replace("test = 0.1 ", "test = 0.03 "))
    init("qaa", qaa_text, tmp_path / "out", base=model, overwrite=True)
    assert tomllib.loads(recipe.read_text())["steps"]["split"]["test"] == 0.03


def test_rehearse_keeps_only_complete_replies_as_conversations(do, chatty, roomy):
    output = do(Rehearse, chatty, count=12, conversations=5, max_tokens=24, workers=1)
    chats = [row["messages"] for row in read_json_lines(output / "data.jsonl")]
    assert len(chats) == 5
    assert {reply["content"] for _, reply in chats} <= set(kept_texts(output / "text"))
    for truncated in (
        do(Rehearse, model, count=3, max_tokens=2, workers=1) for model in (chatty, roomy)
    ):
        assert not (truncated / "data.jsonl").read_bytes()
        assert (
            len(kept_texts(truncated / "text"))
            + len(list(read_json_lines(truncated / "rejected.jsonl")))
            == 3
        )
