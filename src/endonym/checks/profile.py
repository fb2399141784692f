"""What is known of a language: from its code alone, or also from a trusted sample."""

import json
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from endonym.checks.langid import Identifier
from endonym.checks.major_languages import MajorLanguages, major_languages
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import refuse_newer
from endonym.text.char_lm import count_surprises, learn_spelling
from endonym.text.char_stats import Trait, count_traits
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.english import ENGLISH
from endonym.text.languages import macrolanguage
from endonym.text.lexicon import Weights, common_words
from endonym.text.passages import passages
from endonym.text.scripts import letters_by_script, scripts_of, unicode_scripts

FILE = "profile.json"
STOP_WORDS = 100
MIN_LETTERS = 3000
_PASSAGE = 600
_OFTEN = 0.05
_MAIN_SCRIPT = 0.2
_RESEMBLES = 0.2  # the share of a sample that passes for a major language


class Profile(BaseModel):
    """All that a filter needs. The fields from `words` on need a sample."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    format_version: int = 1
    language: str
    scripts: tuple[str, ...]
    identifier: str
    uses_identifier: bool
    mistaken_for: list[str]
    """What the identifier calls good text. It is never believed when it says one of these."""
    resembles: list[str] = []
    """Major languages that much of the sample passes for. They count as close relatives."""
    min_letters: float = 0.4
    """The share of a text, white space aside, that is letters."""
    max_repetition: float = 0.6
    words: dict[str, float] = {}
    unlike: dict[str, dict[str, float]] = {}
    """The commonest words of languages that the identifier cannot tell from this one."""
    min_stop_words: float = 0
    max_surprises: float = 1
    letters: str = ""
    surprising: np.ndarray | None = Field(None, exclude=True)

    def stop_words(self) -> list[str]:
        """The commonest words."""
        return list(self.words)[:STOP_WORDS]

    def stop_weights(self) -> Weights:
        """One for each stop word, to count them with."""
        return Weights.of(dict.fromkeys(self.stop_words(), 1))

    def distant_languages(self) -> list[str]:
        """The major languages in its scripts that their stop words tell from this one."""
        distant, _ = major_languages(self.language, self.scripts)
        return [tag for tag in distant if tag not in self.resembles and tag not in self.unlike]

    def save(self, folder: Path) -> None:
        """Write `profile.json`, and the character model beside it."""
        (folder / FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")
        if self.surprising is not None:
            np.save(folder / "spelling.npy", np.packbits(self.surprising))

    @classmethod
    def load(cls, folder: Path) -> "Profile":
        """Read what `save` wrote."""
        profile = cls(**refuse_newer(json.loads((folder / FILE).read_bytes()), 1, folder / FILE))
        if profile.letters:
            profile.surprising = np.unpackbits(np.load(folder / "spelling.npy")).view(bool)
        return profile


def from_code(language: str, scripts: tuple[str, ...], identifier: Identifier) -> Profile:
    """What the code alone says. An identifier may take a language that it lacks for a relative."""
    tag, scripts = macrolanguage(language), unicode_scripts(scripts) or scripts_of(language)
    relatives = [] if identifier.knows(tag) else major_languages(language, scripts)[1]
    return Profile(
        language=language,
        scripts=scripts,
        identifier=identifier.name,
        uses_identifier=identifier.knows(tag),
        mistaken_for=sorted({*identifier.neighbours(tag), *relatives}),
    )


def main_scripts(texts: list[str]) -> tuple[str, ...]:
    """The scripts that have a fifth of a sample's letters, the commonest first."""
    counts = letters_by_script("".join(text[:2000] for text in texts))
    least = _MAIN_SCRIPT * counts.total()
    return tuple(name for name, count in counts.most_common() if count >= least)


def from_sample(
    known: Profile, sample: list[str], unlike: dict[str, list[str]], identifier: Identifier
) -> Profile:
    """Add what clean texts in the language teach, and the words of its `unlike` neighbours."""
    pieces = [piece for text in dict.fromkeys(sample) for piece in passages(text, _PASSAGE)]
    counts = count_traits(joined(pieces), known.scripts)
    if (size := counts[:, Trait.OURS].sum()) < MIN_LETTERS:
        raise UserError(
            f"The reference has {size:,} bytes of letters in {', '.join(known.scripts)}, and at "
            f"least {MIN_LETTERS:,} are needed. Give more text, or name its --script."
        )
    profile = known.model_copy(update={"uses_identifier": True, "words": common_words(pieces)})
    tag, tried = macrolanguage(known.language), pieces[:: 1 + len(pieces) // 1000]
    majors = MajorLanguages(tag, known.distant_languages(), identifier).labels(tried)
    profile.resembles = sorted(_frequent(majors, _RESEMBLES))
    often = _OFTEN if identifier.knows(tag) else _OFTEN / 5
    mistakes = _frequent([identifier.identify(piece, tag) for piece in tried], often) - {tag}
    profile.mistaken_for = sorted(identifier.neighbours(tag) | mistakes)
    profile.unlike = {name: common_words(texts) for name, texts in unlike.items()}
    if "en" in profile.mistaken_for:
        profile.unlike["en"] = ENGLISH
    for name, theirs in profile.unlike.items():
        if not profile.words or not theirs:
            raise UserError(
                f"No word comes twice in {name if profile.words else 'the reference'}, so the "
                "languages cannot be told apart by their words. Give more running text."
            )

    # Quantiles of the sample, with room for other kinds of text than the sample's.
    letters = counts[:, [Trait.OURS, Trait.FOREIGN]].sum(1)
    visible = counts.sum(1) - counts[:, Trait.SPACE]
    profile.min_letters = 0.6 * float(np.quantile(letters / np.maximum(visible, 1), 0.1))
    hashes = words(joined(pieces))
    stops = profile.stop_weights().total(hashes)
    profile.min_stop_words = 0.12 * float(stops.sum() / len(hashes.values))
    _learn_spelling(profile, [unicodedata.normalize("NFC", piece.lower()) for piece in pieces])
    return profile


def _frequent(labels: list[str | None], share: float) -> set[str]:
    """The labels that make up at least `share` of the list."""
    return {name for name, n in Counter(labels).items() if name and n >= share * len(labels)}


def _learn_spelling(profile: Profile, pieces: list[str]) -> None:
    """The limit comes from a fifth of the sample that a first model has not seen."""
    seen = len(pieces) * 4 // 5 or 1
    trial = learn_spelling(joined(pieces[:seen]), profile.scripts)
    unseen = joined(pieces[seen:] or pieces)
    surprises, letters = count_surprises(
        unseen, trial.classes(profile.scripts), trial.surprising
    ).sum(0)
    profile.max_surprises = 0.025 + 2 * float(surprises / max(letters, 1))
    profile.letters, profile.surprising = learn_spelling(joined(pieces), profile.scripts)
