"""Extracting letters, labels, numbers and formulas from replies."""

import gzip
import json
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, needs_shared

from endonym.checks.answers import (
    extract_final_number,
    extract_label,
    extract_letter,
    final_number_equals,
    math_answer_equals,
)
from endonym.text.numbers import find_numbers


@pytest.mark.parametrize(
    ("reply", "language", "number"),
    [
        ("Պատասխանը 4,2 է", "hye", "4.2"),
        ("Պատասխանը 4.2 է", "hye", "4.2"),
        ("Ընդամենը 2 602։", "hye", "2602"),
        ("उत्तर ४२ हो।", "npi", "42"),
        ("रु. १,२३,४५६.५", "npi", "123456.5"),
        ("Yr ateb yw −5.", "cym", "-5"),
        ("Mae'n costio £2,602.", "cym", "2602"),
        ("rhwng 3-5", "cym", "5"),
        ("in 2 602 steps", "eng", "602"),
        ("1.234,5", "deu", "1234.5"),
        ("٤٫٢", "arb", "4.2"),
        ("a loss of -$7", "eng", "-7"),
        ("#### 18\nThat took 3 steps", "eng", "18"),
        ("So $\\boxed{1{,}000}$ after 2 days", "eng", "1000"),
        ("#### Step 3: add\nThe answer is 18.", "eng", "18"),
        ("\\boxed{70,\\!000}", "eng", "70000"),
        ("It is 3/4", "eng", "0.75"),
        ("1,234,567", "hye", "1234567"),
    ],
)
def test_numbers_are_read_in_the_format_of_the_language(reply, language, number):
    assert extract_final_number(reply, language) == Decimal(number)


@given(
    st.decimals(-(10**9), 10**9, places=2),
    st.sampled_from(["hy", "ne", "cy", "de", "fr", "fa", "bn", "sv", "my"]),
)
def test_numbers_formatted_by_cldr_are_parsed_back(number, locale):
    written = format_decimal(number, locale=locale).replace("\u200e", "")
    assert find_numbers(f"x {written}.", locale) == [number]


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("Y dewis cywir yw B", "B"),
        ("Mae'r ateb yn B", "B"),
        ("b", "B"),
        ("**C**", "C"),
        ("A yw hyn yn gywir? Ydy: D.", "D"),
        ("Mae A yn gywir, nid B.", None),
        ("Mae B yn gywir, nid A.", None),
        ("Answer: A (B is wrong)", "A"),
        ("A - 20 °C", "A"),
        ("D'fhéach mé air, agus is é B an freagra", "B"),
        ("A'r ateb yw (C)", "C"),
        ("B. A dog", "B"),
        ("Ճիշտ պատասխանն է B։", "B"),
        ("Պատասխանը B-ն է", "B"),
        ("答案是Ｃ", "C"),
        ("Not A. The answer: D", "D"),
        ("A cath", "B"),
        ("A. ci\nB. cath\nC. buwch", None),
        ("B or C", None),
        ("Dim syniad", None),
    ],
)
def test_the_intended_letter_is_extracted(reply, letter):
    index = extract_letter(reply, "ABCD", ["ci", "cath", "buwch", "dafad"])
    assert index == (letter and "ABCD".index(letter))


def test_a_label_is_whole_words_and_the_longest_wins():
    labels = ["Ydw", "Nac ydw", "Do"]
    replies = ["Nac ydw.", "YDW!", "Dod yfory", "Ydw, neu nac ydw"]
    assert [extract_label(reply, labels) for reply in replies] == [1, 0, None, None]
    assert extract_label("คำตอบคือกีฬาครับ", ["การเมือง", "กีฬา"]) == 1


@pytest.mark.parametrize("language", ["xho", "hye", "deu", "cym", "fra", "npi", "chv", "mam"])
def test_a_number_grouped_as_in_english_is_right_in_any_language(language):
    for number in ("70000", "1250", "1234567", "1250.5", "-3400", "3.142"):
        written = f"#### {Decimal(number):,}"
        assert final_number_equals(written, Decimal(number), language)
    assert final_number_equals("70 000", Decimal(70000), language)
    assert not final_number_equals("70,000", Decimal(70), language)
    assert not final_number_equals("70,000", Decimal(0), language)


@pytest.mark.parametrize("language", ["xho", "hye", "deu", "mam"])
def test_a_decimal_comma_is_not_read_as_a_separator(language):
    assert find_numbers("4,2 0,125 12,50", language) == [*map(Decimal, ["4.2", "0.125", "12.5"])]
    assert not final_number_equals("4,2", Decimal(2), language)


def test_three_decimals_are_thousands_only_where_the_language_may_write_them_so():
    assert final_number_equals("1,250", Decimal("1.25"), "hye")
    assert final_number_equals("1.250", Decimal(1250), "deu")
    assert not final_number_equals("1.250", Decimal(1250), "cym")
    assert not final_number_equals("1,250", Decimal("1.25"), "eng")


def test_maths_is_compared_by_value():
    assert math_answer_equals("So $\\boxed{0.5}$", "\\frac{1}{2}", "eng")
    assert math_answer_equals("Պատասխան՝ 4,2", "4.2", "hye")
    assert math_answer_equals("\\boxed{q - p}", "p - q", "eng") is False
    assert math_answer_equals("$\\boxed{4{,}2}$", "4.2", "hye") and math_answer_equals(
        "$\\boxed{४२}$", "42", "npi"
    )
    assert math_answer_equals("\\boxed{2+3i}", "2", "eng") is False
    assert math_answer_equals("Dim syniad", "3", "cym") is None


@needs_shared
def test_published_solutions_are_graded_as_correct():
    def rows(name):
        return list(map(json.loads, gzip.decompress((SHARED / name).read_bytes()).splitlines()))

    for row in rows("benchmarks/gsm8k/test.jsonl.gz"):
        assert extract_final_number(row["answer"], "eng") == int(
            row["answer"].split()[-1].replace(",", "")
        )
    problems = rows("benchmarks/math500/test.jsonl.gz")
    assert [
        p["answer"] for p in problems if not math_answer_equals(p["solution"], p["answer"], "eng")
    ] == []
