"""Whether a reply is in the language that was asked for."""

from collections.abc import Sequence
from contextlib import suppress

from endonym.checks.langid import Identifier, load_identifier
from endonym.checks.language import OURS, LanguageCheck
from endonym.checks.profile import from_code, from_sample, main_scripts
from endonym.pipeline.errors import UserError
from endonym.text.char_folding import split_words
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.english import ENGLISH
from endonym.text.scripts import letters_by_script
from endonym.text.sentences import sentences

_SHORTEST = 15  # bytes of letters for the identifier to be asked
_SENTENCE = 50  # characters; less may be a name or a title
_SURELY = 2  # log odds
_LONG = 120  # characters, in which it finds the language if it is there


class ReplyLanguage:
    """Texts that are known to be in the language teach it the script and the neighbours."""

    def __init__(
        self, language: str, sample: Sequence[str], identifier: Identifier | None = None
    ) -> None:
        self._identifier = identifier or load_identifier(None)
        profile = from_code(language, main_scripts(list(sample)), self._identifier)
        with suppress(UserError):  # too small a sample
            profile = from_sample(profile, list(sample), {}, self._identifier)
        self._profile, self._check = profile, LanguageCheck(profile, self._identifier)

    def in_script(self, reply: str, reference: str = "") -> bool:
        """Whether half of its letters are, or as many as in a reference that is full of names."""
        share, enough = self._share(reply), self._share(reference) if reference else 0.5
        return reply.strip() == reference.strip() != "" or (share > 0 and share >= min(0.5, enough))

    def in_language(self, reply: str, reference: str = "") -> bool:
        """A reply may be unknown, or be mistaken, where its reference is too.

        With no reference, unknown is not foreign on a few words.
        """
        if not self.in_script(reply, reference):
            return False
        if (label := self._label(reply)) == OURS:
            return True
        return (
            label == self._label(reference) if reference else label is None and len(reply) < _LONG
        )

    def foreign_part(self, text: str) -> str | None:
        """The text if it is not in the language, or else a sentence of it that is in English."""
        is_a_name = len(said := text.split()) <= 4 and all(word[0].isupper() for word in said)
        if is_a_name or letters_by_script(text).total() < _SHORTEST:
            return None
        # Beside English, doubt is not enough: a fifth of English sentences leave some.
        contrast = self._check.contrasts.get("en")
        is_doubtful = contrast and contrast.leaning(words(joined([text])))[0] < _SURELY
        if is_doubtful or not self.in_language(text):
            return text
        if self._check.tag == "en" or len(some := sentences(text)) < 2:
            return None
        long = [sentence for sentence in some if len(sentence) >= _SENTENCE]
        return next((one for one in long if self._label(one) in ("en", "Latn")), None)

    def knows_the_language(self) -> bool:
        return self._profile.uses_identifier

    def takes_english(self) -> bool:
        """As for Scots, until a sample shows its words."""
        return "en" in self._profile.mistaken_for and "en" not in self._profile.unlike

    def _label(self, text: str) -> str | None:
        label = self._check.labels([text], _SHORTEST)[0]
        if not label and not self._profile.uses_identifier:  # a model falls back on English
            is_english = not self.takes_english() and self._identifier.identify(text, "en") == "en"
            return "en" if is_english else OURS
        known = self._identifier.knows(self._check.tag) and not self._check.contrasts
        if label is None and known:
            said = split_words(text)
            return (
                "en"
                if 2 * sum(w in ENGLISH for w in said) > len(said) and self._check.tag != "en"
                else None
            )
        return OURS if label is None else label

    def _share(self, text: str) -> float:
        letters = letters_by_script(text)
        return sum(letters[script] for script in self._profile.scripts) / max(letters.total(), 1)
