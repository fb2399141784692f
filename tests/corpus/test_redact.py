"""Tests of the `redact` step, which masks e-mail addresses and phone numbers."""

import json

from kit import kept, kept_texts, prose

from endonym import Dedup, Redact


def test_redact_masks_text_and_metadata_or_only_counts(do):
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
        "doc_id": "help:03020000.xhp",
        "articleId": "chat_9841234567",
        "contact_id": "tel:03020000",
        "created": 9841234567,
    }
    names = ["a@example.org", "b@example.org", "9841234567", "page:01000000"]
    rows = kept(do(Redact, [row | {"id": name} for name in names * 5], workers=1))
    assert len({masked["id"] for masked in rows}) == 20
    starts = [masked["id"].partition("#")[0] for masked in rows]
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
        "doc_id": "help:03020000.xhp",
        "articleId": "chat_[phone]",
        "contact_id": "tel:[phone]",
        "created": 9841234567,
    }


def test_a_foreign_phone_number_in_an_identifier_is_masked(do):
    numbers = {"id": "wa:07700900123", "source": "wa:07911123456", "doc_id": "tel:00447911123456"}
    (row,) = kept(do(Redact, [{"text": "Dia duit", "language": "gle", **numbers}]))
    assert row["id"].startswith("wa:[phone]#") and row["source"] == "wa:[phone]"
    assert json.loads(row["metadata"]) == {"doc_id": "tel:[phone]"}


def test_a_short_number_is_masked_in_an_identifier_that_calls_it_a_phone_number(do):
    (row,) = kept(do(Redact, [{"text": "नमस्ते", "language": "npi", "source": "tel:01442233"}]))
    assert row["source"] == "tel:[phone]"


def test_short_valid_numbers_are_masked_outside_the_text_but_serial_numbers_stay(do):
    norwegian = {"text": "Hei", "language": "nob", "id": "22123456", "doc_id": "wiki:22123456"}
    norwegian |= {"source": "whatsapp_chat_40612345.txt", "sender": 40612345}
    irish = {"text": "Dia duit", "language": "gle", "id": "sms:02212345"}
    first, second = kept(do(Redact, [norwegian, irish]))
    assert (first["id"], first["source"]) == ("22123456", "whatsapp_chat_[phone].txt")
    assert json.loads(first["metadata"]) == {"doc_id": "wiki:22123456", "sender": "[phone]"}
    assert second["id"].startswith("sms:[phone]#")


def test_examples_in_manifests_hold_no_contact_details(do):
    corpus = do(Dedup, ["At siân@enghraifft.cymru heddiw"] * 2)
    assert "enghraifft" not in (corpus / "manifest.json").read_text()
