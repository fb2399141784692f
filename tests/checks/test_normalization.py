"""Answer normalisation ignores case and punctuation, but keeps every letter."""

import pytest

from endonym.checks.answers import (
    extract_label,
    extract_letter,
)
from endonym.checks.normalization import answers_match, mentions, normalize_answer


def test_exact_answers_keep_accents_and_signs_but_not_case_or_punctuation():
    assert normalize_answer("“Afon Gwenfro.”") == normalize_answer("afon  gwenfro")
    assert normalize_answer("ինչո՞ւ") == normalize_answer("Ինչու")
    assert (
        len({normalize_answer(text) for text in ["tân", "tan", "-5", "5", "कुल", "कल", "-", "?"]})
        == 8
    )
    assert (
        len({normalize_answer(text) for text in ["5 °C", "-5 °C", "x < 3", "x > 3", "C", "C#"]})
        == 6
    )
    assert extract_label("Sentiment: -1", ["-1", "0", "1"]) == 0
    assert extract_letter("Vitamin C", "ABC", ["Vitamin C", "Iron", "Salt"]) == 0


@pytest.mark.parametrize(
    ("word", "other"),
    [
        ("ʻai", "ai"),
        ("'ai", "ai"),
        ("haʼ", "ha"),
        ("koʻp", "ko p"),
        ("ʼaʼ", "a"),
        ("ma˥", "ma˩"),
        ("ka꞉", "ka"),
        ("ọkọ̀", "ọkọ"),
        ("kʷa", "kwa"),
        ("Maße", "Masse"),
        ("col·la", "col la"),
        ("نامه\u200cای", "نامهای"),
        ("ג׳ל", "גל"),
    ],
)
def test_grading_keeps_every_letter_of_the_orthography(word, other):
    assert not answers_match(other, word) and not answers_match(word, other)
    assert answers_match(f"“{word}”.", word)
    assert extract_label(f"Ateb: {word}.", [other, word]) == 1
    assert extract_label(f"Ateb: {other}.", [other, word]) == 0


def test_apostrophe_variants_match_and_quotation_marks_are_ignored():
    assert all(answers_match(f"Hawai{apostrophe}i", "Hawaiʻi") for apostrophe in "'’‘ʼ`")
    assert answers_match("'a'", "ʼaʼ") and answers_match("‘Môn’.", "Môn")
    assert mentions("Dans l'école", "école") and mentions("It is 'Môn', I think", "Môn")
    assert not mentions("e 'ai", "ai") and not mentions("Hawaiʻi", "Hawai")
