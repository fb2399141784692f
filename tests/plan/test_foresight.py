"""`init` and `plan` report what a run would meet."""

import tomllib

import pytest
from kit import prose, write_jsonl

from endonym import UserError, init, plan_recipe, run_recipe
from endonym.evaluate.task.registry import NotInBenchmark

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


def training(corpus, tokenizer):
    table = f'use = "train"\ncorpus = "{corpus}"\ntokenizer = "{tokenizer.path}"\n'
    return f'[steps.model]\n{table}size = "40k"\ntokens = 64\ncontext = 32\nworkers = 1\n'


@pytest.mark.parametrize("sample_bytes", [10**6, 100])
def test_unreadable_files_are_counted_with_their_cause(plan, tmp_path, monkeypatch, sample_bytes):
    monkeypatch.setattr("endonym.plan.text_stats._READ", sample_bytes)
    for n in range(20):
        write_jsonl(tmp_path / f"in/good{n}.jsonl", [prose(n)])
        (tmp_path / f"in/old{n}.txt").write_bytes("Tá an lá go breá".encode("cp1252"))
    (tmp_path / "in/song.mp3").write_bytes(b"\0\1")
    old, song = plan(INGEST).warnings
    assert "20 of 41 files" in old and "--encoding" in old
    assert "1 of 41 files" in song and "song.mp3" in song


def test_closed_and_unknown_licences_are_announced(plan, tmp_path, tokenizer):
    licenses = ["CC0-1.0"] * 6 + ["CC-BY-NC-4.0"] * 2 + [None] * 2
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": prose(0), "license": name} for name in licenses])
    dropped, unknown = plan(INGEST + GATE + training("@open", tokenizer)).warnings
    assert "20% of the text (CC-BY-NC-4.0) will be dropped" in dropped
    assert "25% of the text has no known licence" in unknown
    closed, _ = plan(INGEST + training("@text", tokenizer)).warnings
    assert "20% of the text (CC-BY-NC-4.0) has a closed licence and will be trained on" in closed

    write_jsonl(tmp_path / "in/a.jsonl", [{"text": prose(0), "license": "All rights reserved"}])
    assert not plan(INGEST + GATE).results["ready"]
    assert plan(INGEST + GATE + 'allow = "All rights reserved"').results["ready"]


@pytest.mark.parametrize(
    "change", ["text.max_chars=150", "model.seed=1", "text.columns=license=x", "text.unit=line"]
)
def test_the_plan_gives_the_refusal_that_the_run_gives(plan, tmp_path, tokenizer, change):
    write_jsonl(tmp_path / "in/a.jsonl", map(prose, range(5)))
    recipe = INGEST + training("@text", tokenizer)
    assert plan(recipe).results["ready"]
    if "=license" not in change and "unit" not in change:
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out")
    (foreseen,) = plan(recipe, overrides=[change]).results["missing"]
    with pytest.raises(UserError) as refused:
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out", overrides=[change])
    assert str(refused.value).endswith(foreseen.partition(": ")[2])


def test_a_teacher_that_does_not_answer_stops_the_run_before_its_first_step(plan, tmp_path, server):
    write_jsonl(tmp_path / "in/a.jsonl", map(prose, range(5)))
    server.script = lambda said: 401
    table = f'use = "write passages"\ncorpus = "@text"\nlanguage = "cym"\nendpoint = "{server.url}"'
    assert not plan(f"{INGEST}[steps.rows]\n{table}").results["ready"]
    with pytest.raises(UserError, match=r"127\.0\.0\.1"):
        run_recipe(tmp_path / "recipe.toml", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def words(tmp_path):
    return f"qaa={write_jsonl(tmp_path / 'words.jsonl', [prose(n, 9) for n in range(2000)])}"


def test_init_keeps_to_the_hours_or_says_why_not(words, model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("endonym.plan.throughput.to_train", lambda *_: 1e-3)
    monkeypatch.setattr("endonym.plan.throughput.to_read", lambda *_: 1.2e-3)
    recipe = init("qaa", words, out := tmp_path / "a", base=model, hours=0.1)
    assert 250 < plan_recipe(recipe, out).results["seconds"] <= 360
    assert "takes about" not in capsys.readouterr().err
    recipe = init("qaa", words, tmp_path / "b", base=model, hours=0.01)
    assert "not 36 s" in capsys.readouterr().err and "_scores (" in recipe.read_text()


@pytest.mark.parametrize("error", [UserError, NotInBenchmark])
def test_init_says_when_a_hub_error_costs_a_benchmark(words, model, tmp_path, monkeypatch, error):
    def items_of(name):
        raise error("It failed.")

    monkeypatch.setattr("endonym.plan.init.inventory.items_of", items_of)
    recipe = init("qaa", words, tmp_path / "out", base=model).read_text()
    assert ("does not score belebele:qaa" in recipe) == (error is UserError)


def test_a_replaced_recipe_keeps_its_test_fraction(words, model, tmp_path):
    recipe = init("qaa", words, tmp_path / "out", base=model)
    recipe.write_text(recipe.read_text().replace("test = 0.1 ", "test = 0.03 "))
    init("qaa", words, tmp_path / "out", base=model, overwrite=True)
    assert tomllib.loads(recipe.read_text())["steps"]["split"]["test"] == 0.03
