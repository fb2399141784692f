"""Tests of `remove` by source, id and metadata value, and of `trace`."""

import json
import shutil
import unicodedata

import pyarrow as pa
import pytest
from kit import kept_ids, prose, rejected, write_jsonl

from endonym import (
    Decontaminate,
    Dedup,
    Feedback,
    Ingest,
    Remove,
    Report,
    Sort,
    UserError,
    run,
    trace,
)
from endonym.checks.removal.record import Removal, word_ngrams
from endonym.data.feedback_store import FeedbackStore
from endonym.data.jsonl_io import read_json_lines
from endonym.web.commands import erase

FOOTER = prose("footer", 45)
POEM, BOOK = prose("poem", 20), "\n\n".join(prose(f"page {n}", 50) for n in range(4))
NAME = "Siân Tomos"


def others(count=4):
    return [
        {"id": f"o{n}", "source": "press", "text": f"{prose(n)} {FOOTER}"} for n in range(count)
    ]


def works():
    texts = {"poem": POEM, "book": BOOK, "page": f"{prose('page')} {FOOTER}"}
    return [{"id": i, "source": "sian-tomos", "author": NAME, "text": t} for i, t in texts.items()]


def chat(name, answer, **fields):
    turns = [("user", prose("instruction", 45)), ("assistant", answer)]
    return {"id": name, "messages": [{"role": r, "content": c} for r, c in turns], **fields}


def row_ids(artifact):
    return [row["id"] for row in read_json_lines(artifact / "data.jsonl")]


@pytest.mark.parametrize(
    "selector",
    [
        {"source": "Sian-Tomos "},
        {"where": "Author=" + unicodedata.normalize("NFD", NAME.upper())},
        {"id": ["poem", "book/2", "page"]},
    ],
)
def test_chunks_copies_and_quotations_go_and_a_shared_footer_stays(do, selector):
    copies = {
        "edited": BOOK.split("\n\n")[0].upper().replace(" ", " x ", 1),
        "anthology": f"{prose('before', 15)} {POEM} {prose('after', 15)}",
        "phrase": f"{prose('review')} {' '.join(POEM.split()[3:11])}",
    }
    rows = works() + others() + [{"id": name, "text": text} for name, text in copies.items()]
    corpus = do(Remove, do(Ingest, rows, max_chars=800), **selector)
    assert kept_ids(corpus) == ["o0", "o1", "o2", "o3", "phrase"]
    assert POEM[:20] not in str(rejected(corpus)) + corpus.manifest.model_dump_json()


def test_a_copy_that_dedup_kept_and_the_rows_made_from_it_go(do, tmp_path):
    text = do(
        Ingest, [*works(), {"id": "reprint", "source": "press", "text": f"{POEM} Fin."}, *others()]
    )
    unique = do(Dedup, text)
    assert "poem" not in kept_ids(unique) and "reprint" in kept_ids(unique)
    removed = do(Remove, unique, id="poem")
    assert set(kept_ids(unique)) - set(kept_ids(removed)) == {"reprint"}

    rows = [
        chat("reworded", prose("teacher"), document="reprint", source="press"),
        chat("quoted", POEM),
        chat("same id elsewhere", prose("other"), document="reprint", source="radio"),
    ]
    assert row_ids(do(Remove, rows, removals=removed)) == ["same id elsewhere"]


def test_pairs_go_by_either_side_however_short(do):
    english = {"id": "en", "source": "agency", "text": prose("english")}
    aligned = {"aligned_from": "0" * 16, "source": "press"}
    pairs = [
        {"id": "o0#1", "text": "Ie.", "english": "Yes.", "aligned_with": "en", **aligned},
        {"id": "o1#2", "text": "Na.", "english": "No.", "aligned_with": "en2", **aligned},
        {"id": "memory", "text": prose("welsh", 9), "english": prose("english", 9)},
    ]
    corpus = do(Remove, [english, *pairs, *others(2)], source="agency")
    assert kept_ids(corpus) == ["o1#2", "o0", "o1"]


def test_a_removal_holds_for_a_renamed_file_but_not_for_a_reused_id(do):
    words = [{"id": "w", "source": "sian-tomos", "text": "cath", "english": "cat"}]
    record = do(Remove, works() + words + others(), source="sian-tomos", id="o0") / "removed.npz"
    again = [{"id": f"r{n}", "text": row["text"]} for n, row in enumerate(works())]
    again += [words[0] | {"source": "renamed"}, {"id": "o0", "text": prose("next month")}]
    assert kept_ids(do(Remove, again, removals=record)) == ["o0"]
    assert kept_ids(do(Sort, again, language="qaa", removals=record).path / "text") == ["o0"]


def test_stored_records_still_match():
    """Records hold these hashes. If they change, every stored removal silently stops holding."""
    keys = word_ngrams(pa.chunked_array([["Mae'r gath yn cysgu ar y tân, यहाँ 12"]])).keys
    assert int(keys.sum()) == 10340924399952841860


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ({"source": ["press", "sian-tomas"]}, "--source sian-tomas.*Did you mean 'sian-tomos'"),
        ({"where": "author=Siân"}, "No document matches --where"),
        ({"where": "author"}, "FIELD=VALUE"),
        ({"id": "o"}, "No document matches --id o"),
        ({"source": ""}, "empty value"),
    ],
)
def test_a_request_that_matches_nothing_is_refused(do, selector, message):
    with pytest.raises(UserError, match=message):
        do(Remove, works() + others(), **selector)


def test_a_damaged_record_is_refused(tmp_path):
    (tmp_path / "removed.npz").write_bytes(b"PK\x03\x04 cut off")
    with pytest.raises(UserError, match="damaged"):
        Removal.load(tmp_path)


def test_a_report_names_neither_the_author_nor_her_text(do, tmp_path):
    file = write_jsonl(tmp_path / "sian_tomos.jsonl", works() * 2 + others())
    removed = do(Remove, do(Dedup, do(Ingest, file)), where=f"author={NAME}")
    page = (do(Report, removed) / "report.html").read_text("utf-8").lower()
    assert "tomos" not in page and POEM[:20] not in page and "press" in page


def test_decontaminate_drops_rows_by_any_turn(do):
    rows = [chat("leak", f"{prose(1, 5)} {POEM}"), chat("fine", prose(2))]
    assert row_ids(do(Decontaminate, rows, against=[POEM])) == ["fine"]


def test_trace_lists_a_step_that_dropped_a_document_but_quotes_it(tmp_path):
    file = write_jsonl(tmp_path / "all.jsonl", [*works()[:1], *others()])
    test = write_jsonl(tmp_path / "test.jsonl", [POEM])
    clean = run(Decontaminate(corpus=file, against=test), tmp_path / "run/clean")
    assert POEM[:40] in str(rejected(clean))
    assert trace(tmp_path / "run", id="poem").results["contains"] == ["../all.jsonl", "clean"]


def test_trace_finds_copies_and_never_calls_clean_what_it_cannot_check(tmp_path):
    rows = [*works()[:1], {"id": "reprint", "text": f"{POEM} Fin."}, *others()]
    text = run(Ingest(corpus=write_jsonl(tmp_path / "all.jsonl", rows)), tmp_path / "run/text")
    unique = run(Dedup(corpus=text), tmp_path / "run/unique")
    run(Remove(corpus=unique, where=f"author={NAME}"), tmp_path / "run/allowed")
    (tmp_path / "run/copied").mkdir()
    (tmp_path / "run/copied/model.gguf").write_text(json.dumps("weights"))

    found = trace(tmp_path / "run", where=f"author={NAME}").results
    assert found == {
        "contains": ["text", "unique"],
        "unknown": ["copied"],
        "clean": ["allowed"],
        "retrain": [],
    }
    assert "No document matches" in trace(tmp_path / "run", source="nobody").warnings[0]
    shutil.rmtree(text.path)
    found = trace(tmp_path / "run", where=f"author={NAME}").results
    assert (found["unknown"], found["clean"]) == (["copied", "unique"], ["allowed"])


def test_removed_text_in_votes_gives_no_row_and_is_traced_until_it_is_erased(tmp_path):
    work, plain = tmp_path / "work", [prose(f"plain {n}", 8) for n in range(4)]
    with FeedbackStore(votes := tmp_path / "votes") as store:
        rater = store.add_rater("Huw").id
        for place in range(5):  # the prompt, each reply, the correction, and nowhere
            prompt, *replies, correction = (POEM if n == place else plain[n] for n in range(4))
            shown = store.add_comparison(rater, prompt, ("a", "b"), replies)
            unrelated = store.add_vote(shown.id, "first", correction)
        store.add_comparison(rater, f"Explain: {POEM}", ("a", "b"), plain[:2])  # never voted on
        store.add_review(rater, "row 1", False, POEM)
        review = store.add_review(rater, "row 2", True, plain[0])
    text = run(Ingest(corpus=write_jsonl(tmp_path / "a.jsonl", works() + others())), work / "text")
    allowed = run(Remove(corpus=text, id="poem"), work / "allowed")
    step = Feedback(votes=votes, removals=allowed / "removed.npz", test_fraction=0)
    feedback = run(step, work / "feedback")
    assert row_ids(feedback / "conversations") == [unrelated.comparison.id]
    assert not [f for f in feedback.path.rglob("*.json*") if POEM in f.read_text("utf-8")]
    assert trace(work, id="poem").results["contains"] == ["../votes", "text"]
    assert "../votes" in trace(work, id="o1").results["clean"]

    shutil.rmtree(text.path)
    assert trace(tmp_path, id="poem").tables[0].rows == [
        ["votes", "votes", "5 of its comparisons and 1 of its review comments"]
    ]
    erase(votes, removals=allowed.path)
    assert POEM.encode() not in store.path.read_bytes()
    assert not trace(work, id="poem").results["contains"]
    with FeedbackStore(votes) as store:
        assert len(store.votes()) == 5 and store.votes()[-1] == unrelated
        assert store.reviews()[-1] == review
    assert row_ids(run(step, work / "feedback") / "conversations") == [unrelated.comparison.id]
