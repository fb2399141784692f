"""Tests of the `decontaminate` step: n-gram overlap with benchmarks and held-out sets."""

import random

import pytest
from kit import kept_ids, kept_texts, prose, rejected, write_jsonl

from endonym import Decontaminate, Ingest, UserError


def embedded(text, seed=99):
    """Return `text` surrounded by unrelated words."""
    return f"{prose(seed, 20)} {text} {prose(seed + 1, 20)}"


def test_one_shared_13_gram_drops_a_document(do):
    item = prose(1, 30).split()
    documents = [embedded(" ".join(item[5:17])), embedded(", ".join(item[5:18]).upper())]
    corpus = do(Decontaminate, documents, against=[{"question": " ".join(item)}])
    assert kept_ids(corpus) == ["0"]
    evidence = rejected(corpus)["1"]
    assert (evidence["item"], evidence["shared"]) == (
        "rows0.jsonl:1",
        ", ".join(item[5:18]).upper(),
    )


def test_an_item_shorter_than_the_ngram_is_matched_whole_if_it_has_five_words(do):
    items = ["Beth yw prifddinas hen Cymru?", "Ble mae'r gath", prose(3, 12)]
    documents = [embedded(item) for item in items] + [embedded(prose(3, 11)), items[0]]
    corpus = do(Decontaminate, documents, against=[{"question": item} for item in items])
    assert kept_ids(corpus) == ["1", "3"]
    (entry,) = corpus.manifest.results["benchmarks"]
    assert (entry["items"], entry["too_short"], entry["items_found"], entry["documents"]) == (
        3,
        1,
        2,
        3,
    )


def test_nested_fields_count_but_short_choices_and_links_do_not(do):
    item = {
        "input": [{"role": "user", "content": prose(1, 7)}],
        "choices": {"text": ["none of the above is true", prose(2, 14)]},
        "link": "https://example.org/a/b c/d/e",
    }
    documents = [prose(1, 7), "none of the above is true", prose(2, 14), item["link"]]
    assert kept_ids(do(Decontaminate, [embedded(text) for text in documents], against=[item])) == [
        "1",
        "3",
    ]


def test_five_characters_without_spaces_are_not_five_words(do):
    items = [{"q": "我们是学生"}, {"q": "下面哪一个城市是中国的首都"}]
    corpus = do(
        Decontaminate, ["今天我们是学生吗", "请问下面哪一个城市是中国的首都呢"], against=items
    )
    assert kept_ids(corpus) == ["0"]


def test_each_benchmark_is_counted_even_for_the_same_document(do, tmp_path):
    first = write_jsonl(tmp_path / "a" / "test.jsonl", [prose(1), prose(2)])
    second = write_jsonl(tmp_path / "b" / "test.jsonl", [prose(1), prose(3)])
    held_out = do(Ingest, [prose(4)])
    corpus = do(Decontaminate, [prose(n) for n in (1, 3, 4, 5)], against=(first, second, held_out))
    report = {
        entry["benchmark"]: entry["documents"] for entry in corpus.manifest.results["benchmarks"]
    }
    assert report == {"a/test.jsonl": 1, "b/test.jsonl": 2, held_out.path.name: 1}


@pytest.mark.parametrize("n", [5, 8, 13])
def test_the_result_matches_a_brute_force_search(do, small_shards, n):
    rng = random.Random(n)
    items = [prose(seed, rng.randint(3, 30)).split() for seed in range(60)]
    documents = []
    for seed in range(300):
        item = rng.choice(items)
        documents.append(
            embedded(" ".join(item[rng.randrange(3) :][: rng.randint(3, 20)]), 1000 + 2 * seed)
        )
    ngrams = [
        " ".join(words[i : i + n])
        for words in items
        if len(words) >= 5
        for i in range(max(1, len(words) - n + 1))
    ]
    clean = [str(i) for i, text in enumerate(documents) if not any(run in text for run in ngrams)]
    corpus = do(Decontaminate, documents, against=[" ".join(item) for item in items], ngram=n)
    assert kept_ids(corpus) == clean
    assert all(evidence["shared"] in ngrams for evidence in rejected(corpus).values())


def test_a_broken_or_useless_benchmark_is_refused(do, tmp_path):
    (broken := tmp_path / "broken.jsonl").write_text('{"q": "a b c d e f"}\n{"q": ')
    with pytest.raises(UserError, match=r"broken\.jsonl, line 2"):
        do(Decontaminate, [prose(1)], against=broken)
    with pytest.raises(UserError, match="no overlap with it could be found"):
        do(Decontaminate, [prose(1)], against=[{"q": "too short"}])
    with pytest.raises(UserError, match="Did you mean 'source'"):
        do(Decontaminate, [prose(1)], against=[{"source": prose(2)}], fields=["sourse"])


def test_a_field_named_source_and_a_metadata_field_are_both_indexed(do):
    texts = [prose(1), prose(2)]
    assert kept_ids(do(Decontaminate, texts, against=[{"source": prose(1)}])) == ["1"]
    ingested = do(Ingest, [{"text": prose(3), "question": prose(2)}])
    assert kept_ids(do(Decontaminate, texts, against=ingested, fields=["question"])) == ["0"]


def test_dropping_every_document_fails_and_names_the_reason(do):
    with pytest.raises(UserError, match=r"Nothing is left.*contaminated"):
        do(Decontaminate, [prose(1)], against=[prose(1)])


def test_only_the_sentences_shared_with_held_out_text_are_cut(do, small_shards):
    stock, first, last = (prose(n, 14).capitalize() + "." for n in range(3))
    held_out = do(Ingest, [f"{prose(5)}. {stock}", prose(6, 8)])
    documents = [
        f"{first} {stock} {last}",
        f"{first}\n\n{stock[:34]}\n{stock[35:]}\n\n{last}",
        stock,
        f"{stock} {embedded(prose(6, 8).replace(' ', '. ', 1))}",  # a short item in two sentences
        f"{stock} {first} {prose(7, 13).capitalize()}.",
    ]
    benchmark = write_jsonl(held_out.path.parent / "quiz.jsonl", [prose(7, 13)])
    corpus = do(Decontaminate, documents, against=(held_out, benchmark), cut_sentences=True)
    assert kept_texts(corpus) == [f"{first} {last}", f"{first}\n\n{last}"]
    assert corpus.manifest.passages.dropped == {"contaminated": 2}


def test_a_short_held_out_sentence_is_cut_from_text_and_drops_a_pair(do):
    short, first, last = (prose(n, 7).capitalize() + "." for n in range(3))
    held_out = do(Ingest, [f"{prose(5)}. {short} {prose(6).capitalize()}."])
    longer = f"{prose(7, 3).capitalize()} {short.lower()}"
    documents = [f"{first} {short} {last}", f"{last}\n{longer}"]
    cut = do(Decontaminate, documents, against=held_out, cut_sentences=True)
    assert kept_texts(cut) == [f"{first} {last}", last]
    assert kept_texts(do(Decontaminate, documents, against=held_out)) == documents
    pairs = [{"text": text, "english": f"This is line {len(text)}."} for text in (longer, first)]
    assert kept_texts(do(Decontaminate, pairs, against=held_out)) == [first]


def test_shared_sentences_are_cut_in_a_script_without_spaces(do):
    stock = "如果您需要更多的信息请在工作时间联系我们当地的办公室或者访问网站。"
    held_out = do(Ingest, ["今天下雨。" + stock])
    corpus = do(
        Decontaminate, [f"他是学生。{stock}她是老师。"], against=held_out, cut_sentences=True
    )
    assert kept_texts(corpus) == ["他是学生。她是老师。"]
