import json

from kit import kept, prose
from xxhash import xxh3_64_hexdigest

from endonym import Ingest


def chunk_markers(corpus):
    return [json.loads(row["metadata"]).get("piece") for row in kept(corpus)]


def test_chunks_record_their_document_and_keep_it_when_chunked_again(do):
    text, document_hash = "un dau tri pedwar", xxh3_64_hexdigest(b"un dau tri pedwar")
    chunked = do(Ingest, [text, "pump"], max_chars=12)
    first, second = ({"of": document_hash, "number": number, "count": 2} for number in range(2))
    assert chunk_markers(chunked) == [first, second, None]
    assert chunk_markers(do(Ingest, chunked, max_chars=8)) == [first, first, second, None]


def test_paragraphs_are_chunks_of_their_file_but_lines_are_not(do, tmp_path):
    (path := tmp_path / "book.txt").write_text(text := "un dau tri pedwar\n\npump")
    document_hash = xxh3_64_hexdigest(text.encode())
    assert chunk_markers(do(Ingest, path, unit="paragraph", max_chars=12)) == [
        {"of": document_hash, "number": number, "count": 3} for number in range(3)
    ]
    assert chunk_markers(do(Ingest, path, unit="line")) == [None, None]


def test_chunking_keeps_a_users_piece_field_and_does_not_copy_large_metadata(do):
    rows = [{"text": prose(1), "piece": "sonata"}, {"text": prose(2), "html": "<p>" * 10_000}]
    metadata = [json.loads(row["metadata"]) for row in kept(do(Ingest, rows, max_chars=100))]
    assert metadata[0]["metadata.piece"] == metadata[1]["metadata.piece"] == "sonata"
    assert [fields["piece"]["number"] for fields in metadata if "html" in fields] == [0]
