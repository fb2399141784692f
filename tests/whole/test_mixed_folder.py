"""The recipe that `init` writes for a mixed folder uses every kind of data, and leaks none."""

import csv
import json
import re
import shutil
import tomllib
from itertools import pairwise

import pytest
from hub_collections import CollectionsHub
from kit import SHARED, kept, kept_texts, needs_shared, prose, write_jsonl

from endonym import UserError, init, plan_recipe, run_recipe
from endonym.data.jsonl_io import read_json_lines

pytestmark = needs_shared
NTREX = SHARED / "parallel/ntrex"


@pytest.fixture(autouse=True)
def no_benchmarks(monkeypatch):
    monkeypatch.setattr("endonym.plan.init.inventory._BENCHMARKS", ())
    monkeypatch.setattr("endonym.plan.init.inventory._TRANSLATION_BENCHMARKS", ())


def news(*codes):
    """Return NTREX's sentences, as one tuple of translations for each."""
    files = (next(NTREX.glob(f"*.{code}.txt")).read_text("utf-8").splitlines() for code in codes)
    return list(zip(*files, strict=True))


def write_table(path, header, rows):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def run_until(recipe, *names):
    artifacts = {}
    for name in names:
        artifacts |= run_recipe(recipe, recipe.parent, until=name)
    return artifacts


def steps_of(recipe):
    return tomllib.loads(recipe.read_text("utf-8"))["steps"]


def sides(corpus):
    rows = ((row["text"], json.loads(row["metadata"])) for row in kept(corpus))
    return [(text, fields.get("english") or fields["translation"]) for text, fields in rows]


def words_of(text):
    return " ".join(re.findall(r"\w+", text.lower()))


def test_every_kind_in_a_zip_is_used_and_no_held_out_sentence_is_trained_on(roomy, tmp_path):
    (folder := tmp_path / "all").mkdir()
    pairs = news("cym", "eng")
    # The same sentences are in the text, the pairs and the conversations.
    articles = (" ".join(cym for cym, _ in pairs[n : n + 10]) for n in range(0, 1500, 10))
    turns = ({"instruction": a[0], "output": b[0]} for a, b in pairwise(pairs[:301]))
    write_jsonl(folder / "mixed.jsonl", [*articles, *turns])
    write_table(folder / "memory.csv", ["Cymraeg", "English"], pairs[:800])
    terms = [(f"gair{prose(n, 1)}", f"word{prose(-n, 1)}") for n in range(1, 61)]
    write_table(folder / "terms.csv", ["cy", "en"], terms)
    shutil.copy(SHARED / "parallel/pension-wise/eng-cym.documents.jsonl.gz", folder)
    (folder / "logo.svg").write_text("<svg/>")
    archive, tables = shutil.make_archive(str(tmp_path / "data"), "zip", folder), []

    # With the default hours, a busy machine would get a short run, whose suite has no translation.
    recipe = init("Cymraeg", archive, tmp_path / "out", base=roomy, hours=100, show=tables.append)

    uses = {row[0]: row[3] for row in tables[0].rows}
    assert {"text", "pairs with English", "word lists", "conversations"} <= uses.keys()
    assert "aligned" in uses["documents in English"] and "not used" in uses["skipped files"]
    assert all(
        "llama" in message for message in plan_recipe(recipe, recipe.parent).results["missing"]
    )
    made = run_until(recipe, "clean_pairs", "clean_words", "clean_conversations", "suite")
    chats = list(read_json_lines(made["clean_conversations"] / "data.jsonl"))
    assert len(chats) > 100 and len(kept(made["clean_words"])) == len(terms)
    sources = [row["source"] for row in kept(made["clean_pairs"])]
    assert sources.count("memory") > 400 and len(sources) - sources.count("memory") > 400
    assert any("translat" in path.name for path in made["suite"].path.iterdir())

    trained = [
        *kept_texts(made["clean"]),
        *(side for pair in sides(made["clean_pairs"]) for side in pair),
        *(turn["content"] for chat in chats for turn in chat["messages"]),
    ]
    trained_words = " | ".join(map(words_of, trained))
    held_out = [side for pair in sides(made["split_pairs"] / "test") for side in pair]
    held_out += [
        cym for cym, _ in pairs if any(cym in text for text in kept_texts(made["split"] / "test"))
    ]
    long = [words for words in map(words_of, held_out) if words.count(" ") >= 12]
    assert len(long) > 100 and not [words for words in long if words in trained_words]


def test_a_translation_memory_alone_is_enough_and_names_its_other_language(roomy, tmp_path):
    table = write_table(tmp_path / "memory.csv", ["gle", "cym"], news("gle", "cym")[:900])
    recipe = init("Irish", table, tmp_path / "out", base=roomy)
    assert steps_of(recipe)["text"]["other_language"] == "cym"
    made = run_until(recipe, "clean", "clean_pairs", "suite")
    texts, pairs = kept_texts(made["clean"]), sides(made["clean_pairs"])
    assert len(texts) > 700 and len(set(texts) & {irish for irish, _ in pairs}) > 700


def test_documents_that_match_nothing_do_not_stop_the_run_and_later_files_are_read(roomy, tmp_path):
    pairs, folder = news("cym", "eng"), tmp_path / "text"

    def add(name, side, start, end):
        starts = range(start, end, 12)
        write_jsonl(
            folder / name, [{"text": " ".join(p[side] for p in pairs[n : n + 12])} for n in starts]
        )

    add("welsh.jsonl", 0, 0, 720)
    add("english.jsonl", 1, 1500, 1620)
    recipe = init("cym", folder, tmp_path / "out", base=roomy)
    made = run_until(recipe, "clean", "clean_pairs", "suite")
    assert made["clean_pairs"].manifest.summary.startswith("empty") and kept(made["clean"])
    assert all(
        "llama" in message for message in plan_recipe(recipe, recipe.parent).results["missing"]
    )

    add("later.jsonl", 1, 0, 720)
    assert len(kept(run_until(recipe, "clean_pairs")["clean_pairs"])) > 400


def test_with_no_text_the_recipe_gathers(roomy, tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.plan.init.intake.MIN_BYTES", 100)
    with CollectionsHub():
        with pytest.raises(UserError, match="Give the code of one"):
            init("Tonga", out=tmp_path / "out", base=roomy)
        recipe = init("Yorùbá", out=tmp_path / "out", base=roomy)
        parts = run_until(recipe, "text")["text"].manifest.results["parts"]
    assert steps_of(recipe)["gathered"]["use"] == "gather"
    assert parts.keys() == {"text", "pairs", "words", "conversations"} and all(parts.values())
