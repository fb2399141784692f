"""Large inputs are measured and sampled without being read whole."""

import gzip

import pytest
from kit import kept_texts, prose, write_jsonl

from endonym import Ingest
from endonym.forecast.measure import measure_text
from endonym.pipeline.sources import find_source


def test_ingest_with_max_bytes_reads_from_every_file(do, tmp_path):
    for name, count in (("a", 2), ("b", 400), ("c", 400)):
        write_jsonl(tmp_path / f"in/{name}.jsonl", [f"{name} {prose(n)}" for n in range(count)])
    texts = kept_texts(do(Ingest, tmp_path / "in", max_bytes="20k"))
    assert 20_000 <= len("".join(texts).encode()) < 21_000
    assert [sum(text[0] == name for text in texts) for name in "abc"] == pytest.approx(
        [2, 21, 21], abs=1
    )


@pytest.mark.parametrize("files", [1, 60])
def test_the_size_of_a_partly_read_input_is_estimated_closely(files, tmp_path, monkeypatch):
    monkeypatch.setattr("endonym.forecast.measure._MAX_READ_BYTES", 100_000)
    texts = list(map(prose, range(1200)))
    for n in range(files):
        plain = write_jsonl(tmp_path / "plain.jsonl", texts[n::files])
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / f"in/{n}.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    stats = measure_text(find_source(str(tmp_path / "in")))
    assert (stats.bytes, stats.rows) == pytest.approx((len("".join(texts).encode()), 1200), rel=0.2)
