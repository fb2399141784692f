"""Word frequency lists, and a classifier that uses them to separate two similar languages."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from endonym.text.char_folding import split_words
from endonym.text.characters import to_code_points
from endonym.text.dedup_normalize import hash_words
from endonym.text.ragged import Ragged

_BORROWED_FRACTION = 0.5
_MIN_MARKER_FRACTION = 0.01  # with this many marker words, a text is in the target language
COMMON_WORD_COUNT = 400
"""How many words the frequency list of a sample holds."""


class WordWeights(NamedTuple):
    """A table from the hash of a normalised word to a weight.

    `keys` is a sorted uint64 array and `values` is a float64 array, both of shape `(n_words,)`.
    """

    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def from_words(cls, weights: Mapping[str, float]) -> "WordWeights":
        """Build the table from written words. Entries that are not exactly one word are skipped."""
        hashes = map(hash_words(to_code_points(list(weights))).row, range(len(weights)))
        by_hash = {
            int(h[0]): v for h, v in zip(hashes, weights.values(), strict=True) if len(h) == 1
        }
        by_hash[2**64 - 1] = 0  # a sentinel, so that every binary search returns a valid index
        keys = sorted(by_hash)
        return cls(np.array(keys, np.uint64), np.array([by_hash[key] for key in keys], float))

    def total(self, texts: Ragged) -> np.ndarray:
        """Sum the weights of each text's word hashes: float64 `(n_texts,)`."""
        indices = np.searchsorted(self.keys, texts.values)
        running = np.cumsum(np.where(self.keys[indices] == texts.values, self.values[indices], 0))
        return np.diff(np.append(0, running)[texts.offsets])


def common_words(texts: Iterable[str]) -> dict[str, float]:
    """Return the most common words, each with its relative frequency, most frequent first."""
    counts = Counter(word for text in texts for word in split_words(text))
    total = counts.total()
    return {
        word: count / total for word, count in counts.most_common(COMMON_WORD_COUNT) if count > 1
    }


class NeighbourClassifier(NamedTuple):
    """A classifier that separates the target language from one neighbouring language."""

    evidence: WordWeights
    """Each word's log-likelihood ratio in favour of the target language."""
    markers: WordWeights
    """Short words that are frequent only in the target language, such as Scots `wi` and `tae`."""

    def log_odds(self, texts: Ragged) -> np.ndarray:
        """Return the log odds that each text is in the target language: float64 `(n_texts,)`.

        `texts` holds word hashes. A text with enough marker words never gets negative odds, however
        many words it borrows. Without enough of them, negative odds grow stronger with the length
        of the text.
        """
        odds, size = self.evidence.total(texts), texts.sizes()
        missing_markers = _MIN_MARKER_FRACTION * size - self.markers.total(texts)
        return np.where(
            missing_markers <= 0, np.maximum(odds, 0), odds - (odds < 0) * missing_markers
        )


def build_neighbour_classifier(
    target: Mapping[str, float], neighbour: Mapping[str, float]
) -> NeighbourClassifier:
    """Build a classifier from the word frequencies of the target language and of a neighbour.

    Writers of a small language borrow from its large neighbour, but not the other way round. So the
    target language is modelled as a mixture of both: a neighbour's word is weak evidence against
    it, and one of its own words is strong evidence for it. Words on neither list are ignored.
    """
    floor = max(min(target.values()), min(neighbour.values())) / 2
    vocabulary = sorted({*target, *neighbour})
    ratios = [
        (target.get(word, 0) + floor) / (neighbour.get(word, 0) + floor) for word in vocabulary
    ]
    evidence = np.log(_BORROWED_FRACTION + (1 - _BORROWED_FRACTION) * np.array(ratios))
    commonest = list(target.items())[:120]
    markers = {
        w: 1 for w, frequency in commonest if len(w) <= 4 and frequency > 10 * neighbour.get(w, 0)
    }
    return NeighbourClassifier(
        WordWeights.from_words(dict(zip(vocabulary, evidence, strict=True))),
        WordWeights.from_words(markers),
    )
