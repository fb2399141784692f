"""Finds text in a major language, such as Russian, where language identification alone fails.

An identifier gives some name to a language that it lacks, and gives no name to a fifth of Russian
paragraphs. So a text counts as a major language only if two things agree: the identifier, and the
share of that language's stop words. Close relatives pass both tests, so they are never tested.
"""

import tomllib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from endonym.checks.langid import Identifier
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.english import ENGLISH
from endonym.text.languages import is_unspecified, macrolanguage
from endonym.text.lexicon import Weights
from endonym.text.scripts import usual_script

_AMPLE = 1.5  # times the usual limits on stop words, if the identifier is not sure


class _Major(NamedTuple):
    """One entry of `major_languages.toml`, which explains the fields."""

    min_share: float
    min_words: int
    relatives: str


@cache
def _table() -> dict[str, _Major]:
    text = (files("endonym.checks") / "major_languages.toml").read_text(encoding="utf-8")
    return {tag: _Major(**entry) for tag, entry in tomllib.loads(text).items()}


def major_languages(language: str, scripts: Sequence[str]) -> tuple[list[str], list[str]]:
    """The other major languages in these scripts: the distant ones, and the close relatives.

    A private-use code may stand for a dialect of any language, so it has no distant ones.
    """
    distant: list[str] = []
    related: list[str] = []
    for tag, major in _table().items():
        if tag == macrolanguage(language) or not set(usual_script(tag)) & set(scripts):
            continue
        if language in major.relatives.split():
            related.append(tag)
        elif not is_unspecified(language):
            distant.append(tag)
    return distant, related


class _StopWords(NamedTuple):
    """The stop words of several languages, in one table."""

    keys: np.ndarray
    """The words' hashes, sorted."""
    owners: np.ndarray
    """(language, word): whether the word is a stop word of the language."""
    telling: np.ndarray
    """False for `a`, `i`, `y` and other lone Latin letters, which most languages have."""


@cache
def _stop_words(tags: tuple[str, ...]) -> _StopWords:
    from stopwordsiso import stopwords

    # The library's English list holds every two-letter country code.
    lists = [ENGLISH if tag == "en" else stopwords(tag) for tag in tags]
    hashes = [Weights.of({w: 1 for w in some if not w.isdigit()}).keys for some in lists]
    keys = np.unique(np.concatenate(hashes))
    letters = words(joined(list(ascii_lowercase))).values
    owners = np.array([np.isin(keys, own) for own in hashes])
    return _StopWords(keys, owners, ~np.isin(keys, letters))


class MajorLanguages:
    """Tells one language from the major languages `tags`, which are not its close relatives."""

    def __init__(self, language: str, tags: Sequence[str], identifier: Identifier) -> None:
        self.own, self.tags, self.identifier = macrolanguage(language), tuple(tags), identifier

    def labels(self, texts: list[str]) -> list[str | None]:
        """For each text, the major language that it is surely in, or None."""
        found: list[str | None] = [None] * len(texts)
        if not self.tags or not texts:
            return found
        shares, different = self._count(texts)
        min_share = np.array([[_table()[tag].min_share] for tag in self.tags])
        min_words = np.array([[_table()[tag].min_words] for tag in self.tags])
        evidence = np.minimum(shares / min_share, different / min_words)  # 1 is just enough
        for row in np.flatnonzero(evidence.max(0) >= 1).tolist():
            own = dict(zip(self.tags, evidence[:, row].tolist(), strict=True))
            found[row] = self._confirmed(texts[row], own)
        return found

    def _count(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The share of stop words, and the number of different ones. Both are (language, text)."""
        keys, owners, telling = _stop_words(self.tags)
        hashes = words(joined(texts))
        at = np.searchsorted(keys, hashes.values)
        hit = keys[at] == hashes.values
        rows = np.repeat(np.arange(len(texts)), hashes.sizes())
        pairs, times = np.unique(rows[hit] * len(keys) + at[hit], return_counts=True)
        row, word = np.divmod(pairs, len(keys))
        counts = np.array([np.bincount(row, own[word] * times, len(texts)) for own in owners])
        different = np.array([np.bincount(row, own[word], len(texts)) for own in owners & telling])
        return counts / np.maximum(hashes.sizes(), 1), different

    def _confirmed(self, text: str, evidence: dict[str, float]) -> str | None:
        """The language that has enough stop words in the text, if the identifier agrees."""
        identifier = self.identifier
        if name := identifier.identify(text, self.own):
            called = (name, *sorted(identifier.neighbours(name))) if name != self.own else ()
            return next((tag for tag in called if evidence.get(tag, 0) >= 1), None)
        likely = max(evidence, key=evidence.__getitem__)
        if evidence[likely] < _AMPLE:
            return None
        if identifier.identify(text, likely) == likely:
            return likely
        is_theirs = identifier.leans_to(text, likely) and not identifier.leans_to(text, self.own)
        return likely if is_theirs else None
