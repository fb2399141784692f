"""The recipe that `init` writes for a teacher: real replies, labelled requests and no leak."""

import json
import re
import tomllib
from contextlib import nullcontext

import pytest
from cipher import (
    CipherTeacher,
    decipher,
    encipher,
    output_rows,
    translate_as_requested,
    turn_texts,
)
from kit import SHARED, kept, kept_texts, needs_shared, write_jsonl

from endonym import Backtranslate, Ingest, Train, UserError, init, plan_recipe, run_recipe
from endonym.client.batching import BatchingClient
from endonym.data.conversations import Reply

pytestmark = needs_shared
NO_SERVER = "http://127.0.0.1:9/v1"


@pytest.fixture(autouse=True)
def no_benchmarks(monkeypatch):
    monkeypatch.setattr("endonym.plan.init.inventory._BENCHMARKS", ())
    monkeypatch.setattr("endonym.plan.init.inventory._TRANSLATION_BENCHMARKS", ())


@pytest.fixture(autouse=True)
def fast_machine(monkeypatch):
    """Fix the speeds, so that a busy machine does not make `init` shrink the recipe."""
    monkeypatch.setattr("endonym.train.throughput.train_seconds_per_token", lambda *_: 1e-5)
    monkeypatch.setattr("endonym.forecast.throughput.prefill_seconds_per_token", lambda *_: 1e-6)


def news(code):
    return next((SHARED / "parallel/ntrex").glob(f"*.{code}.txt")).read_text("utf-8").splitlines()


def as_pairs(lines):
    return [{"text": encipher(line), "english": line} for line in lines]


@pytest.fixture
def data(tmp_path):
    """Write enciphered news, and pairs for a third of its sentences."""
    lines = news("eng")[:900]
    articles = [encipher("\n\n".join(lines[n : n + 6])) for n in range(0, len(lines), 6)]
    return [
        write_jsonl(tmp_path / "text.jsonl", articles),
        write_jsonl(tmp_path / "pairs.jsonl", as_pairs(lines[::3])),
    ]


def steps_of(recipe):
    return tomllib.loads(recipe.read_text("utf-8"))["steps"]


def test_replies_are_real_text_and_nothing_held_out_is_used(data, roomy, server, tmp_path):
    teacher = CipherTeacher(server)
    teacher.roles["The user gives a text. Write one"] = lambda text, _: (
        f"What is there to know of {' and '.join(re.findall('[A-Za-z]{5,}', text)[:2])}?"
    )
    recipe = init("hye", data, out := tmp_path / "out", base=roomy, endpoint=server.url, hours=2)
    adapted = steps_of(recipe)["adapted"]
    assert "@backtranslated" in adapted["pairs"] and "@reversed" in adapted["conversations"]
    made = {}
    for name in ("backtranslated", "reversed"):
        made |= run_recipe(recipe, out, until=name, overrides=["reversed.count=30"])
        assert made[name].manifest.results["teacher_chrf"]["into_other"] > 90

    pairs, chats = kept(made["backtranslated"]), output_rows(made["reversed"])
    assert len(pairs) > 200 and len(chats) > 15
    for pair in pairs:
        labels = json.loads(pair["metadata"])
        assert labels["machine_translated"] == "other" and labels["teacher"]
        assert labels["english"] == decipher(pair["text"])
    assert all(chat["teacher"] for chat in chats)
    replies = [pair["text"] for pair in pairs] + [turn_texts(chat)[1] for chat in chats]
    trained = "\n".join(kept_texts(made["clean"]))
    assert all(reply in trained for reply in replies)
    held_out = [
        text for name in ("split", "split_pairs") for text in kept_texts(out / name / "test")
    ]
    assert not [reply for reply in replies if reply in "\n".join(held_out)]
    assert not {pair["text"] for pair in pairs} & set(kept_texts(made["clean_pairs"]))

    teacher.roles["You check"] = lambda *_: "Verdict: PASS"  # A bad judge does not stop the run.
    written = run_recipe(recipe, out, until="written")["written"]
    assert (written / "EMPTY").exists() and "passes nonsense" in written.manifest.summary


def test_the_teacher_gets_a_fifth_of_the_hours(data, roomy, server, tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.forecast.teacher._TOKENS_PER_SECOND", 4)
    CipherTeacher(server)
    for hours, has_time_to_write in ((0.5, False), (5, True)):
        out = tmp_path / str(hours)
        recipe = init("hye", data, out, base=roomy, endpoint=server.url, hours=hours)
        names = [name for name, table in steps_of(recipe).items() if "endpoint" in table]
        assert ("tools" in names) == has_time_to_write
        forecasts = plan_recipe(recipe, out).results["steps"]
        assert 0.15 < sum(forecasts[name]["seconds"] for name in names) / 3600 / hours < 0.25


def test_pairs_with_another_language_measure_only_the_back_translation(roomy, tmp_path):
    rows = [
        {"gle": irish, "cym": welsh} for irish, welsh in zip(news("gle"), news("cym"), strict=True)
    ]
    table = write_jsonl(tmp_path / "memory.jsonl", rows[:900])
    steps = steps_of(init("gle", table, tmp_path / "out", base=roomy, endpoint=NO_SERVER))
    back = steps["backtranslated"]
    assert (back["other_language"], back["pairs"]) == ("cym", "@split_pairs/test")
    assert "pairs" not in steps["reversed"]  # Its questions are written in English.


def test_a_second_round_asks_the_first_model_only_what_it_was_taught(
    do, data, roomy, chatty, text, tmp_path, monkeypatch
):
    lines = [line for line in news("eng")[1000:1200] if 50 < len(line) < 80][:12]
    taught = do(Ingest, as_pairs(lines[:4]), language="hye")
    first = do(Train, text, base=chatty, pairs=taught, tokens=512, context=256, dtype="float32")

    steps = steps_of(init("hye", data, tmp_path / "second" / "out", base=roomy, teacher=first))
    assert [name for name in steps if "teacher" in steps[name]] == ["backtranslated", "reversed"]
    assert steps["continued"]["kinds"] == ["continue"]  # as without a teacher, in case it is weak
    for teacher, settings, message in (
        (first, {"out": tmp_path}, "replace its own teacher"),
        (tmp_path / "second/out", {"out": tmp_path / "a"}, "out.adapted"),
        (roomy, {"out": tmp_path / "a"}, "not a chat model"),
        (first, {"out": tmp_path / "b", "endpoint": NO_SERVER}, "one teacher"),
    ):
        with pytest.raises(UserError, match=message):
            init("hye", data, base=roomy, teacher=teacher, **settings)

    requests = []

    def generate(prompts, _):
        requests.extend(prompt.messages for prompt in prompts)
        # So many failures would make any other teacher get a system prompt.
        texts = [translate_as_requested(prompt.messages[-1]["content"]) for prompt in prompts]
        return [Reply(text * (index % 2)) for index, text in enumerate(texts)]

    client = BatchingClient("first", "first", generate, 128)
    monkeypatch.setattr("endonym.client.local._load", lambda *_: nullcontext(client))
    settings = {"language": "hye", "language_name": "Eastern Armenian", "count": 4}
    back = do(Backtranslate, data[0], teacher=first, pairs=as_pairs(lines), **settings)
    assert back.manifest.results["teacher_chrf"]["count"] == 8  # It was trained on the others.
    assert {(turn["role"], turn["content"].partition(":")[0]) for r in requests for turn in r} == {
        ("user", "Translate into English"),
        ("user", "Translate into Armenian"),
    }
