"""Cuts from texts the sentences that share an n-gram with an index."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import regex

from endonym.checks.ngram_index import Index, ngrams
from endonym.text.characters import characters
from endonym.text.dedup_normalize import WORD, weight, words
from endonym.text.ragged import Ragged, offsets_of
from endonym.text.whitespace import CLOSING, tidy

# A line break before a small letter is a wrapped line, and no end.
_END = regex.compile(
    rf"(?:\p{{Sentence_Terminal}}|\p{{Armenian}}:)[{CLOSING}]*\s+|[。！？]|\n\s*+(?!\p{{Ll}})|\n\s*\n"
)
_WEIGHTS = np.array([weight.py_func(np.uint64(bits)) for bits in range(3)])


def without_shared_sentences(
    texts: pa.ChunkedArray, index: Index, n: int
) -> Iterator[tuple[str, str]]:
    """Yield for each text what is left of it, and the sentences that were cut.

    Only full n-grams are found. A shorter item of the index may still be in what is left.
    """
    listed = ngrams(texts, n, np.zeros(len(texts), bool))  # one from each word, in order
    is_shared = (
        index.keys[np.searchsorted(index.keys, listed.keys) % len(index.keys)] == listed.keys
    )
    by_text = np.split(is_shared, np.searchsorted(listed.rows, np.arange(1, len(texts))))
    for text, shared, (places, weights) in zip(
        texts.to_pylist(), by_text, _words(texts), strict=True
    ):
        firsts, before = np.flatnonzero(shared), offsets_of(weights)
        lasts = np.searchsorted(before, before[firsts] + n * WORD) - 1
        bounds = [0, *(end.end() for end in _END.finditer(text)), len(text)]
        sentence_of = np.searchsorted(bounds, places, "right") - 1
        spans = set(zip(sentence_of[firsts].tolist(), sentence_of[lasts].tolist(), strict=True))
        gone = {at for first, last in spans for at in range(first, last + 1)}
        sentences = [text[start:end] for start, end in pairwise(bounds)]
        rest = (_line_breaks(one) if at in gone else one for at, one in enumerate(sentences))
        yield tidy("".join(rest)), "".join(sentences[at] for at in sorted(gone)).strip()


def _words(texts: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each text, where its words start and what they weigh."""
    for part in characters(texts):
        starts = np.empty(len(part.values) + 1, np.int64)
        hashes = words(part, starts=starts)
        places = Ragged(starts, hashes.offsets)
        for row in range(len(part.offsets) - 1):
            yield places.row(row), _WEIGHTS[hashes.row(row) & np.uint64(3)]


def _line_breaks(sentence: str) -> str:
    """Those at its end, which must stay so that two paragraphs do not become one."""
    return "\n" * sentence[len(sentence.rstrip()) :].count("\n")
