import shutil
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, kept_texts, needs_shared, prose, write_jsonl

from endonym import Rehearse, UserError, init, plan_recipe, run_recipe
from endonym.data.jsonl_io import read_lines
from endonym.plan.init.budget import balanced


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def steps_of(recipe):
    return tomllib.loads(recipe.read_text())["steps"]


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=6), st.floats(0.01, 3))
def test_small_languages_are_raised_but_never_read_too_often(sizes, epochs):
    unique = np.array(sizes, float)
    read = balanced(unique, epochs * unique.sum()) * epochs * unique.sum() / unique
    assert read @ unique == pytest.approx(epochs * unique.sum()) and read.max() < 4.001
    assert (np.diff(read[np.argsort(unique)]) < 1e-6).all()


@needs_shared
def test_several_languages_are_sorted_out_and_a_teacher_adds_its_steps(chatty, tmp_path):
    folders = [SHARED / "corpus" / code for code in ("gla", "cym")]
    teacher = {"endpoint": "http://127.0.0.1:9/v1", "model": 'a "b"'}
    recipe = init(
        ["cy", "gla"], folders, tmp_path, base=chatty, english=[SHARED / "corpus/eng"], **teacher
    )
    steps = steps_of(recipe)
    assert [steps[f"{code}_text"]["corpus"][-3:] for code in ("cym", "gla")] == ["cym", "gla"]
    assert (
        steps["gla_tools"]["model"] == 'a "b"' and "@cym_written" in steps["tuned"]["conversations"]
    )
    found = plan_recipe(recipe, tmp_path)
    (*_, welsh), (*_, gaelic), english = found.tables[1].rows[:3]
    assert welsh < gaelic <= 4.3 and english[4] == pytest.approx(0.15, abs=0.01)
    (fault,) = (fault for fault in found.results["missing"] if "llama.cpp" not in fault)
    assert "127.0.0.1:9" in fault  # the teacher does not answer
    with pytest.raises(UserError, match="your edits"):
        init("cym", folders, tmp_path, base=chatty)
    with pytest.raises(UserError, match="not seem to be in Armenian, but in Welsh"):
        init("hye", folders[1], tmp_path / "other", base=chatty)


def test_any_path_stays_a_path_and_text_without_prose_still_gets_a_recipe(
    model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = write_jsonl(tmp_path / 'a "b" [c]\\ 𐌰/text.jsonl', [prose(n, 3) for n in range(4000)])
    recipe = init("qaa", f"qaa={text.parent.name}", "out", base=model)
    assert not {"tuned", "suite"} & steps_of(recipe).keys()
    assert all("llama" in fault for fault in plan_recipe(recipe, "out").results["missing"])
    with pytest.raises(UserError, match="50,000 are the least"):
        init(
            "qaa", "qaa=" + str(write_jsonl(tmp_path / "few.jsonl", [prose(1)])), "few", base=model
        )


@needs_shared
def test_a_mixed_test_folder_is_parted_and_the_recipe_may_lie_in_the_text(chatty, tmp_path):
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


def test_a_rehearsal_keeps_only_whole_replies_as_conversations(do, chatty, roomy):
    made = do(Rehearse, chatty, count=12, conversations=5, max_tokens=24, workers=1)
    chats = [row["messages"] for row in read_lines(made / "data.jsonl")]
    assert len(chats) == 5 == len({asked["content"] for asked, _ in chats})
    assert {reply["content"] for _, reply in chats} <= set(kept_texts(made / "text"))
    for cut in (do(Rehearse, model, count=3, max_tokens=2, workers=1) for model in (chatty, roomy)):
        assert not (cut / "data.jsonl").read_bytes()
        assert len(kept_texts(cut / "text")) + len(list(read_lines(cut / "rejected.jsonl"))) == 3
