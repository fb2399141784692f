import bz2
import gzip
import json
import lzma
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from kit import kept, kept_ids, kept_texts, prose, rejected, write_jsonl

from endonym import Ingest, Redact, UserError
from endonym.data.documents import read_documents, with_metadata_opened
from endonym.data.formats import read_records
from endonym.data.grouping import Room, database, parquet_stream
from endonym.data.head_sample import openings
from endonym.data.read_options import Reading
from endonym.data.records import Piece, Rejection


def read(path):
    """The documents of a file, and its rejections."""
    found = list(read_documents(Piece(path, path.name), Reading()))
    rows = [row for one in found if isinstance(one, pa.Table) for row in one.to_pylist()]
    return rows, [one.evidence for one in found if isinstance(one, Rejection)]


@pytest.mark.parametrize("field", ["x", "license", "metadata"])
def test_deep_json_loses_nothing_and_later_steps_take_it(do, tmp_path, field):
    lines = [f'{{"text": "{n}", "{field}": {"[" * n}"a@b.org"{"]" * n}}}' for n in (1, 1000, 10**5)]
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    corpus = do(Ingest, path)
    assert kept_texts(do(Redact, corpus)) == ["1", "1000"]
    assert "a@b.org" in str(kept(corpus)[1])
    assert rejected(corpus)["a.jsonl:3"]["reason"] == "bad_json"


@pytest.mark.parametrize("layout", ["top", "object", "string"])
def test_fields_that_differ_in_each_row_take_linear_memory(tmp_path, layout):
    own = [{f"k{n}": n} for n in range(2000)]
    place = {
        "top": dict,
        "object": lambda f: {"meta": f},
        "string": lambda f: {"meta": json.dumps(f)},
    }
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "Un", **place[layout](f)} for f in own])
    found = read_records(Piece(path, path.name), Reading())
    batches = [batch for records in found for batch in with_metadata_opened(records)]
    assert sum(len(batch.columns) * len(batch.lines) for batch in batches) < 150 * len(own)
    assert [json.loads(row["metadata"]) for row in read(path)[0]] == own


@pytest.mark.parametrize("odd", [r'"\udc00"', r'"\ud800"', r'"\ud800\u0041"'])
def test_a_lone_surrogate_costs_its_line(tmp_path, odd):
    (path := tmp_path / "a.jsonl").write_text(f'{{"text": "Un"}}\n{{"text": {odd}}}\n')
    rows, (fault,) = read(path)
    assert ([row["text"] for row in rows], fault["line"]) == (["Un"], 2)


def test_a_lone_surrogate_in_a_list_costs_its_record(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"text": "\ud83d"}, {"text": "Dau"}]))
    rows, (fault,) = read(path)
    assert ([row["id"] for row in rows], fault["line"]) == (["a.json:2"], 1)


def test_long_integers_keep_every_digit(tmp_path):
    ids = [1, 2**64 - 1, 2**127 + 1, -(2**63) - 1]
    rows, _ = read(write_jsonl(tmp_path / "a.jsonl", [{"text": "Un", "id": n} for n in ids]))
    assert [row["id"] for row in rows] == list(map(str, ids))


def test_duckdb_reads_files_under_any_folder_name(tmp_path):
    for key, name in enumerate(["a[1]", "a1"]):
        (tmp_path / name / "key=7").mkdir(parents=True)
        pq.write_table(pa.table({"key": [key]}), tmp_path / name / "key=7" / "0.parquet")
    with database(Room(2**27, tmp_path)) as connection:
        connection.register("rows", parquet_stream([tmp_path / "a[1]" / "key=7" / "0.parquet"]))
        assert connection.sql("FROM rows").fetchall() == [(0,)]


def test_a_field_may_change_its_type_from_line_to_line(tmp_path, small_shards):
    values = [v for v in (None, 1, "2024-01-02", 2**63 + 1, True, 0.5, [1]) for _ in range(90)]
    rows, _ = read(write_jsonl(tmp_path / "a.jsonl", [{"text": "Un", "v": v} for v in values]))
    assert [repr(json.loads(row["metadata"]).get("v")) for row in rows] == list(map(repr, values))


@pytest.mark.parametrize("shape", ["plain", "categories", "one list", "rows"])
def test_a_parquet_bomb_is_refused_whole(tmp_path, shape):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 8000), pa.array(["bore da " * 125_000]))
    if shape == "one list":
        column = pa.ListArray.from_arrays([0, 8000], column)
    if shape == "rows":
        column = pa.nulls(2_000_000)
    path, options = tmp_path / "a.parquet", {"compression": "zstd", "row_group_size": 2**26}
    pq.write_table(pa.table({"text": column}), path, store_schema=shape == "categories", **options)
    rows, (fault,) = read(path)
    assert not rows
    assert ("2,000,000 rows" if shape == "rows" else "128 MiB") in fault["problem"]


def test_odd_values_in_parquet_cost_at_most_their_row(tmp_path):
    texts = pa.array([b"Un", b"\xff", b"Tri"]).view(pa.string())
    times = pa.array([0, 0, 2**60], pa.timestamp("us"))
    pq.write_table(pa.table({"text": texts, "seen": times}), path := tmp_path / "a.parquet")
    rows, (fault,) = read(path)
    assert ([row["text"] for row in rows], fault["line"]) == (["Un", "Tri"], 2)
    assert json.loads(rows[0]["metadata"]) == {"seen": "1970-01-01T00:00:00"}


def test_a_pdf_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.data.formats.pdf.MAX_STREAM", 2**20)
    stream = zlib.compress(zlib.compress(b"q Q " * 2**19))
    head = b"%PDF-1.4\n1 0 obj<</Filter[/FlateDecode/FlateDecode]>>stream\n"
    (path := tmp_path / "a.pdf").write_bytes(head + stream + b"\nendstream endobj")
    assert "unpacks to over 1 MiB" in read(path)[1][0]["problem"]


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("lost", [1, 5, 3000])
def test_a_cut_off_file_stops_the_step_in_each_compression(tmp_path, ending, lost):
    data = write_jsonl(tmp_path / "a.jsonl", map(prose, range(200))).read_bytes()
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packed = packers.get(ending, lambda data: pa.compress(data, "zstd", asbytes=True))(data)
    (path := tmp_path / f"a.jsonl.{ending}").write_bytes(packed[:-lost])
    with pytest.raises(UserError, match="cannot be read to its end"):
        read(path)


def test_lock_files_are_passed_over_without_a_warning(do, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("a.txt", "~$a.txt", "~$a.docx", "Thumbs.db"):
        (folder / name).write_text("Bore da")
    corpus = do(Ingest, folder)
    assert kept_ids(corpus) == ["a.txt"]
    assert corpus.manifest.documents.dropped == {"system_file": 3}
    assert not [line for line in corpus.manifest.warnings if "rejected as" in line]


def test_a_look_at_an_unreadable_file_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.data.head_sample._REJECTIONS", 10)
    rows = [{"testun": n} for n in range(500)]
    piece = Piece(write_jsonl(tmp_path / "a.jsonl", rows), "a.jsonl")
    assert [found.reason for _, found in openings([piece], Reading(), 100)] == ["no_text"] * 10
    assert sum(isinstance(one, Rejection) for _, one in openings([piece], Reading(), None)) == 500
