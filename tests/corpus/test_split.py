from collections import Counter

import pytest
from kit import kept, kept_ids, prose, rejected

from endonym import Dedup, Ingest, Split, UserError
from endonym.corpus.steps import SETS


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


def test_every_source_and_month_gives_its_share(do, small_shards):
    split = do(Split, rows := dated(2000), validation=0.05, test=0.1, latest=0)

    def strata(documents):
        return Counter((row["source"], row["date"][:7]) for row in documents)

    for part, share in [("validation", 0.05), ("test", 0.1)]:
        drawn = strata(kept(split / part))
        assert all(abs(drawn[key] - share * size) <= 1 for key, size in strata(rows).items())
    ids = [name for part in SETS for name in kept_ids(split / part)]
    assert sorted(ids, key=int) == [str(n) for n in range(2000)]


def test_the_latest_set_is_later_than_everything_else(do):
    split = do(Split, dated(1000), latest=0.05)
    earlier = [row["date"] for part in SETS[:3] for row in kept(split / part)]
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


def test_the_seed_chooses_and_the_order_of_rows_does_not(do):
    rows = dated(300)
    first, backwards, other = (
        set(kept_ids(do(Split, given, test=0.1, seed=seed) / "test"))
        for given, seed in [(rows, 0), (rows[::-1], 0), (rows, 1)]
    )
    assert first == backwards != other


@pytest.mark.parametrize("ending", ["", " and more"])
def test_a_leak_fails_the_run_until_dedup(do, ending):
    texts = [prose(n) for n in range(100)] + [prose(n) + ending for n in range(100)]
    with pytest.raises(UserError, match=r"would leak.*Run dedup"):
        do(Split, texts, test=0.1)
    assert len(kept(do(Split, do(Dedup, texts), test=0.1) / "test")) == 10


def test_a_rare_near_leak_is_dropped_from_the_held_out_side(do):
    rows = [{"id": n, "text": prose(n, 20), "date": "2020-01-01"} for n in range(3000)]
    late = {"id": "late", "text": prose(7, 21), "date": "2021-01-01"}
    split = do(Split, [*rows, late], test=0.5, latest=0.0001)
    assert [found["reason"] for found in rejected(split).values()] == ["leak"]
    assert split.manifest.documents.kept == 3000


def test_a_whole_split_is_not_a_corpus(do):
    with pytest.raises(UserError, match="several sets"):
        do(Dedup, do(Split, dated(100)))


def test_too_few_documents(do):
    with pytest.raises(UserError, match="--max-chars"):
        do(Split, [prose(1), prose(2)])
