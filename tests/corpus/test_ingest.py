"""Tests of the `ingest` step. The readers that it uses are tested in tests/data."""

from kit import kept

from endonym import Ingest


def test_input_columns_can_be_mapped_to_corpus_columns(do):
    row = {"Testun": "Bore da", "Dolen": "u", "source": "2020-01-02"}
    (document,) = kept(
        do(Ingest, [row], text_column="testun", columns=["url=dolen", "date=source"])
    )
    assert (document["url"], document["date"], document["source"]) == ("u", "2020-01-02", "rows0")
