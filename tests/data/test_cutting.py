import json

from kit import kept, prose
from xxhash import xxh3_64_hexdigest

from endonym import Ingest


def marks(corpus):
    return [json.loads(row["metadata"]).get("piece") for row in kept(corpus)]


def test_pieces_name_their_document_and_keep_it_when_cut_again(do):
    text, of = "un dau tri pedwar", xxh3_64_hexdigest(b"un dau tri pedwar")
    cut = do(Ingest, [text, "pump"], max_chars=12)
    first, second = ({"of": of, "number": number, "count": 2} for number in range(2))
    assert marks(cut) == [first, second, None]
    assert marks(do(Ingest, cut, max_chars=8)) == [first, first, second, None]


def test_paragraphs_are_pieces_of_their_file_and_lines_are_not(do, tmp_path):
    (path := tmp_path / "book.txt").write_text(text := "un dau tri pedwar\n\npump")
    of = xxh3_64_hexdigest(text.encode())
    assert marks(do(Ingest, path, unit="paragraph", max_chars=12)) == [
        {"of": of, "number": number, "count": 3} for number in range(3)
    ]
    assert marks(do(Ingest, path, unit="line")) == [None, None]


def test_cutting_keeps_a_users_field_and_does_not_multiply_large_metadata(do):
    rows = [{"text": prose(1), "piece": "sonata"}, {"text": prose(2), "html": "<p>" * 10_000}]
    found = [json.loads(row["metadata"]) for row in kept(do(Ingest, rows, max_chars=100))]
    assert found[0]["metadata.piece"] == found[1]["metadata.piece"] == "sonata"
    assert [fields["piece"]["number"] for fields in found if "html" in fields] == [0]
