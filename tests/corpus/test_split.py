"""Tests of the `split` step: stable held-out splits, books, small corpora and leakage."""

import random
import re
from collections import Counter

import pytest
from kit import kept, kept_ids, kept_texts, prose, rejected

from endonym import Boilerplate, Dedup, Ingest, Split, UserError
from endonym.corpus.steps import SPLIT_NAMES

ONLY_TEST = {"validation": 0, "latest": 0}


def article(seed, paragraphs=4):
    return "\n\n".join(prose(f"{seed} {n}", 30) for n in range(paragraphs))


def named(texts):
    return [{"id": name, "text": text} for name, text in texts.items()]


def documents(corpus):
    """Return the ids of the documents that have a chunk in this corpus."""
    return {name.partition("/")[0] for name in kept_ids(corpus)}


def chunk_numbers(corpus):
    """Return, for each document, the numbers of its chunks that are in this corpus."""
    numbers_by_document = {}
    for name, _, number in (name.partition("/") for name in kept_ids(corpus)):
        numbers_by_document.setdefault(name, []).append(int(number or 0))
    return numbers_by_document


def is_contiguous(numbers):
    return numbers == list(range(numbers[0], numbers[-1] + 1))


def dated(count):
    return [
        {
            "id": n,
            "text": prose(n, 20),
            "source": "ab"[n % 5 == 0],
            "date": f"2024-{1 + n % 4:02}-{1 + n % 23:02}",
        }
        for n in range(count)
    ]


def test_every_source_and_month_is_held_out_in_proportion(do, small_shards):
    split = do(Split, rows := dated(2000), validation=0.05, test=0.1, latest=0)

    def strata(documents):
        return Counter((row["source"], row["date"][:7]) for row in documents)

    for part, fraction in [("validation", 0.05), ("test", 0.1)]:
        drawn = strata(kept(split / part))
        for key, size in strata(rows).items():  # to within three standard deviations
            assert (
                abs(drawn[key] - fraction * size) <= 3 * (size * fraction * (1 - fraction)) ** 0.5
            )
    ids = [name for part in SPLIT_NAMES for name in kept_ids(split / part)]
    assert sorted(ids, key=int) == [str(n) for n in range(2000)]


def test_the_latest_set_is_later_than_everything_else(do):
    split = do(Split, dated(1000), latest=0.05)
    earlier = [row["date"] for part in SPLIT_NAMES[:3] for row in kept(split / part)]
    assert min(row["date"] for row in kept(split / "latest")) > max(earlier)
    assert 50 <= len(kept(split / "latest")) < 65


def test_one_crawl_date_gives_no_latest_set(do):
    split = do(Split, [{**row, "date": "2024-09-28"} for row in dated(200)])
    assert "latest" not in split.manifest.results["parts"]
    assert "no latest set" in split.manifest.warnings[0]


def test_ambiguous_dates_are_never_guessed(do):
    rows = [
        {**row, "date": f"{1 + n % 12:02}/{1 + n % 11:02}/2024"} for n, row in enumerate(dated(300))
    ]
    assert "--date-format" in do(Split, rows).manifest.warnings[0]
    split = do(Split, do(Ingest, rows, date_format="%d/%m/%Y"))
    assert {row["date"][:7] for row in kept(split / "latest")} == {"2024-11"}


def test_the_split_depends_on_the_seed_and_not_on_row_order(do):
    rows = dated(300)
    first, backwards, other = (
        set(kept_ids(do(Split, ordered_rows, test=0.1, seed=seed) / "test"))
        for ordered_rows, seed in [(rows, 0), (rows[::-1], 0), (rows, 1)]
    )
    assert first == backwards != other


@pytest.mark.parametrize("ending", [".", " and more"])
def test_a_leak_fails_the_run_until_dedup(do, ending):
    texts = [prose(n) for n in range(100)] + [prose(n) + ending for n in range(100)]
    with pytest.raises(UserError, match=r"would leak.*Run dedup"):
        do(Split, texts, test=0.1)
    assert do(Split, do(Dedup, texts), test=0.1).manifest.documents.kept == 100


def test_a_rare_near_leak_is_dropped_from_the_held_out_side(do):
    rows = [{"id": n, "text": prose(n, 20), "date": "2020-01-01"} for n in range(3000)]
    late = {"id": "late", "text": prose(7, 21), "date": "2021-01-01"}
    split = do(Split, [*rows, late], test=0.5, latest=0.0001)
    assert [evidence["reason"] for evidence in rejected(split).values()] == ["leak"]
    assert split.manifest.documents.kept == 3000


def test_a_whole_split_is_not_a_corpus(do):
    with pytest.raises(UserError, match="several sets"):
        do(Dedup, do(Split, dated(100)))


def test_a_corpus_with_too_few_documents_is_refused(do):
    with pytest.raises(UserError, match="--max-chars"):
        do(Split, [prose(1), prose(2)])


@pytest.mark.parametrize("cut", [{"max_chars": 300}, {"unit": "paragraph"}])
def test_the_chunks_of_a_document_stay_in_one_split(do, tmp_path, small_shards, cut):
    (folder := tmp_path / "texts").mkdir()
    for n in range(40):
        (folder / f"{n}.txt").write_text(article(n))
    split = do(Split, do(Ingest, folder, **cut), test=0.2, **ONLY_TEST)
    held_out, trained = ("".join(kept_texts(split / name)) for name in ("test", "train"))
    sides = Counter(
        (sum(part in held_out for part in parts), sum(part in trained for part in parts))
        for parts in (article(n).split("\n\n") for n in range(40))
    )
    assert set(sides) == {(4, 0), (0, 4)}


def test_chunks_without_origin_metadata_are_grouped_by_their_ids(do, monkeypatch):
    """Version 1 of ingest stored chunks this way. The short documents only have similar ids."""
    rows = [
        {"id": f"{n}/{i + 1}", "text": part}
        for n in range(40)
        for i, part in enumerate(article(n).split("\n\n"))
    ]
    rows += [{"id": f"short/{n + 1}", "text": prose(n, 3)} for n in range(50)]
    monkeypatch.setattr(Ingest, "version", 1)
    split = do(Split, do(Ingest, rows, max_chars=300), test=0.2, **ONLY_TEST)
    assert documents(split / "test") & documents(split / "train") == {"short"}


@pytest.mark.parametrize(("books", "paragraphs"), [(1, 100), (1, 500), (3, 500)])
def test_a_book_gives_one_contiguous_span_to_each_split(do, books, paragraphs):
    chunks = do(Ingest, [article(n, paragraphs) for n in range(books)], max_chars=500)
    split = do(Split, chunks, test=0.1, validation=0.04)
    for name, fraction in [("test", 0.1), ("validation", 0.04)]:
        numbers_by_document = chunk_numbers(split / name)
        assert len(numbers_by_document) == books
        for numbers in numbers_by_document.values():
            assert is_contiguous(numbers) and abs(len(numbers) - fraction * paragraphs / 2) <= 1


@pytest.mark.parametrize("max_chars", [None, 2000])
def test_a_giant_document_does_not_dominate_the_test_set(do, max_chars):
    giant = article("giant", 500)
    corpus = do(Ingest, [giant, *map(prose, range(20))], max_chars=max_chars)
    for seed in range(4):
        test = do(Split, corpus, test=0.4, seed=seed, **ONLY_TEST) / "test"
        assert sum(map(len, kept_texts(test))) < 0.5 * len(giant)


def test_changing_the_test_fraction_leaves_the_validation_set_unchanged(do):
    corpus = do(Ingest, dated(400))
    small, large = (do(Split, corpus, test=fraction, validation=0.1) for fraction in (0.05, 0.2))
    assert kept_ids(small / "validation") == kept_ids(large / "validation")
    assert set(kept_ids(small / "test")) < set(kept_ids(large / "test"))


def test_a_small_corpus_warns_with_the_fraction_that_keeps_its_test_set(do):
    texts = [prose(n) for n in range(12)]
    split = do(Split, texts, test=0.001, min_chars=1000, **ONLY_TEST)
    assert len(kept(split / "test")) == 3  # of 419 characters each
    fraction = float(re.search(r"set test = (.*)\.$", split.manifest.warnings[0])[1])
    pinned = do(Split, texts, test=fraction, **ONLY_TEST)
    assert kept_ids(pinned / "test") == kept_ids(split / "test") and not pinned.manifest.warnings


def test_removing_the_test_set_does_not_hold_out_training_text_instead(do):
    split = do(Split, dated(200), test=0.1, **ONLY_TEST)
    with pytest.raises(UserError, match="another --seed"):
        do(Split, split / "train", test=0.1, **ONLY_TEST)


def test_a_fixed_first_day_keeps_the_latest_set_stable(do):
    rows = dated(200)
    for subset in (rows, rows[:90]):
        split = do(Split, subset, latest_from="2024-04-10")
        late = [str(row["id"]) for row in subset if row["date"] >= "2024-04-10"]
        assert kept_ids(split / "latest") == late


def test_held_out_text_that_is_part_of_a_training_document_is_dropped(do):
    texts = {str(n): prose(n) for n in range(40)}
    before = kept_ids(do(Split, named(texts), test=0.3, **ONLY_TEST) / "test")
    texts["anthology"] = f"{article(0, 500)} {texts[before[0]]}"  # too long to be held out
    split = do(Split, named(texts), test=0.3, copies="drop", **ONLY_TEST)
    assert kept_ids(split / "test") == before[1:]
    assert rejected(split)[before[0]]["reason"] == "leak"


def test_a_test_set_that_was_all_copies_is_filled_again(do):
    texts = [prose(n // 2) + " eto" * (n % 2) for n in range(20)]
    split = do(Split, texts, test=0.05, copies="drop", **ONLY_TEST)
    test, train = ({int(n) // 2 for n in kept_ids(split / name)} for name in ("test", "train"))
    assert test and not test & train and len(test | train) == 10


def test_no_document_moves_out_of_training_when_others_come_or_go(do):
    """Runs boilerplate and split, with footers that count as boilerplate in only some corpora."""
    rng = random.Random(0)
    texts = {str(n): f"{article(n, rng.choice([1, 4]))}\n\n{prose(n % 5, 14)}" for n in range(90)}
    texts |= {f"copy of {n}": texts[str(n)] + " eto" for n in range(30)}
    texts["book"] = article("book", 500)
    trained, held_out, cut = set(), set(), set()
    for size in (len(texts), 100, 75, 50, 35):
        rows = named(dict(rng.sample(sorted(texts.items()), size)))
        bare = do(Boilerplate, do(Ingest, rows, max_chars=600))
        split = do(Split, bare, test=0.2, copies="drop", **ONLY_TEST)
        trained |= set(kept_ids(split / "train"))
        held_out |= set(kept_ids(split / "test"))
        cut |= {(row["id"], row["text"]) for row in kept(bare)}
    assert len({name for name, _ in cut}) < len(cut)  # some texts did differ between the corpora
    assert len(held_out) > 30 and not trained & held_out
