"""Finds which test texts occur in training text.

The test texts are indexed as word n-grams, and the training text is streamed past that index.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.ngram_index import Index, build_index, ngrams, search

NGRAM = 13
"""As in `decontaminate`, so that nothing which it has passed is reported here."""
_SHARE, _WORDS = 1 / 3, 100
"""A text was seen if this share of its words, or this many, lie in shared n-grams."""
_BRIEF = 300
"""Bytes. A sentence in a training text this brief is the whole of it, and no stock phrase."""


class SeenTexts:
    """Named lists of test texts, and which parts of them `search` has met so far."""

    def __init__(self, texts_by_name: dict[str, list[str]]) -> None:
        every: list[str] = []
        self._places: dict[str, slice] = {}
        for name, texts in texts_by_name.items():
            self._places[name] = slice(len(every), len(every) + len(texts))
            every += map(str.strip, texts)
        self._texts = pa.array(every, pa.large_string())
        listed = ngrams(self._texts, NGRAM, np.ones(len(every), bool))
        self._index: Index | None = None
        self._rows, self._entries = listed.rows, np.empty(0, int)
        if len(listed.keys):
            self._index, self._entries = build_index(listed, np.zeros(len(listed.keys), int))
        self._is_long = np.zeros(len(every), bool)
        self._is_long[ngrams(self._texts, NGRAM, np.zeros(len(every), bool)).rows] = True
        # Threads share these. They only ever set an element, so they need no lock.
        self._seen = np.zeros(len(listed.keys), bool)
        self._seen_alone = np.zeros(len(listed.keys), bool)
        self._copied = np.zeros(len(every), bool)

    def search(self, texts: pa.ChunkedArray) -> None:
        """Note what these training texts share with the tests."""
        is_brief = pc.less_equal(pc.binary_length(texts), _BRIEF)
        brief = texts.filter(is_brief)
        others = texts.filter(pc.invert(is_brief)) if len(brief) else texts
        if self._index is not None:
            self._seen[np.flatnonzero(search(self._index, others, NGRAM).entries)] = True
            entries = np.flatnonzero(search(self._index, brief, NGRAM).entries)
            self._seen[entries] = self._seen_alone[entries] = True
        if len(brief):  # which also finds texts too short to have an n-gram
            whole = pc.utf8_trim_whitespace(brief).cast(pa.large_string()).combine_chunks()
            self._copied[np.asarray(pc.is_in(self._texts, whole))] = True

    def found(self) -> dict[str, np.ndarray]:
        """Return, for each text, whether it or a large part of it is in the training text."""
        seen = self._seen[self._entries]
        starts_run = seen & ((np.diff(self._rows, prepend=-1) > 0) | ~np.roll(seen, 1))
        shared = self._by_text(seen + (NGRAM - 1) * starts_run)
        words = self._by_text(np.ones(len(seen))) + NGRAM - 1
        found = (shared >= np.minimum(_SHARE * words, _WORDS)) | self._copied
        return {name: found[place] for name, place in self._places.items()}

    def counts(self) -> dict[str, int]:
        """Return how many texts of each list were found, or 0 if chance explains them.

        Unrelated documents share short stock sentences. So texts of under `NGRAM` words count only
        if a long text of the list was found too, or half of the list was, or over one text in
        twenty was a training text by itself.
        """
        alone = self._by_text(self._seen_alone[self._entries]) > 0
        counts = {}
        for name, found in self.found().items():
            place, count = self._places[name], int(found.sum())
            is_real = (
                (found & self._is_long[place]).any()
                or 2 * count >= len(found)
                or alone[place].sum() > max(1, len(found) / 20)
            )
            counts[name] = count if is_real else 0
        return counts

    def _by_text(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows, values, len(self._texts))
