import json

import pytest
from kit import kept, kept_ids, kept_texts, prose, rejected, write_jsonl

from endonym import (
    Audit,
    Dedup,
    Gate,
    Ingest,
    Redact,
    Remove,
    TrainTokenizer,
    UserError,
)
from endonym.pipeline.licenses import terms_of


def test_t16_redact_masks_text_and_metadata_and_keeps_no_copy(do):
    rows = [
        {
            "text": "At siân@enghraifft.cymru, adran 4.2.1.3",
            "author": ["siân@enghraifft.cymru"],
            "n": 12345678901,
        },
        {"text": "फोन ९८४१२३४५६७"},
        {"text": "Ring 22 12 34 56", "language": "nob"},
        {"text": "Dim byd"},
    ]
    corpus = do(Redact, rows)
    assert kept_texts(corpus) == [
        "At [email], adran 4.2.1.3",
        "फोन [phone]",
        "Ring [phone]",
        "Dim byd",
    ]
    assert json.loads(kept(corpus)[0]["metadata"]) == {"author": ["[email]"], "n": 12345678901}
    counted = do(Redact, rows, mode="count")
    assert kept_texts(counted) == [row["text"] for row in rows]
    assert (
        corpus.manifest.results
        == counted.manifest.results
        == {"emails": 2, "phones": 2, "documents": 3}
    )


def test_redact_masks_every_column_and_ids_stay_unique(do, small_shards):
    row = {
        "text": prose(1),
        "language": "npi",
        "url": "https://me:pw@x.example/2024/1234567890?to=sita%40example.org&tel=%2B447700900123",
        "source": "chat_9841234567",
        "license": "ask ram@example.org",
        "date": "2024-01-02",
        "to": {"a@example.org": 1, "b@example.org": [{"sender": 9841234567}]},
        "user_id": "+44 7700 900123",
        "phone": 5550123,
        "page_id": "0012345678",
        "created": 9841234567,
    }
    names = ["a@example.org", "b@example.org", "9841234567", "page:01000000"]
    rows = kept(do(Redact, [row | {"id": name} for name in names * 5], workers=1))
    assert len({one["id"] for one in rows}) == 20
    starts = [one["id"].partition("#")[0] for one in rows]
    assert starts == ["[email]", "[email]", "[phone]", "page:01000000"] * 5
    assert [rows[0][name] for name in ("url", "source", "license", "date")] == [
        "https://x.example/2024/1234567890?to=[email]&tel=[phone]",
        "chat_[phone]",
        "ask [email]",
        "2024-01-02",
    ]
    assert json.loads(rows[0]["metadata"]) == {
        "to": {"[email]": 1, "[email] (2)": [{"sender": "[phone]"}]},
        "user_id": "[phone]",
        "phone": "[phone]",
        "page_id": "0012345678",
        "created": 9841234567,
    }


def test_examples_in_manifests_hold_no_contact_details(do):
    corpus = do(Dedup, ["At siân@enghraifft.cymru heddiw"] * 2)
    assert "enghraifft" not in (corpus / "manifest.json").read_text()


def test_removal_by_domain_and_address(do, tmp_path):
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
    (listed := tmp_path / "list.txt").write_text(
        "\ufeff# requests\r\nհայ.example\r\n\r\npapur.cymr\r\n"
    )
    rows = [{"text": "testun", "url": url} for url in urls]
    corpus = do(Remove, rows, url=["papur.cymru", "https://example.org/tân"], lists=listed)
    assert [row["url"] for row in kept(corpus)] == [url for url, gone in urls.items() if not gone]
    assert "testun" not in str(rejected(corpus))
    assert "matched nothing, such as papur.cymr." in corpus.manifest.warnings[1]


def test_a_removal_that_matches_nothing_is_refused(do, tmp_path):
    rows = [{"text": "a", "url": "https://papur.cymru/a"}, {"text": "b"}]
    with pytest.raises(UserError, match=r"matches papur\.cymr\. .* 1 documents have no URL"):
        do(Remove, rows, url=["papur.cymru", "papur.cymr"])
    (listed := tmp_path / "list.txt").write_text("papur.cymr\n")
    with pytest.raises(UserError, match=r"list\.txt, such as papur\.cymr\."):
        do(Remove, rows, lists=listed)


def test_a_document_without_a_url_is_removed_by_its_id_or_source(do):
    rows = [{"id": "https://papur.cymru/a"}, {"source": "www.papur.cymru"}, {"id": "stays"}]
    assert kept_ids(do(Remove, [row | {"text": "a"} for row in rows], url="papur.cymru")) == [
        "stays"
    ]


def test_a_list_that_is_not_unicode_is_named(do, tmp_path):
    (listed := tmp_path / "list.txt").write_text("example.org/tân\n", "cp1252")
    with pytest.raises(UserError, match=r"list\.txt is not Unicode"):
        do(Remove, ["testun"], lists=listed)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        (
            "non-commercial",
            [
                "CC-BY-NC-4.0",
                "cc by-nc-sa 3.0",
                "https://creativecommons.org/licenses/by-nc-nd/4.0/",
                "Attribution-NonCommercial",
                "MIT AND CC_BY_NC",
                "research use only",
                "CC-BY-NC4.0",
                "Attribution - Pas d'Utilisation Commerciale",
                "Attribution-NoCommercial",
            ],
        ),
        ("non-commercial", ["Non-commercial use permitted", "CCBYNC", "CC BY, educational use"]),
        ("no derivatives", ["CC-BY-ND-4.0", "Attribution, no modifications", "CC BY SinDerivadas"]),
        ("rights reserved", ["© Éditions Exemple SA", "Copyright 2020 Papur", "Cedwir pob hawl"]),
        ("rights reserved", ["Attribution; do not redistribute", "Nur mit Genehmigung", "closed"]),
        ("rights reserved", ["http://rightsstatements.org/vocab/InC/1.0/", "Tous droits réservés"]),
        ("open", ["Copyright 2020 Papur, MIT", "CC BY 4.0, some rights reserved"]),
        ("open", ["Crown copyright, OGL", "CC-BY, commercial use allowed"]),
        ("share-alike", ["© Papur, CC BY-SA 4.0"]),
        ("unknown", ["No known copyright", "used with permission"]),
        ("rights reserved", ["© 2020. All rights reserved."]),
        (
            "share-alike",
            [
                "CC-BY-SA",
                "https://creativecommons.org/licenses/by-sa/4.0/deed.an",
                "GPL-3.0-or-later",
                "GPLv2",
                "MPL-2.0",
                "ODbL",
            ],
        ),
        (
            "open",
            [
                "CC0-1.0",
                "CC-BY-4.0",
                "https://creativecommons.org/licenses/by/4.0/",
                "public-domain (US)",
                "odc-by",
                "OGL-UK-3.0",
                "Apache-2.0",
                "MIT, Acme Inc",
            ],
        ),
        ("unknown", [None, "other", "licence", "Tatoeba terms of use", "Not in the public domain"]),
        ("unknown", ["CC-BY-4.0 AND other"]),
        ("open", ["CC-BY-4.0 AND MIT"]),
    ],
)
def test_licence_names(terms, names):
    assert {terms_of(name).value for name in names} == {terms}


def test_the_gate_and_share_alike_terms_carried_forward(do):
    names = ["CC-BY-NC-SA-4.0", "CC-BY-SA-4.0", "MPL-2.0", "MIT", None]
    rows = [{"id": n, "text": prose(n), "license": name} for n, name in enumerate(names)]
    gated = do(Gate, rows)
    assert kept_ids(gated) == ["1", "2", "3", "4"]
    assert rejected(gated)["0"]["reason"] == "non_commercial"
    later = do(TrainTokenizer, do(Dedup, gated), vocab_size=300)
    assert json.loads((later / "manifest.json").read_bytes())["share_alike"] == [
        "CC-BY-SA-4.0",
        "MPL-2.0",
    ]
    assert kept_ids(do(Gate, rows, release_under="CC-BY-SA-4.0", unknown="drop")) == ["1", "3"]
    assert kept_ids(do(Gate, rows, release_under="Apache-2.0", allow=[names[0]])) == ["0", "3", "4"]
    with pytest.raises(UserError, match="non_commercial"):
        do(Gate, rows[:1])


def test_the_audit_counts_and_its_datasheet_stays_text(do, tmp_path):
    attack = "<script>x</script> | [a](http://example.org) a@example.org"
    rows = [
        {"text": prose(n), "source": "news", "date": f"202{n % 2}-01-02", "license": "CC-BY-SA-4.0"}
        for n in range(5)
    ]
    unique = do(Dedup, [*rows, *[{"text": attack, "source": attack}] * 2])
    other = write_jsonl(tmp_path / "other.jsonl", [prose(0) + " more", prose(9), prose(9)])
    audit = do(Audit, (unique, other), against=[prose(1, 13)])
    results = audit.manifest.results
    assert results["by_date"] == {"2020": 3, "2021": 2, "(none)": 4}
    assert results["by_license"] == {"CC-BY-SA-4.0": 5, "(none)": 4}
    assert results["bytes"] == sum(
        len(text.encode()) for text in [*kept_texts(unique), prose(0) + " more", prose(9) * 2]
    )
    name = unique.path.name
    copies = {(line["corpus"], line["copy_in"]): line["documents"] for line in results["copies"]}
    assert copies == {
        (name, name): 0,
        (name, "other.jsonl"): 1,
        ("other.jsonl", name): 1,
        ("other.jsonl",) * 2: 1,
    }
    assert (results["benchmarks"][0]["documents"], results["personal_data"]["emails"]) == (1, 2)

    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render((audit / "datasheet.md").read_text())
    assert "1 dropped as exact duplicate" in page and "Share-alike" in page
    assert "&lt;script&gt;x&lt;/script&gt; | [a]" in page
    assert "<script" not in page and "<a " not in page


def test_named_columns(do):
    row = {"Testun": "Bore da", "Dolen": "u", "source": "2020-01-02"}
    (found,) = kept(do(Ingest, [row], text_column="testun", columns=["url=dolen", "date=source"]))
    assert (found["url"], found["date"], found["source"]) == ("u", "2020-01-02", "rows0")


def test_a_licence_in_a_list_an_object_or_front_matter_meets_the_gate(do, tmp_path):
    barred = "CC-BY-NC-4.0"
    shapes = [
        {"license": ["MIT", barred]},
        {"license": {"name": barred}},
        {"meta": {"license": barred}},
    ]
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "a", **shape} for shape in [*shapes, {}]])
    (tmp_path / "in/b.md").write_text(f"---\nlicense:\n  - {barred}\n---\nb")
    (tmp_path / "in/c.html").write_text(
        '<a rel=license href="/licenses/by/4.0">c</a><a rel=license href="/by-nc/4.0">d</a>'
    )
    assert kept_ids(do(Gate, tmp_path / "in")) == ["a.jsonl:4"]
