"""Finds the test texts that occur in training text (train-test overlap).

The test texts are indexed as word n-grams, and the training text is searched in batches.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.ngram_index import NgramIndex, build_index, extract_ngrams, search_index

NGRAM = 13
"""The same size as in `decontaminate`, so that text which it has kept is never reported here."""
_SEEN_FRACTION, _SEEN_WORDS = 1 / 3, 100
"""A test text counts as seen if matching n-grams cover this fraction of its words, or this many."""
_SHORT_TEXT_BYTES = 300
"""A sentence that matches a training text this short is that whole text, not a stock phrase."""


class TrainingOverlap:
    """Tracks which of several named lists of test texts occur in the training text.

    Pass all the training text to `search`, in any number of batches, and then read the results.
    """

    def __init__(self, texts_by_name: dict[str, list[str]]) -> None:
        all_texts: list[str] = []
        self._slices: dict[str, slice] = {}
        for name, texts in texts_by_name.items():
            self._slices[name] = slice(len(all_texts), len(all_texts) + len(texts))
            all_texts += map(str.strip, texts)
        count = len(all_texts)
        self._texts = pa.array(all_texts, pa.large_string())
        ngrams = extract_ngrams(self._texts, NGRAM, np.ones(count, bool))
        self._index: NgramIndex | None = None
        self._ngram_texts, self._ngram_entries = ngrams.rows, np.empty(0, int)
        if len(ngrams.keys):
            self._index, self._ngram_entries = build_index(ngrams, np.zeros(len(ngrams.keys), int))
        self._has_full_ngram = np.zeros(count, bool)
        self._has_full_ngram[extract_ngrams(self._texts, NGRAM, np.zeros(count, bool)).rows] = True
        # Several threads write to these arrays. They only ever set elements, so no lock is needed.
        self._entry_seen = np.zeros(len(ngrams.keys), bool)
        self._entry_seen_in_short_text = np.zeros(len(ngrams.keys), bool)
        self._is_exact_copy = np.zeros(count, bool)

    def search(self, texts: pa.ChunkedArray) -> None:
        """Search a batch of training texts, and record its matches. This is thread-safe."""
        is_short = pc.less_equal(pc.binary_length(texts), _SHORT_TEXT_BYTES)
        short_texts = texts.filter(is_short)
        long_texts = texts.filter(pc.invert(is_short)) if len(short_texts) else texts
        if self._index is not None:
            entries = np.flatnonzero(search_index(self._index, long_texts, NGRAM).entries)
            self._entry_seen[entries] = True
            entries = np.flatnonzero(search_index(self._index, short_texts, NGRAM).entries)
            self._entry_seen[entries] = self._entry_seen_in_short_text[entries] = True
        if len(short_texts):
            # An exact match also finds the test texts that are too short to have an n-gram.
            trimmed = pc.utf8_trim_whitespace(short_texts).cast(pa.large_string()).combine_chunks()
            self._is_exact_copy[np.asarray(pc.is_in(self._texts, trimmed))] = True

    def seen_masks(self) -> dict[str, np.ndarray]:
        """Return a mask for each list: whether all or much of a text is in the training text."""
        ngram_seen = self._entry_seen[self._ngram_entries]
        starts_text = np.diff(self._ngram_texts, prepend=-1) > 0
        starts_run = ngram_seen & (starts_text | ~np.roll(ngram_seen, 1))
        # A run of k consecutive n-grams covers k + NGRAM - 1 words.
        seen_words = self._sum_by_text(ngram_seen + (NGRAM - 1) * starts_run)
        total_words = self._sum_by_text(np.ones(len(ngram_seen))) + NGRAM - 1
        is_seen = seen_words >= np.minimum(_SEEN_FRACTION * total_words, _SEEN_WORDS)
        is_seen |= self._is_exact_copy
        return {name: is_seen[span] for name, span in self._slices.items()}

    def seen_counts(self) -> dict[str, int]:
        """Return how many texts of each list were seen, or 0 if chance could explain the matches.

        Unrelated documents have short stock sentences in common. So a list's matches count only if
        one of them has `NGRAM` words or more, or half of the list was seen, or more than one text
        in twenty (and at least two) was a training text by itself.
        """
        in_short_text = self._sum_by_text(self._entry_seen_in_short_text[self._ngram_entries]) > 0
        counts = {}
        for name, is_seen in self.seen_masks().items():
            span, count = self._slices[name], int(is_seen.sum())
            is_significant = (
                (is_seen & self._has_full_ngram[span]).any()
                or 2 * count >= len(is_seen)
                or in_short_text[span].sum() > max(1, len(is_seen) / 20)
            )
            counts[name] = count if is_significant else 0
        return counts

    def _sum_by_text(self, ngram_values: np.ndarray) -> np.ndarray:
        return np.bincount(self._ngram_texts, ngram_values, len(self._texts))
