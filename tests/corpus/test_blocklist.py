"""Tests of the `remove` step, which applies a URL blocklist."""

import pytest
from kit import kept, kept_ids, rejected

from endonym import Remove, UserError


def test_a_domain_covers_its_subdomains_and_a_url_covers_the_paths_below_it(do, tmp_path):
    urls = {
        "https://WWW.Papur.cymru/a": True,
        "http://blog.papur.cymru:8080/": True,
        "https://nidpapur.cymru/": False,
        "https://example.org/?from=papur.cymru": False,
        "http://example.org/t%C3%A2n/#top": True,
        "https://example.org/tân/2?page=3": True,
        "https://example.org/tânio": False,
        "https://xn--y9a3aq.example/x": True,
        None: False,
    }
    (blocklist := tmp_path / "list.txt").write_text(
        "\ufeff# requests\r\nհայ.example\r\n\r\npapur.cymr\r\n"
    )
    rows = [{"text": "testun", "url": url} for url in urls]
    corpus = do(Remove, rows, url=["papur.cymru", "https://example.org/tân"], lists=blocklist)
    assert [row["url"] for row in kept(corpus)] == [
        url for url, is_removed in urls.items() if not is_removed
    ]
    assert "testun" not in str(rejected(corpus))
    assert "matched nothing, such as papur.cymr." in corpus.manifest.warnings[1]


def test_a_removal_that_matches_nothing_is_refused(do, tmp_path):
    rows = [{"text": "a", "url": "https://papur.cymru/a"}, {"text": "b"}]
    with pytest.raises(UserError, match=r"matches papur\.cymr\. .* 1 documents have no URL"):
        do(Remove, rows, url=["papur.cymru", "papur.cymr"])
    (blocklist := tmp_path / "list.txt").write_text("papur.cymr\n")
    with pytest.raises(UserError, match=r"list\.txt, such as papur\.cymr\."):
        do(Remove, rows, lists=blocklist)


def test_a_document_without_a_url_is_removed_by_its_id_or_source(do):
    rows = [{"id": "https://papur.cymru/a"}, {"source": "www.papur.cymru"}, {"id": "stays"}]
    assert kept_ids(do(Remove, [row | {"text": "a"} for row in rows], url="papur.cymru")) == [
        "stays"
    ]


def test_a_blocklist_that_is_not_unicode_is_named_in_the_error(do, tmp_path):
    (blocklist := tmp_path / "list.txt").write_text("example.org/tân\n", "cp1252")
    with pytest.raises(UserError, match=r"list\.txt is not Unicode"):
        do(Remove, ["testun"], lists=blocklist)
