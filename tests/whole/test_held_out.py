"""The corpus steps of the recipe that `init` writes keep the test set held out, on real text."""

import gzip
import json
import random
import re

import pytest
from kit import SHARED, kept, kept_ids, kept_texts, needs_shared, write_jsonl

from endonym import init, run_recipe

pytestmark = needs_shared


@pytest.fixture(scope="module")
def pages():
    with gzip.open(SHARED / "corpus/gle/citizens-information.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def corpus_steps(text, model, out):
    run_recipe(init("gle", text, out, base=model), out, until="clean")
    return out


def documents(corpus):
    return {re.sub(r"/\d+$", "", name) for name in kept_ids(corpus)}


def ngrams_13(corpus):
    texts = (re.findall(r"\w+", text.lower()) for text in kept_texts(corpus))
    return {tuple(words[i : i + 13]) for words in texts for i in range(len(words) - 12)}


def short_sentences_in(held_out, training):
    """Return the held-out sentences of 6 to 12 plain words that the training text has too."""
    pattern = r"(?m)(?:^|(?<=[a-z]\. ))[A-Z][^\W\d]+(?: [^\W\d]+){5,11}\.$"
    sentences = set(re.findall(pattern, "\n".join(kept_texts(held_out))))
    assert sentences
    trained = "\n".join(kept_texts(training))
    return [sentence for sentence in sentences if sentence in trained]


def num_bytes(corpus):
    return sum(len(text.encode()) for text in kept_texts(corpus))


def test_no_test_document_is_trained_on_and_little_is_lost(pages, roomy, tmp_path):
    closed = {**pages[0], "license": "All rights reserved"}
    out = corpus_steps(
        write_jsonl(tmp_path / "a.jsonl", [closed, *pages[1:]]), roomy, tmp_path / "r"
    )
    assert not documents(out / "split/test") & documents(out / "clean")
    assert not ngrams_13(out / "split/test") & ngrams_13(out / "clean")
    assert not short_sentences_in(out / "split/test", out / "clean")
    assert num_bytes(out / "clean") > 0.97 * num_bytes(out / "unique")
    assert {row["license"] for row in kept(out / "clean")} == {"CC-BY-4.0"}


def test_no_document_changes_split_as_the_corpus_changes(pages, roomy, tmp_path):
    rng = random.Random(0)
    pool = pages[:150] + [
        {**page, "id": f"copy-{page['id']}", "text": f"Tá an leagan seo nua.\n\n{page['text']}"}
        for page in pages[:50]
    ]
    text, out = write_jsonl(tmp_path / "a.jsonl", pool), tmp_path / "r"
    recipe = init("gle", text, out, base=roomy)
    trained, held_out = set(), set()
    for count in (200, 160, 120, 80):
        write_jsonl(text, rng.sample(pool, count))
        run_recipe(recipe, out, until="clean")
        trained |= documents(out / "clean")
        held_out |= documents(out / "split/test")
    assert held_out and not trained & held_out


@pytest.mark.parametrize("count", [20, 40])
def test_a_single_book_gives_one_contiguous_test_span(pages, roomy, tmp_path, count):
    (book := tmp_path / "book.txt").write_text("\n\n".join(page["text"] for page in pages[:count]))
    out = corpus_steps(book, roomy, tmp_path / "r")
    test, train = (
        [int(name.rpartition("/")[2]) for name in kept_ids(out / part)]
        for part in ("split/test", "clean")
    )
    assert not any(min(test) <= number <= max(test) for number in train)
    assert 0.04 < num_bytes(out / "split/test") / num_bytes(out / "clean") < 0.25
