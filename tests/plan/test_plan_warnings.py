"""`plan` reports the warnings and errors that a run would meet."""

import pytest
from kit import prose, write_jsonl

from endonym import UserError, plan_recipe, run_recipe

INGEST = '[steps.text]\nuse = "ingest"\ncorpus = "in"\n'
GATE = '[steps.open]\nuse = "gate"\ncorpus = "@text"\n'


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def plan(tmp_path):
    def plan_of(text, **options):
        (tmp_path / "recipe.toml").write_text(text)
        return plan_recipe(tmp_path / "recipe.toml", tmp_path / "out", **options)

    return plan_of


def train_table(corpus, tokenizer):
    table = f'use = "train"\ncorpus = "{corpus}"\ntokenizer = "{tokenizer.path}"\n'
    return f'[steps.model]\n{table}size = "40k"\ntokens = 64\ncontext = 32\nworkers = 1\n'


@pytest.mark.parametrize("sample_bytes", [10**6, 100])
def test_unreadable_files_are_counted_with_their_cause(plan, tmp_path, monkeypatch, sample_bytes):
    monkeypatch.setattr("endonym.forecast.measure._MAX_READ_BYTES", sample_bytes)
    for n in range(20):
        write_jsonl(tmp_path / f"in/good{n}.jsonl", [prose(n)])
        (tmp_path / f"in/old{n}.txt").write_bytes("Tá an lá go breá".encode("cp1252"))
    (tmp_path / "in/song.mp3").write_bytes(b"\0\1")
    old, song = plan(INGEST).warnings
    assert "20 of 41 files" in old and "--encoding" in old
    assert "1 of 41 files" in song and "song.mp3" in song


def test_closed_and_unknown_licences_get_warnings(plan, tmp_path, tokenizer):
    licenses = ["CC0-1.0"] * 6 + ["CC-BY-NC-4.0"] * 2 + [None] * 2
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": prose(0), "license": name} for name in licenses])
    dropped, unknown = plan(INGEST + GATE + train_table("@open", tokenizer)).warnings
    assert "20% of the text (CC-BY-NC-4.0) will be dropped" in dropped
    assert "25% of the text has no known licence" in unknown
    closed, _ = plan(INGEST + train_table("@text", tokenizer)).warnings
    assert "20% of the text (CC-BY-NC-4.0) has a closed licence and will be trained on" in closed

    write_jsonl(tmp_path / "in/a.jsonl", [{"text": prose(0), "license": "All rights reserved"}])
    assert not plan(INGEST + GATE).results["ready"]
    assert plan(INGEST + GATE + 'allow = "All rights reserved"').results["ready"]


@pytest.mark.parametrize(
    "change", ["text.max_chars=150", "model.seed=1", "text.columns=license=x", "text.unit=line"]
)
def test_the_plan_predicts_the_error_that_the_run_gives(plan, tmp_path, tokenizer, change):
    write_jsonl(tmp_path / "in/a.jsonl", map(prose, range(5)))
    recipe = INGEST + train_table("@text", tokenizer)
    assert plan(recipe).results["ready"]
    if "=license" not in change and "unit" not in change:
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out")
    (predicted,) = plan(recipe, overrides=[change]).results["missing"]
    with pytest.raises(UserError) as raised:
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out", overrides=[change])
    assert str(raised.value).endswith(predicted.partition(": ")[2])


def test_a_teacher_that_does_not_answer_stops_the_run_before_its_first_step(plan, tmp_path, server):
    write_jsonl(tmp_path / "in/a.jsonl", map(prose, range(5)))
    server.script = lambda request: 401
    table = f'use = "write passages"\ncorpus = "@text"\nlanguage = "cym"\nendpoint = "{server.url}"'
    assert not plan(f"{INGEST}[steps.rows]\n{table}").results["ready"]
    with pytest.raises(UserError, match=r"127\.0\.0\.1"):
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()
