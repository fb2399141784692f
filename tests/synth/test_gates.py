from endonym.data.documents import license_of
from endonym.synth.filters.rows import loop_in


def test_a_rule_of_dashes_is_no_loop_and_hides_none():
    rule, said = "-" * 70, "Mae hi'n braf heddiw. "
    assert not loop_in(f"{rule} {said}") and loop_in(f"{rule} {said * 10}")


def test_a_rows_licence_is_found_under_any_of_its_names():
    rows = [{"Licence": "CC-BY-SA"}, {"license": "", "licenses": ["MIT", "other"]}, {"text": "a"}]
    assert list(map(license_of, rows)) == ["CC-BY-SA", "MIT AND other", None]
