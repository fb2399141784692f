"""Tests of `align`, on documents in an invented language whose translations are known."""

import gzip
import json
import math
import random
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from kit import SHARED, needs_shared
from xxhash import xxh3_64_hexdigest

from endonym import Align, Filter, Gate, Ingest, Split
from endonym.corpus.align import lattice
from endonym.corpus.align.segments import Boundary, segment_documents, split_paragraphs
from endonym.corpus.align.tokens import find_digit_groups
from endonym.pipeline.errors import UserError
from endonym.text.english import ENGLISH_WORD_FREQUENCIES

WORDS = list(ENGLISH_WORD_FREQUENCIES)[:300]


def translate(sentence):
    """Respell each word in Georgian letters, and reverse the order of the words."""
    words = sentence.lower().rstrip(".").split()[::-1]
    return " ".join("".join(chr(0x10D0 + ord(c) * 7 % 31) for c in word) for word in words) + "."


def english(count, length=14, seed=0):
    rng = random.Random(seed)
    return [
        [
            " ".join(rng.choices(WORDS, k=rng.randint(4, 25))).capitalize() + "."
            for _ in range(length)
        ]
        for _ in range(count)
    ]


def translated(documents):
    return [" ".join(map(translate, document)) for document in documents]


def running(documents):
    return [" ".join(document) for document in documents]


def rows(path):
    return [row | json.loads(row["metadata"]) for row in pq.read_table(path / "data").to_pylist()]


def sentence_pairs(artifact):
    return [row for row in rows(artifact.path) if "pair_unit" not in row]


def test_documents_are_paired_by_content_and_the_rest_stays_as_text(do):
    documents = english(13)
    others = running([document[:5] + document[6:] for document in documents[:0:-1]])
    result = do(Align, translated(documents), english=others, language="kat")
    pairs, left = sentence_pairs(result), [row["text"] for row in rows(result.path / "text")]
    assert len(pairs) > 0.95 * 12 * 13
    assert all(pair["text"] == translate(pair["english"]) for pair in pairs)
    assert left[0] == translated(documents)[0]
    for sentence in (translate(sentence) for document in documents for sentence in document):
        assert (sentence in "".join(left)) != any(sentence == pair["text"] for pair in pairs)


def test_unrelated_documents_give_nothing_even_if_their_names_match(do):
    sides = translated(english(8)), running(english(8, seed=1))
    own, other = ([{"id": f"{n}.txt", "text": t} for n, t in enumerate(side)] for side in sides)
    result = do(Align, own, english=other, language="kat")
    assert not rows(result.path)
    assert len(rows(result.path / "text")) == 8


def test_a_long_document_is_aligned_past_a_missing_chapter(do):
    (document,) = english(1, 700)
    other = running([document[:200] + document[450:]])
    pairs = sentence_pairs(do(Align, translated([document]), english=other, language="kat"))
    assert len(pairs) > 430
    assert all(pair["text"] == translate(pair["english"]) for pair in pairs)


def test_chunks_are_joined_and_split_keeps_pairs_with_their_document(do):
    documents = english(12)
    own = [{"text": text, "license": "MIT"} for text in translated(documents)]
    chunks = do(Ingest, own, max_chars=300)
    result = do(Align, chunks.path, english=running(documents), language="kat")
    hashes = {xxh3_64_hexdigest(row["text"].encode()): row["text"] for row in own}
    assert len(sentence_pairs(result)) == 12 * 14
    assert all(p["text"] in hashes[p["aligned_from"]] for p in rows(result.path))
    assert {pair["license"] for pair in rows(result.path)} == {"MIT AND unknown"}
    tests = [do(Split, corpus, test=0.3).path / "test" for corpus in (result.path, own)]
    assert {hashes[p["aligned_from"]] for p in rows(tests[0])} == {
        r["text"] for r in rows(tests[1])
    }


def test_mixed_inputs_and_bilingual_documents_are_sorted(do):
    documents = english(6)
    own, other = translated(documents), running(documents)
    pairs = sentence_pairs(
        do(Align, [f"{own[0]}\n\n{other[0]}", *own[1:], *other[1:]], language="kat")
    )
    assert {pair["english"] for pair in pairs} >= {documents[0][3], documents[4][3]}
    assert all(pair["text"] == translate(pair["english"]) for pair in pairs)


def test_a_word_list_aligns_what_is_too_short_to_learn_from(do, tmp_path):
    documents = english(3, 2)
    (tmp_path / "words.csv").write_text(
        "eng,kat\n" + "".join(f"{word},{translate(word)[:-1]}\n" for word in WORDS)
    )
    fields = {"english": running(documents), "language": "kat"}
    assert len(sentence_pairs(do(Align, translated(documents), **fields))) < 6
    result = do(Align, translated(documents), words=tmp_path / "words.csv", **fields)
    assert len(sentence_pairs(result)) == 6


def test_untranslated_revised_and_repeated_sentences_are_rejected(do):
    documents = english(8)
    own = [[translate(sentence) for sentence in document] for document in documents]
    own[0][4] = "\n" + documents[0][4]
    own[1][4], documents[1][4] = own[1][4][:-1] + " ၂၅.", documents[1][4][:-1] + " 31."
    own[2][4], documents[2][4] = own[3][4], documents[3][4]
    result = do(Align, running(own), english=running(documents), language="kat")
    reasons = pq.read_table(result.path / "rejected")["reason"].to_pylist()
    assert {"untranslated", "different_numbers", "duplicate"} <= set(reasons)
    assert all(pair["text"] == translate(pair["english"]) for pair in sentence_pairs(result))
    (paragraph, *_) = (row for row in rows(result.path) if row.get("pair_unit") == "paragraph")
    assert (paragraph["text"], paragraph["english"]) in zip(
        running(own), running(documents), strict=True
    )


def test_swapped_sides_are_refused(do):
    documents = english(2)
    with pytest.raises(UserError, match="No document in"):
        do(Align, running(documents), english=translated(documents), language="kat")


def test_segments_are_clean_sentences():
    text = (
        "## Title\n\n  * Ask [ Dr. Jones ](/a/b) about the **new** rules that apply to all of\n"
        "your claims. Then wait.\n\n| One cell | Two |\n\nयो घर हो | त्यो बाटो हो |"
    )
    assert [text.strip() for text in segment_documents([split_paragraphs(text)]).texts] == [
        "Title",
        "Ask Dr. Jones about the new rules that apply to all of your claims.",
        "Then wait.",
        "One cell",
        "Two",
        "यो घर हो |",
        "त्यो बाटो हो |",
    ]


def test_numbers_match_in_any_digits_and_separators():
    for text in ("1,25,000.50", "125.000,50", "125 000,50", "१,२५,०००.५०"):
        assert find_digit_groups(text) == ["125000", "50"]


def test_forward_backward_equals_a_sum_over_all_paths():
    size, shapes = 3, np.array([(1, 1), (1, 2), (2, 1)])
    scores = np.random.default_rng(0).normal(0, 2, (size + 1, size + 1, 3)).astype(np.float32)
    scores[0] = scores[:, 0] = scores[1, :, 2] = scores[:, 1, 1] = -1e30
    gap = np.log(np.full(size, 0.05))

    def paths(i, j, state):
        """Yield the weight and the beads of every way to finish."""
        moves = [
            (
                a,
                b,
                "parallel",
                math.exp(scores[i + a, j + b, n]) * (1 if state == "parallel" else 0.2),
            )
            for n, (a, b) in enumerate(shapes.tolist())
            if max(i + a, j + b) <= size
        ]
        passage = 0.95 * (0.01 if state == "parallel" else 1)
        moves += [(0, 1, "target", passage)] + [(1, 0, "source", passage)] * (state != "target")
        moves += [(0, 1, state, 0.05), (1, 0, state, 0.05)] * (state == "parallel")
        if i == j == size:
            yield 1, []
        for a, b, following, weight in moves:
            if max(i + a, j + b) <= size:
                for rest, beads in paths(i + a, j + b, following):
                    yield weight * rest, [(i, i + a, j, j + b), *beads]

    everything = list(paths(0, 0, "parallel"))
    total = sum(weight for weight, _ in everything)
    band = (
        np.zeros(size + 1, np.int64),
        np.full(size + 1, size + 1),
        np.arange(size + 1) * (size + 1),
    )
    arguments = scores.reshape(-1, 3), shapes, gap, gap, band
    forward = lattice._forward(*arguments)
    assert np.logaddexp(forward[-1, 0], forward[-1, 2]) == pytest.approx(math.log(total), abs=1e-4)
    beads = lattice._backward(*arguments, forward, math.log(total))
    assert len(beads)
    for *bead, posterior, _ in beads.tolist():
        expected = sum(weight for weight, used in everything if tuple(bead) in used) / total
        assert posterior == pytest.approx(expected, abs=1e-4)


def test_a_pair_has_the_licences_of_both_documents(do):
    documents = english(6)
    own = [{"text": text, "license": "MIT"} for text in translated(documents)]
    names = ["CC-BY-NC-4.0", None, "MIT"] * 2
    other = [{"text": t, "license": n} for t, n in zip(running(documents), names, strict=True)]
    pairs = do(Align, own, english=other, language="kat").path

    def gated(**fields):
        return {row["license"] for row in rows(do(Gate, pairs, **fields).path)}

    assert gated() == {"MIT", "MIT AND unknown"}
    assert gated(unknown="drop", allow=["CC-BY-NC-4.0"]) == {"MIT", "MIT AND CC-BY-NC-4.0"}


def test_a_clause_that_was_added_to_an_outdated_collection_is_noticed(do, monkeypatch):
    monkeypatch.setattr("endonym.corpus.align.revisions._BEADS_RANGE", (100, 200))
    documents = english(40)
    own = [[translate(sentence) for sentence in document] for document in documents]
    edited = set()
    for n, (document, translation) in enumerate(zip(documents, own, strict=True)):
        translation[0] = f"{translation[0][:-1]} {101 + n}."
        document[0] = f"{document[0][:-1]} {101 + n + 500 * (n % 4 == 0)}."
        longest = max(range(1, 14), key=lambda row: len(document[row]))
        document[longest] = f"{document[longest][:-1]} {' '.join(WORDS[3 * n + 99 :][:6])}."
        edited.add(document[longest])
    result = do(Align, running(own), english=running(documents), language="kat")
    found = {pair["english"] for pair in sentence_pairs(result)}
    assert len(found & edited) < 10
    assert len(found - edited) > 440


def test_one_sentence_that_matches_by_chance_is_no_pair(do):
    own, other = translated(english(40, 1)), running(english(40, 1, seed=1))
    numbers = " ".join(map(str, range(1001, 1031)))
    own[0] = f"{translate('these were the best years of all')[:-1]} {numbers}."
    other[0] = f"Buses that stop near our school {numbers}."
    assert not rows(do(Align, own, english=other[::-1], language="kat").path)


def test_filter_finds_single_unrelated_pairs_of_the_right_length(do):
    (sentences,) = english(1, 400)
    by_length = sorted(sentences, key=len)
    others = [
        by_length[by_length.index(text) - 1] if n % 40 == 7 else text
        for n, text in enumerate(sentences)
    ]
    pairs = [{"text": translate(a), "english": b} for a, b in zip(sentences, others, strict=True)]
    kept = rows(do(Filter, pairs, language="kat").path)
    assert len(kept) > 380
    assert all(pair["text"] == translate(pair["english"]) for pair in kept)


def test_doubtful_sentence_ends_are_marked_and_plain_text_is_not_changed():
    text = "Ask Capt. Giles , at 5 a.m. Eastern time in Roe v. Wade now. Go.\nརང་དབང། དྲང་བདེན། ཞི་བདེ།"
    segments = segment_documents([split_paragraphs(text)])
    assert segments.texts[1] == "Giles , at 5 a.m. Eastern time in Roe v. Wade now. "
    names = [Boundary(kind).name for kind in segments.boundaries[:4]]
    assert names == ["POINT", "SENTENCE", "PARAGRAPH", "SPACE"]


@needs_shared
def test_long_unrelated_pages_of_one_site_give_nothing(do):
    with gzip.open(SHARED / "corpus/gle/citizens-information.jsonl.gz") as file:
        pages = [json.loads(line) for line in file]
    budgets = [page for page in pages if re.search("budget_202[01]$", page["id"])]  # in English
    irish = [page for page in pages if "birth_family" in page["id"] and len(page["text"]) > 12_000]
    assert len(budgets) == 2 and len(irish) >= 4
    assert not rows(do(Align, irish[:4], english=budgets, language="gle").path)
