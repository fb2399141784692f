"""Building a suite of tasks from held-out text."""

import json

import pytest
from kit import (
    SHARED,
    items,
    kept_texts,
    needs_shared,
    prose,
    sentences,
    tasks,
    values,
    write_jsonl,
)

import endonym
from endonym import Compare, Decontaminate, Eval, Suite, Train, UserError

LANGUAGE = "kea"  # The identifier supports neither this language nor the tests' made-up words.


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    rows = [sentences(n).replace(". ", ", ", 1).replace(". ", ".\n") for n in range(3000, 3150)]
    return write_jsonl(tmp_path_factory.mktemp("unseen") / "unseen.jsonl", rows)


def rows_of(suite, name):
    return [json.loads(line) for line in (suite / f"{name}.jsonl").read_bytes().splitlines()]


def test_a_suite_ranks_a_trained_model_above_an_untrained_one(do, unseen, model, text, tiny):
    suite = do(Suite, unseen, language=LANGUAGE, replies=5)
    item = rows_of(suite, "cloze")[0]
    leaked = " ".join(map(str, item.values()))
    assert kept_texts(do(Decontaminate, [leaked, prose(1)], against=suite)) == [prose(1)]
    before, after = (
        do(Eval, trained, task=suite) for trained in (do(Train, text, tokens=64, **tiny), model)
    )
    cloze = tasks(before)["cloze"]["metrics"]["acc"]
    assert cloze["low"] < 0.25 < cloze["high"]  # nothing but the language gives the answer away
    contrasts = do(Compare, (before, after)).manifest.results["contrasts"]
    better = {
        c["task"] for c in contrasts if c["headline"] and c["changes"][1]["verdict"] == "better"
    }
    assert better >= {"text", "cloze", "corrupted"}


def test_a_recipe_builds_a_suite_and_names_tasks_by_relative_paths(unseen, server, tmp_path):
    pairs = [{"eng": f"This is sentence {n}.", LANGUAGE: sentences(n, 1)} for n in range(30)]
    write_jsonl(tmp_path / "pairs.jsonl", pairs)
    (tmp_path / "r.toml").write_text(f"""
        [steps.scores]
        use = "eval"
        model = "{server.url}"
        task = ["@suite", "mine=translation:{LANGUAGE}:pairs.jsonl", "tool-contract:eng"]
        limit = 4
        [steps.suite]
        use = "suite"
        corpus = "{unseen}"
        language = "{LANGUAGE}"
        parallel = "pairs.jsonl"
        skills = true
    """)
    scores = endonym.run_recipe(tmp_path / "r.toml", tmp_path / "out")["scores"]
    expected = """bullets cite cloze corrupted length loops loops-sampled quote repair
        reply-language translation translation-to-english mine mine-to-english tool-contract-eng"""
    assert set(tasks(scores)) == set(expected.split())
    assert len(items(scores)) == 4 * 15
    assert "text is left out: a server gives no bits per byte." in scores.manifest.warnings
    assert values(tasks(scores)["reply-language"])["language"] == 0  # this server only echoes


def test_too_little_text_is_refused(do):
    with pytest.raises(UserError, match="1 whole sentences"):
        do(Suite, ["Dyma un frawddeg hir iawn yn y Gymraeg."], language="cym")


@needs_shared
@pytest.mark.parametrize("language", ["hye", "nep", "gle"])
def test_items_use_real_sentences_and_corruptions_are_not_in_the_text(do, language):
    text = (SHARED / f"parallel/ntrex/newstest2019-ref.{language}.txt").read_text("utf-8")
    suite = do(Suite, text.splitlines()[:700], language=language, items=200)
    cloze_rows, pairs = rows_of(suite, "cloze"), rows_of(suite, "corrupted")
    assert len(cloze_rows) == len(pairs) == 200
    for row in cloze_rows:
        assert row["before"] + row["words"][row["answer"]] + row["after"] in text
        assert len(set(row["words"])) == 4
    assert all(row["real"] in text and row["corrupted"] not in text for row in pairs)
    assert {row["fault"] for row in pairs} == {"word order", "word form", "spelling"}


def test_translation_tasks_ask_in_both_directions_with_any_other_language(do, unseen, server):
    def row(n, **metadata):
        other = {"translation": f"Esta es la frase {n}.", "translation_language": "spa"}
        return {"text": prose(n, 5), **other, **metadata}

    rows = [row(n) for n in range(25)]
    rows += [row(25, pair_unit="word"), row(26, machine_translated="text"), row(27, text="")]
    suite = do(Suite, unseen, language="cym", parallel=rows)
    assert {item["text"] for item in rows_of(suite, "translation")} == {
        prose(n, 5) for n in range(25)
    }
    assert "skipped, 1 in all" in suite.manifest.warnings[0]
    scores = do(Eval, server.url, task=suite / "translation.toml")
    assert set(tasks(scores)) == {"translation", "translation-to-spanish"}
    asked = [[turn["content"] for turn in request["messages"]] for request in server.requests]
    assert ["Translate into Welsh: Esta es la frase 3."] in asked
    assert [f"Translate into Spanish: {prose(3, 5)}"] in asked


@needs_shared
def test_items_are_whole_sentences_while_there_are_enough(do):
    lines = (SHARED / "parallel/ntrex/newstest2019-ref.gle.txt").read_text("utf-8").splitlines()
    whole = [line for line in lines if line.endswith(".")]
    titles = [line.rstrip(".") for line in whole[200:400]]
    suite = do(Suite, [*titles, *whole[:200]], language="gle", items=50)
    assert all(row["real"].endswith((".", "?", "!")) for row in rows_of(suite, "corrupted"))
    assert len(rows_of(suite, "corrupted")) == 50


@pytest.mark.parametrize(("long", "expected"), [(20, 20), (19, 29)])
def test_pairs_too_short_to_decontaminate_are_a_last_resort(do, unseen, long, expected):
    sizes = [5] * long + [4] * 10
    rows = [{"text": prose(n, k), "english": f"This is the line {n}."} for n, k in enumerate(sizes)]
    suite = do(Suite, unseen, language="cym", parallel=rows)
    assert len(rows_of(suite, "translation")) == expected
    assert ("shorter ones" in str(suite.manifest.warnings)) == (expected > long)
