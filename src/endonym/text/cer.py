"""How far a reading is from a known text."""

import unicodedata

from rapidfuzz.distance import Levenshtein


def character_errors(read: str, known: str) -> tuple[int, int]:
    """The edits between them, and the known text's length. Line breaks count as spaces."""
    read, known = (" ".join(unicodedata.normalize("NFC", text).split()) for text in (read, known))
    return Levenshtein.distance(read, known, score_hint=len(known) // 100), len(known)
