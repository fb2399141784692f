import random
import textwrap
from collections import Counter

from kit import kept_texts, prose, rejected

from endonym import Boilerplate


def test_a_shared_paragraph_goes_from_ten_documents_up_however_it_is_wrapped(do, small_shards):
    footer, rare = prose(-1, 13), prose(-2, 13)
    bodies = [prose(n) + (f"\n{rare}" if n < 9 else "") for n in range(100)]
    texts = [
        f"{body}\n\n{textwrap.fill(footer, 30 + 9 * n)}" if n < 10 else body
        for n, body in enumerate(bodies)
    ]
    corpus = do(Boilerplate, [*texts, footer.upper()])
    assert kept_texts(corpus) == bodies
    assert corpus.manifest.passages.dropped == {"boilerplate": 10}
    assert rejected(corpus)["100"]["reason"] == "boilerplate"


def test_a_short_line_goes_only_where_it_is_a_menu(do):
    rows = [{"text": f"Hafan | Cysylltu\n{prose(n)}", "source": "site"} for n in range(12)]
    rows += [
        {"text": ("Cyflwyniad\n" if n < 12 else "") + prose(100 + n), "source": "books"}
        for n in range(70)
    ]
    assert kept_texts(do(Boilerplate, rows)) == [
        row["text"].removeprefix("Hafan | Cysylltu\n") for row in rows
    ]


def test_copies_of_one_document_are_not_boilerplate_and_a_running_head_stays_once(do):
    paged = "".join(f"Adroddiad blynyddol y cyngor\nIe\n{prose(n)}\n" for n in range(6))
    texts = kept_texts(do(Boilerplate, [prose(99)] * 20 + [paged]))
    assert texts[:20] == [prose(99)] * 20
    assert (texts[20].count("Adroddiad"), texts[20].count("Ie\n")) == (1, 6)


def test_boilerplate_equals_counting_by_hand(do, small_shards):
    chance = random.Random(0)
    pool = [prose(n, 14) for n in range(150)]
    documents = [[prose(-n - 1), *chance.sample(pool, 6)] for n in range(200)]
    counts = Counter(line for lines in documents for line in lines)
    expected = ["\n".join(line for line in lines if counts[line] < 10) for lines in documents]
    assert kept_texts(do(Boilerplate, ["\n".join(lines) for lines in documents])) == expected
