"""Which texts, and which passages of a bilingual text, are in another language."""

import re
from typing import NamedTuple

import numpy as np

from endonym.checks.langid import Identifier
from endonym.checks.major_languages import MajorLanguages
from endonym.checks.profile import Profile
from endonym.text.char_stats import Trait, count_traits
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.languages import macrolanguage
from endonym.text.lexicon import contrast
from endonym.text.scripts import commonest_script, usual_script

OURS = ""
"""A label. The others are None for unknown, and the name of a language or a script."""

_PASSAGE = 50  # bytes of letters; less is a name, a title or a term
_THEIRS, _OURS = -2, 6  # log odds, for words to decide between ours and a neighbour
_WIDESPREAD = {"de", "en", "es", "fr", "pt", "ru"}
_SENTENCE = 50  # characters
_NOT_WORDS = re.compile(r"https?://\S+|\{[^{}\n]{1,99}\}|%[A-Z_]+")  # links and placeholders
_RESIDUE = 1000  # bytes


class Parting(NamedTuple):
    """A text without its foreign passages."""

    text: str
    cut: list[tuple[str, str]]
    """Each passage after its label."""
    foreign: str | None
    """Set if the text as a whole is in that language or script."""


class LanguageCheck:
    """Judges by script, then by the identifier, then by words where the identifier cannot tell."""

    def __init__(self, profile: Profile, identifier: Identifier) -> None:
        self.profile, self.identifier = profile, identifier
        self.tag = macrolanguage(profile.language)
        self.accepted = {self.tag, *profile.mistaken_for}
        self.contrasts = {name: contrast(profile.words, w) for name, w in profile.unlike.items()}
        usual = tuple(s for s in usual_script(profile.language) if s in profile.scripts)
        self.identifiable = profile.scripts if profile.words else usual
        self.majors = MajorLanguages(profile.language, profile.distant_languages(), identifier)

    def labels(self, texts: list[str], shortest: int) -> list[str | None]:
        """A label for each text. One with fewer bytes of letters than `shortest` is unknown."""
        points = joined(texts)
        counts = count_traits(points, self.profile.scripts)
        ours, letters = counts[:, Trait.OURS], counts[:, [Trait.OURS, Trait.FOREIGN]].sum(1)
        usual = ours
        if self.identifiable != self.profile.scripts:
            usual = count_traits(points, self.identifiable)[:, Trait.OURS]
        hashes = words(points) if self.contrasts else None
        leanings = {name: w.leaning(hashes) for name, w in self.contrasts.items() if hashes}

        found: list[str | None] = [None] * len(texts)
        unconfirmed = []  # in our script, but the identifier did not name our language
        for row in np.flatnonzero(letters >= shortest).tolist():
            name = None
            if ours[row] < 0.1 * letters[row]:
                sentence = texts[row].count(" ") >= 4 or not texts[row].isascii()  # not a link
                found[row] = commonest_script(texts[row][:500]) if sentence else None
            elif self.profile.uses_identifier and 2 * ours[row] > letters[row]:
                name = self.identifier.identify(_prose(texts[row]), self.tag)
                found[row] = self._believed(name, texts[row], 2 * usual[row] > ours[row])
            elif not self.contrasts:
                found[row] = OURS
            for neighbour, leaning in leanings.items():
                if not found[row] and not _THEIRS < leaning[row] < _OURS:
                    found[row] = neighbour if leaning[row] < 0 else OURS
            if not found[row] and name != self.tag and 2 * ours[row] > letters[row]:
                unconfirmed.append(row)
        majors = self.majors.labels([_prose(texts[row]) for row in unconfirmed])
        for row, major in zip(unconfirmed, majors, strict=True):
            found[row] = major or found[row]
        return found

    def part(self, texts: list[str]) -> list[Parting]:
        """Cut each text's foreign passages, and say which texts are foreign as a whole."""
        foreign_letters = count_traits(joined(texts), self.profile.scripts)[:, Trait.FOREIGN]
        doubtful = [
            row for row, text in enumerate(texts) if self._doubts(text, foreign_letters[row])
        ]
        lines = [texts[row].split("\n") for row in doubtful]
        labels = iter(self.labels([line for some in lines for line in some], _PASSAGE))
        partings = [Parting(text, [], None) for text in texts]
        undecided = []
        for row, some in zip(doubtful, lines, strict=True):
            own = [next(labels) for _ in some]
            partings[row] = _without_foreign(some, own)
            sure = sum(len(line) for line, label in zip(some, own, strict=True) if label == OURS)
            if sure < len(partings[row].text) / 5 and not partings[row].foreign:
                undecided.append(row)
        # Lines too short to judge one by one, as in verse or a menu, are judged together.
        together = self.labels([partings[row].text for row in undecided], 20)
        for row, label in zip(undecided, together, strict=True):
            rest, cut, _ = partings[row]
            if label is None and len(rest) < 2 / 3 * len(texts[row]):
                label = cut[0][0]  # much is foreign, and nothing shows that the rest is ours
            partings[row] = Parting(rest, cut, label or None)
        return partings

    def _believed(self, name: str | None, text: str, in_usual_script: bool) -> str | None:
        """On a few words, or in a language's second script, identifiers name odd languages."""
        if name in self.accepted:
            return OURS if name == self.tag or not self.contrasts else None
        is_reliable = name in _WIDESPREAD or (in_usual_script and len(_prose(text)) >= _SENTENCE)
        return name if is_reliable else None

    def _doubts(self, text: str, foreign_letters: int) -> bool:
        if self.contrasts or foreign_letters >= _PASSAGE:
            return True
        if not self.profile.uses_identifier:
            return bool(self.majors.tags)
        # The start of each paragraph shows its language, at half the cost of all of it.
        starts = [line[: max(120, len(line) // 4)] for line in text.split("\n")]
        surely_ours = self.accepted.difference(self.majors.tags)
        return not self.identifier.all_in("\n".join(starts), surely_ours)


def _prose(text: str) -> str:
    """The text without links and placeholders, which look like English."""
    return _NOT_WORDS.sub(" ", text) if "{" in text or "/" in text or "%" in text else text


def _without_foreign(lines: list[str], labels: list[str | None]) -> Parting:
    """A run of foreign lines goes with the headings and short lines inside it."""
    sizes = [len(line.encode()) for line in lines]
    runs: list[list[int]] = []
    open_run = False
    for at, label in enumerate(labels):
        if label and open_run:
            runs[-1][1] = at + 1
        elif label:
            runs.append([at, at + 1])
        open_run = bool(label) or (open_run and label is None and sizes[at] < 4 * _PASSAGE)
    if not runs:
        return Parting("\n".join(lines), [], None)

    cut = [(labels[start] or "", "\n".join(lines[start:end])) for start, end in runs]
    gone = {at for start, end in runs for at in range(start, end)}
    kept = [at for at in range(len(lines)) if at not in gone]
    lost = sum(sizes[at] for at in gone)
    ours = sum(sizes[at] for at in kept if labels[at] == OURS)
    # Around a foreign article, the site's own menu and footer are no document.
    residue = lost > sum(sizes) - lost and ours < min(_RESIDUE, lost / 4)
    main = max(cut, key=lambda passage: len(passage[1]))[0]
    return Parting("\n".join(lines[at] for at in kept), cut, main if residue else None)
