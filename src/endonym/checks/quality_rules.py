"""Heuristic quality filters: rules on a text's length, symbols, repetition and spelling."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from endonym.checks.profile import LanguageProfile
from endonym.text.char_lm import CharTrigramModel, count_surprises
from endonym.text.char_stats import CharCategory, count_char_categories
from endonym.text.characters import to_code_points
from endonym.text.dedup_normalize import hash_words
from endonym.text.ngrams import repeated_ngram_fractions
from endonym.text.scripts import letters_by_script

MIN_SCRIPT_FRACTION = 0.4
MAX_BROKEN_FRACTION = 0.005
MAX_MEAN_WORD_CHARS = 50
REPETITION_NGRAM = 8  # words
MAX_VERSE_LINE_CHARS = 80
MIN_DISTINCT_VERSE_LINES = 4

# A Latin letter in UTF-8 that was decoded as Windows-1252, such as `Ã¢` for `â`.
_MOJIBAKE = re.compile("[ÃÅ][\xa0-\xba\xbc-\xbf€‚ƒ„†‡ˆ‰™œ]")

RuleFailure = tuple[str, dict[str, Any]]
"""The reason for dropping a text, and the evidence."""


class _RuleResult(NamedTuple):
    """One rule, applied to a batch of texts. Both arrays are (texts,)."""

    reason: str
    fails: np.ndarray
    measure: str
    values: np.ndarray
    limit: float


class QualityRules:
    """Applies the quality rules with one language's thresholds.

    Every rule works in any script. None of them requires a particular kind of full stop, or
    English words.
    """

    def __init__(self, profile: LanguageProfile, min_words: int, min_chars: int) -> None:
        self.profile, self.min_words, self.min_chars = profile, min_words, min_chars
        if profile.surprising is not None:
            character_model = CharTrigramModel(profile.letters, profile.surprising)
            self._letter_classes = character_model.classes(profile.scripts)
            self._stop_words = profile.stop_word_weights()

    def failures(self, texts: list[str]) -> dict[int, RuleFailure]:
        """Return the first rule that each failing text breaks, keyed by the text's index."""
        failures: dict[int, RuleFailure] = {}
        for reason, fails, measure, values, limit in self._apply_rules(texts):
            for i in np.flatnonzero(fails).tolist():
                evidence = {measure: round(values[i].item(), 3), "limit": round(limit, 3)}
                failures.setdefault(i, (reason, evidence))
        for i, (reason, evidence) in failures.items():
            if reason == "script":
                scripts = letters_by_script(texts[i][:2000]).most_common(2)
                evidence["found"] = ", ".join(script for script, _ in scripts)
        return failures

    def _apply_rules(self, texts: list[str]) -> Iterator[_RuleResult]:
        """Yield the result of each rule, in order of priority."""
        profile, codepoints = self.profile, to_code_points(texts)
        hashes, counts = hash_words(codepoints), count_char_categories(codepoints, profile.scripts)
        char_counts, word_counts = codepoints.sizes(), hashes.sizes()
        letters = counts[:, CharCategory.NATIVE] + counts[:, CharCategory.FOREIGN]
        visible = np.maximum(counts.sum(1) - counts[:, CharCategory.SPACE], 1)

        fails = word_counts < self.min_words
        yield _RuleResult("too_short", fails, "words", word_counts, self.min_words)
        fails = char_counts < self.min_chars
        yield _RuleResult("too_short", fails, "characters", char_counts, self.min_chars)

        mojibake = [len(_MOJIBAKE.findall(t)) if "Ã" in t or "Å" in t else 0 for t in texts]
        fraction = (counts[:, CharCategory.JUNK] / 3 + mojibake) / np.maximum(char_counts, 1)
        fails = _significantly_above(fraction, MAX_BROKEN_FRACTION, char_counts)
        yield _RuleResult("garbled", fails, "broken_characters", fraction, MAX_BROKEN_FRACTION)

        fraction = letters / visible
        fails = _significantly_above(1 - fraction, 1 - profile.min_letters, 4 * visible)
        fails |= letters == 0
        yield _RuleResult("not_prose", fails, "letters", fraction, profile.min_letters)

        fraction = counts[:, CharCategory.NATIVE] / np.maximum(letters, 1)
        fails = fraction < MIN_SCRIPT_FRACTION
        yield _RuleResult("script", fails, "in_script", fraction, MIN_SCRIPT_FRACTION)

        word_length = (char_counts - counts[:, CharCategory.SPACE]) / np.maximum(word_counts, 1)
        fails = word_length > MAX_MEAN_WORD_CHARS
        yield _RuleResult("not_prose", fails, "word_length", word_length, MAX_MEAN_WORD_CHARS)

        fraction = repeated_ngram_fractions(hashes, REPETITION_NGRAM)
        fails = fraction > profile.max_repetition
        for i in np.flatnonzero(fails).tolist():
            fails[i] = not _is_song(texts[i], profile.max_repetition)
        yield _RuleResult("repetitive", fails, "repeated", fraction, profile.max_repetition)

        if profile.surprising is None:
            return  # The remaining rules need a profile that was built from a sample.

        composed = [unicodedata.normalize("NFC", text) for text in texts]
        if composed != texts:
            codepoints = to_code_points(composed)
        unlikely, scored = count_surprises(codepoints, self._letter_classes, profile.surprising).T
        fraction = unlikely / np.maximum(scored, 1)
        fails = _significantly_above(fraction, profile.max_surprises, scored)
        yield _RuleResult("garbled", fails, "unlikely_letters", fraction, profile.max_surprises)

        fraction = self._stop_words.total(hashes) / np.maximum(word_counts, 1)
        fails = _significantly_above(1 - fraction, 1 - profile.min_stop_words, word_counts)
        yield _RuleResult("no_stop_words", fails, "stop_words", fraction, profile.min_stop_words)


def _is_song(text: str, max_repetition: float) -> bool:
    """Return whether the text's repeats are refrains: short whole lines among unique lines."""
    lines = [line for line in text.split("\n") if line]
    counts = Counter(lines)
    unique_lines = sum(count == 1 for count in counts.values())
    if (
        len(counts) < MIN_DISTINCT_VERSE_LINES
        or max(map(len, counts)) > MAX_VERSE_LINE_CHARS
        or unique_lines < len(lines) / 10
    ):
        return False
    (repetition,) = repeated_ngram_fractions(
        hash_words(to_code_points(["\n".join(counts)])), REPETITION_NGRAM
    )
    return bool(repetition <= max_repetition)


def _significantly_above(fractions: np.ndarray, limit: float, counts: np.ndarray) -> np.ndarray:
    """Return where a fraction exceeds `limit` by over three standard errors plus one observation.

    The margin keeps a short text from failing by chance.
    """
    counts = np.maximum(counts, 1)
    return fractions > limit + 3 * np.sqrt(limit * (1 - limit) / counts) + 1 / counts
