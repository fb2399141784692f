"""Detecting refusals by their opening phrases."""

from endonym.checks.refusals import is_refusal, refusal_phrases


def test_refusals_are_detected_in_the_language_and_in_english():
    assert is_refusal("Mae'n ddrwg gen i, alla i ddim helpu.", refusal_phrases("cym"))
    assert is_refusal("Sorry, I can’t do that.", refusal_phrases("npi"))
    assert not is_refusal("I can tell you how.", [])
