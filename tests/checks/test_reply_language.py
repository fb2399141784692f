"""Checking that a reply is in the target language."""

import pytest
from kit import SHARED, needs_shared

from endonym.checks.reply_language import ReplyLanguageCheck


def test_a_few_words_of_english_are_not_welsh():
    check = ReplyLanguageCheck("cym", [])
    assert check.in_language("Wn i ddim.") and not check.in_language("I do not know.")


@needs_shared
@pytest.mark.parametrize(
    ("language", "other"), [("cym", "gle"), ("gle", "cym"), ("hye", "nep"), ("nep", "hye")]
)
def test_replies_in_the_language_pass_and_others_do_not(language, other):
    def lines(name):
        return (
            (SHARED / f"parallel/ntrex/newstest2019-{name}.txt")
            .read_text("utf-8")
            .splitlines()[:600]
        )

    target_lines = lines(f"ref.{language}")
    check = ReplyLanguageCheck(language, target_lines[:300])

    def pass_rate(replies):
        return sum(map(check.in_language, replies[300:], target_lines[:300])) / 300

    assert pass_rate(target_lines) > 0.95
    assert pass_rate(lines("src.eng")) < 0.02 and pass_rate(lines(f"ref.{other}")) < 0.03
