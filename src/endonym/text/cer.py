"""Measure the character error rate (CER) of extracted text against a reference."""

import unicodedata

from rapidfuzz.distance import Levenshtein


def character_errors(hypothesis: str, reference: str) -> tuple[int, int]:
    """Return the edit distance and the reference's length, whose ratio is the CER.

    Both texts are first normalised to NFC, with each run of white space as a single space.
    """
    hypothesis, reference = (
        " ".join(unicodedata.normalize("NFC", text).split()) for text in (hypothesis, reference)
    )
    return Levenshtein.distance(hypothesis, reference, score_hint=len(reference) // 100), len(
        reference
    )
