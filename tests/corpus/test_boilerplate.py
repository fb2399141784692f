"""Tests of the `boilerplate` step: shared lines, running heads, and verse that must stay."""

import random
import textwrap
from collections import Counter

import pytest
from kit import kept_texts, prose, rejected

from endonym import Boilerplate, Dedup, Ingest


def stanza(seed, lines=4):
    return "\n".join(prose(f"{seed} {n}", 6) for n in range(lines))


def test_a_paragraph_in_ten_documents_is_kept_once_however_it_is_wrapped(do, small_shards):
    footer, rare = prose(-1, 13), prose(-2, 13)
    bodies = [prose(n) + (f"\n{rare}" if n < 9 else "") for n in range(100)]
    texts = [
        f"{body}\n\n{textwrap.fill(footer, 30 + 9 * n)}" if n < 10 else body
        for n, body in enumerate(bodies)
    ]
    corpus = do(Boilerplate, texts)
    changed = [n for n, text in enumerate(kept_texts(corpus)) if text != bodies[n]]
    assert len(changed) == 1 and kept_texts(corpus)[changed[0]] == texts[changed[0]]
    assert corpus.manifest.passages.dropped == {"boilerplate": 9}


def test_a_document_of_nothing_but_boilerplate_is_rejected(do):
    footer = prose(-1, 13)
    corpus = do(Boilerplate, [*(f"{prose(n)}\n{footer}" for n in range(30)), footer.upper()])
    assert rejected(corpus)["30"]["reason"] == "boilerplate"


def test_a_short_line_is_cut_only_if_it_is_common_within_its_source(do):
    rows = [{"text": f"Hafan | Cysylltu\n{prose(n)}", "source": "site"} for n in range(12)]
    rows += [
        {"text": ("Cyflwyniad\n" if n < 12 else "") + prose(100 + n), "source": "books"}
        for n in range(70)
    ]
    texts = kept_texts(do(Boilerplate, rows))
    assert sum("Hafan" in text for text in texts) == 1
    assert texts[12:] == [row["text"] for row in rows[12:]]


def test_copies_of_one_document_are_not_boilerplate_and_a_running_head_stays_once(do):
    paged = "".join(f"Adroddiad blynyddol y cyngor\nIe\n{prose(n)}\n" for n in range(6))
    texts = kept_texts(do(Boilerplate, [prose(99)] * 20 + [paged]))
    assert texts[:20] == [prose(99)] * 20
    assert (texts[20].count("Adroddiad"), texts[20].count("Ie\n")) == (1, 6)


def test_the_result_matches_a_naive_line_count(do, small_shards):
    rng = random.Random(0)
    pool = [prose(n, 14) for n in range(150)]
    documents = [[prose(-n - 1), *rng.sample(pool, 6)] for n in range(200)]
    counts = Counter(line for lines in documents for line in lines)
    remaining = [
        text.split("\n") for text in kept_texts(do(Boilerplate, list(map("\n".join, documents))))
    ]
    assert Counter(line for lines in remaining for line in lines) == {
        line: count if count < 10 else 1 for line, count in counts.items()
    }
    for before, after in zip(documents, remaining, strict=True):
        assert after == [line for line in before if counts[line] < 10 or line in after]


@pytest.mark.parametrize("max_chars", [None, 1000])
def test_a_text_in_many_near_copies_stays_whole_in_one(do, small_shards, max_chars):
    paragraphs = [prose(n, 30) for n in range(8)]
    copies = ["\n\n".join([*paragraphs, f"Copi rhif {n}"]) for n in range(12)]
    texts = kept_texts(do(Dedup, do(Boilerplate, do(Ingest, copies, max_chars=max_chars))))
    assert [part for text in texts for part in text.split("\n\n") if len(part) > 20] == paragraphs


@pytest.mark.parametrize(
    "verses",
    [
        [f"{stanza(n, 1)}\nGlory glory haleliwia" for n in range(5)],
        [f"{stanza(n, 8)}\n\n{stanza('chorus')}" for n in range(6)],
        [f"{stanza(n)}\n\nHob y deri dando" for n in range(6)],
        [f"{prose(n, 25)}\nCanys ei drugaredd sydd yn dragywydd" for n in range(8)],
    ],
)
def test_a_refrain_stays(do, verses):
    assert kept_texts(do(Boilerplate, [song := "\n\n".join(verses)])) == [song]


def test_songs_keep_a_stanza_that_they_share_and_lose_the_footer(do):
    songs = [f"{stanza(n)}\n\n{stanza(-n - 1)}\n\n{stanza('doxology')}" for n in range(12)]
    texts = kept_texts(do(Boilerplate, [f"{song}\n\nHafan | Emynau | Cysylltu" for song in songs]))
    assert all(text.startswith(song) for text, song in zip(texts, songs, strict=True))
    assert sum("Hafan" in text for text in texts) == 1


def test_a_running_head_is_cut_from_pages_of_wrapped_lines(do):
    pages = [textwrap.fill(prose(n, 200 + 9 * n), 70) for n in range(6)]
    paged = "\n\n".join(f"Adroddiad blynyddol y cyngor\n{page}" for page in pages)
    assert kept_texts(do(Boilerplate, [paged])) == [
        "Adroddiad blynyddol y cyngor\n" + "\n\n".join(pages)
    ]
