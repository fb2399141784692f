"""A character trigram model of a language's words.

It counts letters that would all but never stand where they do. That share hardly moves with the
topic, as perplexity does, but a wrong font or encoding multiplies it.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from endonym.text.char_stats import Trait, traits
from endonym.text.ragged import Ragged

SURPRISE = 2.0**-11
_SIZE = 128
_ALPHABET = 200  # letters
_GAP, _UNSEEN, _RARE, _FIRST_LETTER = range(4)
_SKIP = 255


class Spelling(NamedTuple):
    """What a sample taught."""

    letters: str
    """Every letter seen, in lower case, the commonest first. The rarest share one class."""
    surprising: np.ndarray
    """For each three classes, whether the third is a surprise after the other two."""

    def classes(self, scripts: tuple[str, ...]) -> np.ndarray:
        """Every code point's class. Other scripts' letters, as in names, only separate words."""
        by_trait = np.full(len(Trait), _GAP, np.uint8)
        # No sample shows every Chinese character, so among so many a new one is only rare.
        new = _RARE if len(self.letters) > _ALPHABET else _UNSEEN
        by_trait[[Trait.OURS, Trait.JUNK, Trait.SILENT]] = new, _UNSEEN, _SKIP
        table = by_trait[traits(scripts)]
        for rank, letter in enumerate(self.letters, _FIRST_LETTER):
            for form in {letter, letter.upper()}:
                if len(form) == 1:
                    table[ord(form)] = rank if rank < _SIZE else _RARE
        return table


def learn_spelling(sample: Ragged, scripts: tuple[str, ...]) -> Spelling:
    """Witten-Bell interpolation of trigrams within words. `sample` is in NFC and lower case."""
    seen = np.bincount(sample.values[traits(scripts)[sample.values] == Trait.OURS])
    letters = "".join(map(chr, np.argsort(-seen, kind="stable")[: np.count_nonzero(seen)]))
    table = Spelling(letters, np.empty(0)).classes(scripts)
    counts = np.bincount(_trigrams(*sample, table)[0], minlength=_SIZE**3).reshape((_SIZE,) * 3)
    chance = np.full(_SIZE, 1e-3)
    for order in (counts.sum((0, 1)), counts.sum(0), counts):
        kinds = np.maximum(np.count_nonzero(order, axis=-1, keepdims=True), 1)
        chance = (order + kinds * chance) / (order.sum(-1, keepdims=True) + kinds)
    return Spelling(letters, (chance < SURPRISE).ravel())


def count_surprises(texts: Ragged, classes: np.ndarray, surprising: np.ndarray) -> np.ndarray:
    """For each text, its surprises and its letters."""
    trigrams, offsets = _trigrams(*texts, classes)
    running = np.concatenate([[0], np.cumsum(surprising[trigrams], dtype=np.int32)])
    return np.stack([np.diff(running[offsets]), np.diff(offsets)], axis=1)


@njit(cache=True, nogil=True)
def _trigrams(
    points: np.ndarray, bounds: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A trigram for each letter and each word's end. None reaches into the word before."""
    trigrams = np.empty(len(points) + len(bounds), np.int32)
    offsets = np.zeros(len(bounds), np.int64)
    count = 0
    for row in range(len(bounds) - 1):
        context = 0
        for point in points[bounds[row] : bounds[row + 1]]:
            kind = np.int64(classes[point])
            if kind != _SKIP:
                trigrams[count] = context * _SIZE + kind
                count += (kind | context) != _GAP
                context = (context % _SIZE * _SIZE + kind) * (kind != _GAP)
        trigrams[count] = context * _SIZE
        count += context != _GAP
        offsets[row + 1] = count
    return trigrams[:count], offsets
