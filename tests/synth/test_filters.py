"""Loop detection and licence fields of generated rows."""

from endonym.data.column_mapping import row_license
from endonym.synth.filters.repetition import loop_rejection


def test_a_line_of_dashes_is_not_a_loop_and_does_not_hide_one():
    dashes, text = "-" * 70, "Mae hi'n braf heddiw. "
    assert not loop_rejection(f"{dashes} {text}") and loop_rejection(f"{dashes} {text * 10}")


def test_a_rows_licence_is_found_under_any_of_its_names():
    rows = [{"Licence": "CC-BY-SA"}, {"license": "", "licenses": ["MIT", "other"]}, {"text": "a"}]
    assert list(map(row_license, rows)) == ["CC-BY-SA", "MIT AND other", None]
