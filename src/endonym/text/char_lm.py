"""A character trigram language model of the words of one language.

The model counts "surprises": letters that are very improbable after the two before them. Unlike
perplexity, the fraction of surprises hardly changes with the topic, but it multiplies when text was
extracted with the wrong font or encoding.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from endonym.text.char_stats import CharCategory, category_table
from endonym.text.ragged import Ragged

SURPRISE_PROBABILITY = 2.0**-11
_CLASS_COUNT = 128
_MAX_ALPHABET_SIZE = 200
_GAP, _UNSEEN, _RARE, _FIRST_LETTER = range(4)
_SKIP = 255


class CharTrigramModel(NamedTuple):
    """A model fitted to a sample. Letters are mapped to at most `_CLASS_COUNT` classes."""

    letters: str
    """Every letter seen, in lower case, most frequent first. The rarest all get one class."""
    surprising: np.ndarray
    """Bool `(_CLASS_COUNT**3,)`: whether a trigram's last class is a surprise after the others."""

    def classes(self, scripts: tuple[str, ...]) -> np.ndarray:
        """Return the class of every code point: uint8 `(0x110000,)`.

        Letters of other scripts, as in foreign names, are treated as gaps between words.
        """
        by_category = np.full(len(CharCategory), _GAP, np.uint8)
        # No sample holds every Chinese character, so in a large script a new letter is just rare.
        unseen_letter_class = _RARE if len(self.letters) > _MAX_ALPHABET_SIZE else _UNSEEN
        by_category[[CharCategory.NATIVE, CharCategory.JUNK, CharCategory.INVISIBLE]] = (
            unseen_letter_class,
            _UNSEEN,
            _SKIP,
        )
        table = by_category[category_table(scripts)]
        for rank, letter in enumerate(self.letters, _FIRST_LETTER):
            for form in {letter, letter.upper()}:
                if len(form) == 1:
                    table[ord(form)] = rank if rank < _CLASS_COUNT else _RARE
        return table


def fit_char_trigrams(sample: Ragged, scripts: tuple[str, ...]) -> CharTrigramModel:
    """Fit the model to trigrams within words, with Witten-Bell smoothing.

    `sample` holds the code points of texts that are in NFC and lower case.
    """
    letter_counts = np.bincount(
        sample.values[category_table(scripts)[sample.values] == CharCategory.NATIVE]
    )
    letters = "".join(
        map(chr, np.argsort(-letter_counts, kind="stable")[: np.count_nonzero(letter_counts)])
    )
    table = CharTrigramModel(letters, np.empty(0)).classes(scripts)
    counts = np.bincount(_trigrams(*sample, table)[0], minlength=_CLASS_COUNT**3).reshape(
        (_CLASS_COUNT,) * 3
    )
    probability = np.full(_CLASS_COUNT, 1e-3)
    for ngram_counts in (counts.sum((0, 1)), counts.sum(0), counts):
        distinct = np.maximum(np.count_nonzero(ngram_counts, axis=-1, keepdims=True), 1)
        probability = (ngram_counts + distinct * probability) / (
            ngram_counts.sum(-1, keepdims=True) + distinct
        )
    return CharTrigramModel(letters, (probability < SURPRISE_PROBABILITY).ravel())


def count_surprises(texts: Ragged, classes: np.ndarray, surprising: np.ndarray) -> np.ndarray:
    """Return each text's number of surprises and number of trigrams: `(n_texts, 2)` integers."""
    trigrams, offsets = _trigrams(*texts, classes)
    running = np.concatenate([[0], np.cumsum(surprising[trigrams], dtype=np.int32)])
    return np.stack([np.diff(running[offsets]), np.diff(offsets)], axis=1)


@njit(cache=True, nogil=True)
def _trigrams(
    points: np.ndarray, bounds: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Encode one trigram for each letter and each word end. No trigram spans two words.

    The inputs are `points`, uint32 `(n_chars,)`; their text offsets `bounds`, int64 `(n_texts +
    1,)`; and `classes`, uint8 `(0x110000,)`. Return the trigram indices, int32 `(n_trigrams,)`, and
    their text offsets, int64 `(n_texts + 1,)`.
    """
    trigrams = np.empty(len(points) + len(bounds), np.int32)
    offsets = np.zeros(len(bounds), np.int64)
    count = 0
    for row in range(len(bounds) - 1):
        context = 0
        for point in points[bounds[row] : bounds[row + 1]]:
            char_class = np.int64(classes[point])
            if char_class != _SKIP:
                trigrams[count] = context * _CLASS_COUNT + char_class
                count += (char_class | context) != _GAP
                context = (context % _CLASS_COUNT * _CLASS_COUNT + char_class) * (
                    char_class != _GAP
                )
        trigrams[count] = context * _CLASS_COUNT
        count += context != _GAP
        offsets[row + 1] = count
    return trigrams[:count], offsets
