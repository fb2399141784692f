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
from endonym.data.column_mapping import flatten_metadata
from endonym.data.documents import read_documents
from endonym.data.formats import read_records
from endonym.data.grouping import SpillConfig, duckdb_connection, parquet_stream
from endonym.data.head_sample import read_file_heads
from endonym.data.read_options import ReadOptions
from endonym.data.records import FileSplit, Rejection


def read(path):
    """Return a file's documents, and the evidence of its rejections."""
    results = list(read_documents(FileSplit(path, path.name), ReadOptions()))
    rows = [row for result in results if isinstance(result, pa.Table) for row in result.to_pylist()]
    return rows, [result.evidence for result in results if isinstance(result, Rejection)]


@pytest.mark.parametrize("field", ["x", "license", "metadata"])
def test_deeply_nested_json_is_kept_and_later_steps_can_read_it(do, tmp_path, field):
    lines = [f'{{"text": "{n}", "{field}": {"[" * n}"a@b.org"{"]" * n}}}' for n in (1, 1000, 10**5)]
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    corpus = do(Ingest, path)
    assert kept_texts(do(Redact, corpus)) == ["1", "1000"]
    assert "a@b.org" in str(kept(corpus)[1])
    assert rejected(corpus)["a.jsonl:3"]["reason"] == "bad_json"


@pytest.mark.parametrize("layout", ["top", "object", "string"])
def test_fields_that_differ_in_each_row_take_linear_memory(tmp_path, layout):
    row_fields = [{f"k{n}": n} for n in range(2000)]
    wrappers = {
        "top": dict,
        "object": lambda f: {"meta": f},
        "string": lambda f: {"meta": json.dumps(f)},
    }
    path = write_jsonl(
        tmp_path / "a.jsonl", [{"text": "Un", **wrappers[layout](f)} for f in row_fields]
    )
    results = read_records(FileSplit(path, path.name), ReadOptions())
    batches = [batch for records in results for batch in flatten_metadata(records)]
    assert sum(len(batch.columns) * len(batch.lines) for batch in batches) < 150 * len(row_fields)
    assert [json.loads(row["metadata"]) for row in read(path)[0]] == row_fields


@pytest.mark.parametrize("surrogate", [r'"\udc00"', r'"\ud800"', r'"\ud800\u0041"'])
def test_a_lone_surrogate_rejects_only_its_line(tmp_path, surrogate):
    (path := tmp_path / "a.jsonl").write_text(f'{{"text": "Un"}}\n{{"text": {surrogate}}}\n')
    rows, (evidence,) = read(path)
    assert ([row["text"] for row in rows], evidence["line"]) == (["Un"], 2)


def test_a_lone_surrogate_in_a_list_rejects_only_its_record(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"text": "\ud83d"}, {"text": "Dau"}]))
    rows, (evidence,) = read(path)
    assert ([row["id"] for row in rows], evidence["line"]) == (["a.json:2"], 1)


def test_long_integers_keep_every_digit(tmp_path):
    ids = [1, 2**64 - 1, 2**127 + 1, -(2**63) - 1]
    rows, _ = read(write_jsonl(tmp_path / "a.jsonl", [{"text": "Un", "id": n} for n in ids]))
    assert [row["id"] for row in rows] == list(map(str, ids))


def test_duckdb_reads_files_under_any_folder_name(tmp_path):
    for key, name in enumerate(["a[1]", "a1"]):
        (tmp_path / name / "key=7").mkdir(parents=True)
        pq.write_table(pa.table({"key": [key]}), tmp_path / name / "key=7" / "0.parquet")
    with duckdb_connection(SpillConfig(2**27, tmp_path)) as connection:
        connection.register("rows", parquet_stream([tmp_path / "a[1]" / "key=7" / "0.parquet"]))
        assert connection.sql("FROM rows").fetchall() == [(0,)]


def test_a_field_may_change_its_type_from_line_to_line(tmp_path, small_shards):
    values = [v for v in (None, 1, "2024-01-02", 2**63 + 1, True, 0.5, [1]) for _ in range(90)]
    rows, _ = read(write_jsonl(tmp_path / "a.jsonl", [{"text": "Un", "v": v} for v in values]))
    assert [repr(json.loads(row["metadata"]).get("v")) for row in rows] == list(map(repr, values))


@pytest.mark.parametrize("shape", ["plain", "categories", "one list", "rows"])
def test_a_parquet_bomb_is_rejected_before_any_row_is_used(tmp_path, shape):
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 8000), pa.array(["bore da " * 125_000]))
    if shape == "one list":
        column = pa.ListArray.from_arrays([0, 8000], column)
    if shape == "rows":
        column = pa.nulls(2_000_000)
    path, options = tmp_path / "a.parquet", {"compression": "zstd", "row_group_size": 2**26}
    pq.write_table(pa.table({"text": column}), path, store_schema=shape == "categories", **options)
    rows, (evidence,) = read(path)
    assert not rows
    assert ("2,000,000 rows" if shape == "rows" else "128 MiB") in evidence["problem"]


def test_an_invalid_parquet_value_rejects_at_most_its_row(tmp_path):
    texts = pa.array([b"Un", b"\xff", b"Tri"]).view(pa.string())
    times = pa.array([0, 0, 2**60], pa.timestamp("us"))
    pq.write_table(pa.table({"text": texts, "seen": times}), path := tmp_path / "a.parquet")
    rows, (evidence,) = read(path)
    assert ([row["text"] for row in rows], evidence["line"]) == (["Un", "Tri"], 2)
    assert json.loads(rows[0]["metadata"]) == {"seen": "1970-01-01T00:00:00"}


def test_a_pdf_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.data.formats.pdf.MAX_STREAM_BYTES", 2**20)
    stream = zlib.compress(zlib.compress(b"q Q " * 2**19))
    head = b"%PDF-1.4\n1 0 obj<</Filter[/FlateDecode/FlateDecode]>>stream\n"
    (path := tmp_path / "a.pdf").write_bytes(head + stream + b"\nendstream endobj")
    assert "unpacks to over 1 MiB" in read(path)[1][0]["problem"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("missing_bytes", [1, 5, 3000])
def test_a_truncated_file_stops_the_step_in_every_compression_format(
    tmp_path, suffix, missing_bytes
):
    data = write_jsonl(tmp_path / "a.jsonl", map(prose, range(200))).read_bytes()
    compressors = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    compressed = compressors.get(suffix, lambda data: pa.compress(data, "zstd", asbytes=True))(data)
    (path := tmp_path / f"a.jsonl.{suffix}").write_bytes(compressed[:-missing_bytes])
    with pytest.raises(UserError, match="cannot be read to its end"):
        read(path)


def test_lock_files_are_skipped_without_a_warning(do, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in ("a.txt", "~$a.txt", "~$a.docx", "Thumbs.db"):
        (folder / name).write_text("Bore da")
    corpus = do(Ingest, folder)
    assert kept_ids(corpus) == ["a.txt"]
    assert corpus.manifest.documents.dropped == {"system_file": 3}
    assert not [line for line in corpus.manifest.warnings if "rejected as" in line]


def test_sampling_gives_up_on_an_unreadable_file(tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.data.head_sample._MIN_REJECTIONS", 10)
    rows = [{"testun": n} for n in range(500)]
    split = FileSplit(write_jsonl(tmp_path / "a.jsonl", rows), "a.jsonl")
    assert [rejection.reason for _, rejection in read_file_heads([split], ReadOptions(), 100)] == [
        "no_text"
    ] * 10
    assert (
        sum(
            isinstance(result, Rejection)
            for _, result in read_file_heads([split], ReadOptions(), None)
        )
        == 500
    )
