"""Paired comparison of evaluations, and how the report shows it."""

from pathlib import Path

import pytest
from kit import only_task, sentences, write_jsonl

from endonym import Compare, Eval, Report, UserError
from endonym.data.scores import read_evaluation
from endonym.release.report.comparison import _side_by_side

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def score(do, server, tmp_path):
    """Evaluate a mock model that gets the first `welsh` and `english` of 60 items right."""

    def evaluate(name, welsh, english, languages=("cym", "eng"), **settings):
        known = {"cym": welsh, "eng": english}
        server.script = lambda prompt: (
            prompt if int(prompt[3:]) < known[prompt[:3]] else f"<b>{prompt}?</b> no"
        )
        files = []
        for code in languages:
            rows = [{"prompt": f"{code}{n}", "answer": f"{code}{n}"} for n in range(60)]
            files.append(f"exact:{code}:{write_jsonl(tmp_path / f'{code}.jsonl', rows)}")
        return do(Eval, f"{server.url}#{name}", task=tuple(files), **settings)

    return evaluate


def changes(comparison):
    contrasts = comparison.manifest.results["contrasts"]
    return {(c["task"], m["model"]): m for c in contrasts for m in c["changes"][1:]}


def test_gains_and_regressions_are_reported_and_the_best_model_ranks_first(do, score):
    models = score("base", 20, 50), score("tuned", 40, 38), score("near", 21, 50)
    comparison = do(Compare, models)
    assert {key: change["verdict"] for key, change in changes(comparison).items()} == {
        ("exact-cym", "tuned"): "better",
        ("exact-cym", "near"): "no clear change",
        ("exact-eng", "tuned"): "worse",
        ("exact-eng", "near"): "no clear change",
    }
    assert comparison.manifest.warnings == [
        "tuned is worse on English (exact-eng): exact went from 0.833 to 0.633."
    ]
    assert [row[0] for row in comparison.manifest.tables[1].rows] == ["tuned", "near", "base"]

    page = (do(Report, comparison) / "report.html").read_text("utf-8")
    assert "+0.333 better" in page and "-0.200 worse" in page
    assert "&lt;b&gt;cym" in page and "<b>cym" not in page


def test_pairing_finds_a_gain_although_the_two_intervals_overlap(do, score):
    before, after = score("base", 25, 0, ["cym"]), score("tuned", 33, 0, ["cym"])
    assert (
        only_task(before)["metrics"]["exact"]["high"] > only_task(after)["metrics"]["exact"]["low"]
    )
    assert changes(do(Compare, (before, after)))["exact-cym", "tuned"]["verdict"] == "better"


def test_the_seeds_and_tasks_of_one_model_become_one_column(do, score):
    runs = [score("tuned", n, 0, ["cym"], temperature=1, seed=n) for n in (30, 42)]
    comparison = do(Compare, (score("base", 6, 6), *runs, score("tuned", 0, 12, ["eng"])))
    scores = {key: change["score"]["value"] for key, change in changes(comparison).items()}
    assert scores == pytest.approx({("exact-cym", "tuned"): 0.6, ("exact-eng", "tuned"): 0.2})
    assert (
        "On exact-cym, temperature was 0.0 for base and 1.0 for tuned."
        in comparison.manifest.warnings
    )


def test_scores_on_different_items_are_never_compared(do, score, model):
    with pytest.raises(UserError, match="same items"):
        do(Compare, (score("base", 9, 9), score("tuned", 9, 9, limit=30)))
    with pytest.raises(UserError, match="Run eval on each model first"):
        do(Compare, (model, model))


def test_the_same_items_asked_in_two_ways_stay_two_tasks(do, server, tmp_path):
    task = (
        f"loops:cym:{write_jsonl(tmp_path / 'l.jsonl', [{'prompt': f'p{n}'} for n in range(20)])}"
    )
    server.script = lambda _: "Dyma ateb."
    before = do(Eval, f"{server.url}#base", task=task)
    server.script = lambda _: "Dyma ateb." if server.requests[-1]["temperature"] else "eto " * 40
    after = do(Eval, f"{server.url}#tuned", task=task, concurrency=1)
    verdicts = {key[0]: c["verdict"] for key, c in changes(do(Compare, (before, after))).items()}
    assert verdicts == {"loops-cym": "worse", "loops-cym-sampled": "no clear change"}


def test_replies_graded_by_an_earlier_release_are_never_paired_with_new_ones(do, server):
    old = RELEASED / "eval-2"
    server.script = lambda _: "ie"
    new = do(Eval, server.url, task=[{"prompt": f"q{n}", "answer": "ie"} for n in range(3)])
    before, after = (read_evaluation(Path(folder))[0] for folder in (old, new))
    assert only_task(old)["items_digest"] == only_task(new)["items_digest"]
    with pytest.raises(UserError, match="graded by different rules"):
        do(Compare, (old, new))
    (contrast,) = _side_by_side([before, after])
    assert [change.model for change in contrast.changes] == [after.model]
    assert "earlier release" in (do(Report, old) / "report.html").read_text("utf-8")


def test_the_report_opens_with_the_paired_change_and_with_contexts_that_differ(do, model):
    texts = [sentences(9000 + n, 4) for n in range(12)]
    short, long = (do(Eval, model, task=texts, context=size) for size in (4, 32))
    comparison = do(Compare, (short, long))
    (change,) = changes(comparison).values()
    assert change["difference"]["high"] < 0 and change["verdict"] == "contexts differ"
    opening = (do(Report, comparison) / "report.html").read_text("utf-8").partition("<h2>")[0]
    low, high = (
        change["difference"][k] / only_task(short)["bits_per_byte"] for k in ("low", "high")
    )
    assert f"paired 95% interval of {low:+.1%} to {high:+.1%} over 12 documents" in opening
    assert "The contexts differ (4 tokens" in opening


def test_the_report_opens_with_the_replies_that_failed(do, server):
    rows = [{"prompt": f"q{n}", "answer": "ie"} for n in range(4)]
    server.script = lambda prompt: "" if prompt == "q0" else "ie"
    evaluations = tuple(do(Eval, f"{server.url}#{name}", task=rows) for name in ("base", "tuned"))
    opening = (do(Report, do(Compare, evaluations)) / "report.html").read_text("utf-8")
    assert "tuned failed 1 of 4 replies (1 empty)" in opening.partition("<h2>")[0]


def test_seeds_of_a_choice_task_are_averaged(do, server):
    rows = [{"context": f"q{n}", "choices": ["x", "y"], "answer": 0} for n in range(5)]
    runs = []
    for name, seed, letter in (("base", 0, "B"), ("tuned", 0, "A"), ("tuned", 1, "B")):
        server.script = lambda _, letter=letter: letter
        runs.append(do(Eval, f"{server.url}#{name}", task=rows, temperature=1, seed=seed))
    (change,) = changes(do(Compare, tuple(runs))).values()
    assert (change["score"]["value"], change["verdict"]) == (0.5, "no clear change")
