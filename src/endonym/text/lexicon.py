"""A language's commonest words, and what they say about a text."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from endonym.text.char_folding import split_words
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words
from endonym.text.ragged import Ragged

_BORROWED = 0.5
_MARKED = 0.01  # the share of markers from which a text is ours
COMMON = 400
"""How many words a sample's list holds."""


class Weights(NamedTuple):
    """A number for some words, by their signature."""

    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, weights: Mapping[str, float]) -> "Weights":
        """From the words as written."""
        hashes = map(words(joined(list(weights))).row, range(len(weights)))
        found = {int(h[0]): v for h, v in zip(hashes, weights.values(), strict=True) if len(h) == 1}
        found[2**64 - 1] = 0  # so that every search lands on an entry
        keys = sorted(found)
        return cls(np.array(keys, np.uint64), np.array([found[key] for key in keys], float))

    def total(self, texts: Ragged) -> np.ndarray:
        """The sum over each text's word hashes."""
        at = np.searchsorted(self.keys, texts.values)
        running = np.cumsum(np.where(self.keys[at] == texts.values, self.values[at], 0))
        return np.diff(np.append(0, running)[texts.offsets])


def common_words(texts: Iterable[str]) -> dict[str, float]:
    """The commonest words, each with its share of all words."""
    counts = Counter(word for text in texts for word in split_words(text))
    total = counts.total()
    return {word: count / total for word, count in counts.most_common(COMMON) if count > 1}


class Contrast(NamedTuple):
    """Tells our language from one neighbour."""

    evidence: Weights
    markers: Weights
    """Short words that we use all the time and they do not, such as Scots `wi` and `tae`."""

    def leaning(self, texts: Ragged) -> np.ndarray:
        """The log odds for our language.

        A text that has markers is never theirs, however much it borrows. The longer one goes
        without any, the surer the other words' verdict.
        """
        odds, size = self.evidence.total(texts), texts.sizes()
        lacking = _MARKED * size - self.markers.total(texts)
        return np.where(lacking <= 0, np.maximum(odds, 0), odds - (odds < 0) * lacking)


def contrast(ours: Mapping[str, float], theirs: Mapping[str, float]) -> Contrast:
    """Each word's evidence for our language against theirs, as a log-likelihood ratio.

    Writers of a small language borrow from their large neighbour, and not the other way round. So
    ours is taken to be part theirs: one of their words counts little against it, and one of ours
    much for it. A word on neither list says nothing.
    """
    floor = max(min(ours.values()), min(theirs.values())) / 2
    both = sorted({*ours, *theirs})
    ratios = [(ours.get(word, 0) + floor) / (theirs.get(word, 0) + floor) for word in both]
    evidence = np.log(_BORROWED + (1 - _BORROWED) * np.array(ratios))
    commonest = list(ours.items())[:120]
    markers = {w: 1 for w, share in commonest if len(w) <= 4 and share > 10 * theirs.get(w, 0)}
    return Contrast(Weights.of(dict(zip(both, evidence, strict=True))), Weights.of(markers))
