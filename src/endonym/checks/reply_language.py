"""Checks whether a model's reply is in the language that was asked for."""

from collections.abc import Sequence
from contextlib import suppress

from endonym.checks.langid import LanguageIdentifier, load_identifier
from endonym.checks.language import TARGET, LanguageCheck
from endonym.checks.profile import main_scripts, profile_from_code, profile_from_sample
from endonym.pipeline.errors import UserError
from endonym.text.char_folding import split_words
from endonym.text.characters import to_code_points
from endonym.text.dedup_normalize import hash_words
from endonym.text.english import ENGLISH_WORD_FREQUENCIES
from endonym.text.scripts import letters_by_script
from endonym.text.sentences import split_sentences

_MIN_LETTER_BYTES = 15  # The identifier is not asked about shorter texts.
_MIN_SENTENCE_CHARS = 50  # Anything shorter may be a name or a title.
_MIN_LOG_ODDS_OVER_ENGLISH = 2
_IDENTIFIABLE_CHARS = 120  # In a text this long, the identifier finds the language if it is there.


class ReplyLanguageCheck:
    """Checks replies against one target language.

    `sample` holds texts that are known to be in the language. They show which script it uses and,
    if there is enough text, which languages the identifier confuses it with.
    """

    def __init__(
        self, language: str, sample: Sequence[str], identifier: LanguageIdentifier | None = None
    ) -> None:
        self._identifier = identifier or load_identifier(None)
        profile = profile_from_code(language, main_scripts(list(sample)), self._identifier)
        with suppress(UserError):  # The sample is too small, so the code alone must do.
            profile = profile_from_sample(profile, list(sample), {}, self._identifier)
        self._profile, self._check = profile, LanguageCheck(profile, self._identifier)

    def in_script(self, reply: str, reference: str = "") -> bool:
        """Return whether at least half of the reply's letters are in the language's script.

        If the reference has less than half, as when it is full of names, its fraction is enough.
        """
        if reply.strip() and reply.strip() == reference.strip():
            return True
        fraction = self._script_fraction(reply)
        threshold = min(0.5, self._script_fraction(reference)) if reference else 0.5
        return fraction > 0 and fraction >= threshold

    def in_language(self, reply: str, reference: str = "") -> bool:
        """Return whether the reply is in the target language.

        A reply that is unknown or mislabelled passes if its reference gets the same label. Without
        a reference, an unknown reply passes if it is too short to identify.
        """
        if not self.in_script(reply, reference):
            return False
        label = self._label(reply)
        if label == TARGET:
            return True
        if reference:
            return label == self._label(reference)
        return label is None and len(reply) < _IDENTIFIABLE_CHARS

    def find_foreign_text(self, text: str) -> str | None:
        """Return the text if it is in another language, or else an English sentence in it, if any.

        Names and very short texts are never foreign.
        """
        tokens = text.split()
        is_name = len(tokens) <= 4 and all(token[0].isupper() for token in tokens)
        if is_name or letters_by_script(text).total() < _MIN_LETTER_BYTES:
            return None
        # A language that is similar to English needs positive evidence from its words, because a
        # fifth of English sentences are not clearly English.
        log_odds = self._check.word_log_odds.get("en")
        if (
            log_odds
            and log_odds.log_odds(hash_words(to_code_points([text])))[0]
            < _MIN_LOG_ODDS_OVER_ENGLISH
        ):
            return text
        if not self.in_language(text):
            return text
        if self._check.tag == "en":
            return None
        all_sentences = split_sentences(text)
        if len(all_sentences) < 2:
            return None
        for sentence in all_sentences:
            if len(sentence) >= _MIN_SENTENCE_CHARS and self._label(sentence) in ("en", "Latn"):
                return sentence
        return None

    def can_identify_language(self) -> bool:
        """Return whether the identifier supports the language, or the sample was large enough."""
        return self._profile.uses_identifier

    def accepts_english(self) -> bool:
        """Return whether English would pass the check, as it does for Scots without a sample."""
        return "en" in self._profile.mistaken_for and "en" not in self._profile.unlike

    def _label(self, text: str) -> str | None:
        """Label a text as `LanguageCheck` does, with extra tests for English.

        English needs them because it is the language that models fall back to.
        """
        label = self._check.labels([text], _MIN_LETTER_BYTES)[0]
        if not label and not self._profile.uses_identifier:
            is_english = (
                not self.accepts_english() and self._identifier.identify(text, "en") == "en"
            )
            return "en" if is_english else TARGET
        if label is not None:
            return label
        if not self._identifier.supports(self._check.tag) or self._check.word_log_odds:
            return TARGET
        tokens = split_words(text)
        is_mostly_english = 2 * sum(token in ENGLISH_WORD_FREQUENCIES for token in tokens) > len(
            tokens
        )
        return "en" if is_mostly_english and self._check.tag != "en" else None

    def _script_fraction(self, text: str) -> float:
        letters = letters_by_script(text)
        return sum(letters[script] for script in self._profile.scripts) / max(letters.total(), 1)
