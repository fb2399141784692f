"""A language's profile: what the filters know about it, from its code or from a trusted sample."""

import json
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from endonym.checks.langid import LanguageIdentifier
from endonym.checks.major_languages import MajorLanguageDetector, major_languages
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import check_format_version
from endonym.text.char_lm import count_surprises, fit_char_trigrams
from endonym.text.char_stats import CharCategory, count_char_categories
from endonym.text.characters import to_code_points
from endonym.text.dedup_normalize import hash_words
from endonym.text.english import ENGLISH_WORD_FREQUENCIES
from endonym.text.languages import macrolanguage
from endonym.text.lexicon import WordWeights, common_words
from endonym.text.passages import split_passages
from endonym.text.scripts import letters_by_script, scripts_of, unicode_scripts

PROFILE_FILE = "profile.json"
STOP_WORD_COUNT = 100
MIN_SAMPLE_BYTES = 3000  # of letters
_PASSAGE_LENGTH = 600
_MIN_MISLABELLED_FRACTION = 0.05  # of a sample's passages, for a label to join `mistaken_for`
_MIN_RESEMBLING_FRACTION = 0.2  # of a sample's passages, for a language to join `resembles`
_MIN_SCRIPT_FRACTION = 0.2  # of a sample's letters, for a script to be a main one


class LanguageProfile(BaseModel):
    """Everything that the filters know about a language.

    The fields are the keys of `profile.json`. Those from `words` onwards need a sample.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    format_version: int = 1
    language: str
    scripts: tuple[str, ...]
    identifier: str
    uses_identifier: bool
    mistaken_for: list[str]
    """The wrong labels that the identifier gives to valid text. They never make a text foreign."""
    resembles: list[str] = []
    """The major languages that much of the sample is mistaken for. They count as relatives."""
    min_letters: float = 0.4
    """The minimum fraction of a text that must be letters, not counting whitespace."""
    max_repetition: float = 0.6
    """The maximum fraction of a text's word n-grams that may be repeats."""
    words: dict[str, float] = {}
    """The most common words, in descending order of frequency."""
    unlike: dict[str, dict[str, float]] = {}
    """The most common words of each language that the identifier cannot tell from this one."""
    min_stop_words: float = 0
    """The minimum fraction of a text's words that must be stop words."""
    max_surprises: float = 1
    """The maximum fraction of a text's letters that the character model may find unlikely."""
    letters: str = ""
    """The alphabet of the character model."""
    surprising: np.ndarray | None = Field(None, exclude=True)
    """The character model: a table of the letter sequences that are unlikely."""

    def stop_words(self) -> list[str]:
        """Return the language's stop words, which are the 100 most common words of the sample."""
        return list(self.words)[:STOP_WORD_COUNT]

    def stop_word_weights(self) -> WordWeights:
        """Return a weight of 1 for each stop word, so that a text's total weight counts them."""
        return WordWeights.from_words(dict.fromkeys(self.stop_words(), 1))

    def distant_languages(self) -> list[str]:
        """Return the major languages in the same scripts that stop words can tell from this one."""
        distant, _ = major_languages(self.language, self.scripts)
        return [tag for tag in distant if tag not in self.resembles and tag not in self.unlike]

    def save(self, folder: Path) -> None:
        """Write `profile.json`, and the character model as `spelling.npy`."""
        (folder / PROFILE_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")
        if self.surprising is not None:
            np.save(folder / "spelling.npy", np.packbits(self.surprising))

    @classmethod
    def load(cls, folder: Path) -> "LanguageProfile":
        """Read a profile that `save` wrote."""
        path = folder / PROFILE_FILE
        profile = cls(**check_format_version(json.loads(path.read_bytes()), 1, path))
        if profile.letters:
            profile.surprising = np.unpackbits(np.load(folder / "spelling.npy")).view(bool)
        return profile


def profile_from_code(
    language: str, scripts: tuple[str, ...], identifier: LanguageIdentifier
) -> LanguageProfile:
    """Build a profile from the language code alone.

    An identifier that does not support the language may label it as a related major language, so
    those labels are accepted.
    """
    tag, scripts = macrolanguage(language), unicode_scripts(scripts) or scripts_of(language)
    relatives = [] if identifier.supports(tag) else major_languages(language, scripts)[1]
    return LanguageProfile(
        language=language,
        scripts=scripts,
        identifier=identifier.name,
        uses_identifier=identifier.supports(tag),
        mistaken_for=sorted({*identifier.confusable_languages(tag), *relatives}),
    )


def main_scripts(texts: list[str]) -> tuple[str, ...]:
    """Return the scripts that have at least a fifth of the texts' letters, most common first."""
    counts = letters_by_script("".join(text[:2000] for text in texts))
    min_count = _MIN_SCRIPT_FRACTION * counts.total()
    return tuple(name for name, count in counts.most_common() if count >= min_count)


def profile_from_sample(
    base: LanguageProfile,
    sample: list[str],
    unlike: dict[str, list[str]],
    identifier: LanguageIdentifier,
) -> LanguageProfile:
    """Extend the profile `base` with statistics from a `sample` of clean text in the language.

    `unlike` holds sample texts of similar languages, which are then told apart by their words.
    """
    chunks = [
        chunk for text in dict.fromkeys(sample) for chunk in split_passages(text, _PASSAGE_LENGTH)
    ]
    counts = count_char_categories(to_code_points(chunks), base.scripts)
    size = counts[:, CharCategory.NATIVE].sum()
    if size < MIN_SAMPLE_BYTES:
        raise UserError(
            f"The reference has {size:,} bytes of letters in {', '.join(base.scripts)}, and at "
            f"least {MIN_SAMPLE_BYTES:,} are needed. Give more text, or name its --script."
        )
    profile = base.model_copy(update={"uses_identifier": True, "words": common_words(chunks)})
    _learn_confusions(profile, chunks[:: 1 + len(chunks) // 1000], identifier)
    profile.unlike = {name: common_words(texts) for name, texts in unlike.items()}
    if "en" in profile.mistaken_for:
        profile.unlike["en"] = ENGLISH_WORD_FREQUENCIES
    for name, their_words in profile.unlike.items():
        if not profile.words or not their_words:
            raise UserError(
                f"No word occurs twice in {name if profile.words else 'the reference'}, so the "
                "languages cannot be told apart by their words. Give more running text."
            )

    # The thresholds are well below the sample's values, to allow for other genres than its own.
    letters = counts[:, [CharCategory.NATIVE, CharCategory.FOREIGN]].sum(1)
    visible = counts.sum(1) - counts[:, CharCategory.SPACE]
    profile.min_letters = 0.6 * float(np.quantile(letters / np.maximum(visible, 1), 0.1))
    hashes = hash_words(to_code_points(chunks))
    stop_word_counts = profile.stop_word_weights().total(hashes)
    profile.min_stop_words = 0.12 * float(stop_word_counts.sum() / len(hashes.values))
    _fit_character_model(profile, [unicodedata.normalize("NFC", chunk.lower()) for chunk in chunks])
    return profile


def _learn_confusions(
    profile: LanguageProfile, chunks: list[str], identifier: LanguageIdentifier
) -> None:
    """Set `resembles` and `mistaken_for` from the wrong labels that these clean texts get."""
    tag = macrolanguage(profile.language)
    detector = MajorLanguageDetector(tag, profile.distant_languages(), identifier)
    profile.resembles = sorted(_frequent_labels(detector.labels(chunks), _MIN_RESEMBLING_FRACTION))
    min_fraction = _MIN_MISLABELLED_FRACTION
    if not identifier.supports(tag):
        min_fraction /= 5
    labels = [identifier.identify(chunk, tag) for chunk in chunks]
    wrong_labels = _frequent_labels(labels, min_fraction) - {tag}
    profile.mistaken_for = sorted(identifier.confusable_languages(tag) | wrong_labels)


def _frequent_labels(labels: list[str | None], min_fraction: float) -> set[str]:
    """Return the labels that make up at least `min_fraction` of the list."""
    min_count = min_fraction * len(labels)
    return {label for label, count in Counter(labels).items() if label and count >= min_count}


def _fit_character_model(profile: LanguageProfile, chunks: list[str]) -> None:
    """Fit the profile's character model, and calibrate `max_surprises` on held-out text.

    A first model is fitted to four fifths of the sample and measured on the rest. The final model
    is fitted to the whole sample.
    """
    train_size = len(chunks) * 4 // 5 or 1
    first_model = fit_char_trigrams(to_code_points(chunks[:train_size]), profile.scripts)
    held_out = to_code_points(chunks[train_size:] or chunks)
    unlikely, letters = count_surprises(
        held_out, first_model.classes(profile.scripts), first_model.surprising
    ).sum(0)
    profile.max_surprises = 0.025 + 2 * float(unlikely / max(letters, 1))
    profile.letters, profile.surprising = fit_char_trigrams(to_code_points(chunks), profile.scripts)
