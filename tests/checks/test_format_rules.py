"""Format rules: length, bullets, quotations, JSON and entities."""

import pytest

from endonym.checks import format_rules


def test_lengths_and_bullets_are_counted_in_any_script():
    assert format_rules.text_length("Mae'r tîm – i gyd – yma.", "words") == 5
    assert format_rules.text_length("Բարև։ Ինչպե՞ս ես: Լավ", "sentences") == 3
    assert format_rules.text_length("यो घर हो। त्यो ३.५ हो।", "sentences") == 2
    assert format_rules.count_bullets("**Pwyntiau**\n- un\n* dau\n३. tri\n-5 gradd\n---") == 3


def test_a_quote_must_be_verbatim():
    expected = "Mae'r tân yma."
    assert format_rules.is_exact_quote("Meddai hi, “Mae’r tân yma.”", expected)
    assert not format_rules.is_exact_quote("Mae'r tan yma.", expected)
    assert not format_rules.is_exact_quote(f"Un. {expected} Dau.", expected)
    assert format_rules.quotes_are_in_source("Նա ասաց «լավ է»", "Այո, լավ է։")
    assert not format_rules.quotes_are_in_source("«լավ է», «վատ է»", "Այո, լավ է։")
    assert not format_rules.quotes_are_in_source("լավ է", "Այո, լավ է։")


def test_json_is_found_in_a_fence_but_not_in_a_broken_object():
    assert list(format_rules.extract_json_values('Dyma:\n```json\n{"a": [1]}\n```')) == [{"a": [1]}]
    assert list(format_rules.extract_json_values('{"a": ["x"], "b": ')) == []


def test_entities_are_the_same_by_type_or_as_objects():
    expected = format_rules.to_normalized_set({"PER": ["Siân"], "LOC": ["Bangor", "Môn"]})
    predicted = [
        {"text": "Siân", "type": "per"},
        {"type": "LOC", "text": "Bangor"},
        {"text": "Môn", "type": "PER"},
    ]
    assert format_rules.set_f1(
        format_rules.to_normalized_set(predicted), expected
    ) == pytest.approx(2 / 3)
