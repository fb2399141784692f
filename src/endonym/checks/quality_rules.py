"""Whether a text is language at all: the rules on length, symbols, repetition and spelling."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from endonym.checks.profile import Profile
from endonym.text.char_lm import Spelling, count_surprises
from endonym.text.char_stats import Trait, count_traits
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.ngrams import repeated_shares
from endonym.text.scripts import letters_by_script

MIN_SCRIPT = 0.4
MAX_JUNK = 0.005
MAX_WORD = 50  # characters, on average
REPEATED_WORDS = 8
VERSE_LINE = 80  # characters, at most
VERSE_LINES = 4  # different lines, at least

# A Latin letter in UTF-8 that was read as Windows-1252, as `Ã¢` for `â`.
_MOJIBAKE = re.compile("[ÃÅ][\xa0-\xba\xbc-\xbf€‚ƒ„†‡ˆ‰™œ]")

Failure = tuple[str, dict[str, Any]]


class ProseCheck:
    """Every rule holds in any script. None asks for a kind of full stop, or for English words."""

    def __init__(self, profile: Profile, min_words: int, min_chars: int) -> None:
        self.profile, self.min_words, self.min_chars = profile, min_words, min_chars
        if profile.surprising is not None:
            self.classes = Spelling(profile.letters, profile.surprising).classes(profile.scripts)
            self.stop_words = profile.stop_weights()

    def failures(self, texts: list[str]) -> dict[int, Failure]:
        """For each text that breaks a rule, the first that it breaks, with the measurement."""
        found: dict[int, Failure] = {}
        for reason, broken, measure, values, limit in self._rules(texts):
            for row in np.flatnonzero(broken).tolist():
                evidence = {measure: round(values[row].item(), 3), "limit": round(limit, 3)}
                found.setdefault(row, (reason, evidence))
        for row, (reason, evidence) in found.items():
            if reason == "script":
                evidence["found"] = ", ".join(
                    n for n, _ in letters_by_script(texts[row][:2000]).most_common(2)
                )
        return found

    def _rules(self, texts: list[str]) -> Iterator[tuple[str, np.ndarray, str, np.ndarray, float]]:
        profile, points = self.profile, joined(texts)
        hashes, counts = words(points), count_traits(points, profile.scripts)
        size, count = points.sizes(), hashes.sizes()
        letters = counts[:, Trait.OURS] + counts[:, Trait.FOREIGN]
        visible = np.maximum(counts.sum(1) - counts[:, Trait.SPACE], 1)

        yield "too_short", count < self.min_words, "words", count, self.min_words
        yield "too_short", size < self.min_chars, "characters", size, self.min_chars
        misread = [len(_MOJIBAKE.findall(t)) if "Ã" in t or "Å" in t else 0 for t in texts]
        junk = (counts[:, Trait.JUNK] / 3 + misread) / np.maximum(size, 1)
        yield "garbled", _surely_over(junk, MAX_JUNK, size), "broken_characters", junk, MAX_JUNK
        share = letters / visible
        few = _surely_over(1 - share, 1 - profile.min_letters, 4 * visible) | (letters == 0)
        yield "not_prose", few, "letters", share, profile.min_letters
        share = counts[:, Trait.OURS] / np.maximum(letters, 1)
        yield "script", share < MIN_SCRIPT, "in_script", share, MIN_SCRIPT
        length = (size - counts[:, Trait.SPACE]) / np.maximum(count, 1)
        yield "not_prose", length > MAX_WORD, "word_length", length, MAX_WORD
        share = repeated_shares(hashes, REPEATED_WORDS)
        repetitive = share > profile.max_repetition
        for row in np.flatnonzero(repetitive).tolist():
            repetitive[row] = not _is_song(texts[row], profile.max_repetition)
        yield "repetitive", repetitive, "repeated", share, profile.max_repetition
        if profile.surprising is None:
            return

        composed = [unicodedata.normalize("NFC", text) for text in texts]
        points = points if composed == texts else joined(composed)
        surprises, seen = count_surprises(points, self.classes, profile.surprising).T
        share = surprises / np.maximum(seen, 1)
        odd = _surely_over(share, profile.max_surprises, seen)
        yield "garbled", odd, "unlikely_letters", share, profile.max_surprises
        share = self.stop_words.total(hashes) / np.maximum(count, 1)
        few = _surely_over(1 - share, 1 - profile.min_stop_words, count)
        yield "no_stop_words", few, "stop_words", share, profile.min_stop_words


def _is_song(text: str, max_repetition: float) -> bool:
    """Whether its repeats are refrains: short whole lines, with new lines between them."""
    lines = [line for line in text.split("\n") if line]
    counts = Counter(lines)
    once = sum(count == 1 for count in counts.values())
    if len(counts) < VERSE_LINES or max(map(len, counts)) > VERSE_LINE or once < len(lines) / 10:
        return False
    (share,) = repeated_shares(words(joined(["\n".join(counts)])), REPEATED_WORDS)
    return bool(share <= max_repetition)


def _surely_over(shares: np.ndarray, limit: float, counts: np.ndarray) -> np.ndarray:
    """Over the limit by more than chance. A short text gets the benefit of the doubt."""
    counts = np.maximum(counts, 1)
    return shares > limit + 3 * np.sqrt(limit * (1 - limit) / counts) + 1 / counts
