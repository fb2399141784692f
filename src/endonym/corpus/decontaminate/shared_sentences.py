"""Sentence-level decontamination: cut only the sentences that share an n-gram with an index."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import regex

from endonym.checks.ngram_index import NgramIndex, extract_ngrams, search_index
from endonym.text.characters import iter_code_points
from endonym.text.dedup_normalize import FULL_WORD_WEIGHT, hash_words, word_weight
from endonym.text.ragged import Ragged, offsets_of
from endonym.text.sentences import SENTENCE_MARK
from endonym.text.whitespace import CLOSING_PUNCTUATION, tidy_whitespace

# A line break before a lower-case letter is a wrapped line, so it does not end a sentence.
_SENTENCE_END = regex.compile(
    rf"(?V1){SENTENCE_MARK}[{CLOSING_PUNCTUATION}]*\s+|[。！？]|\n\s*+(?!\p{{Ll}})|\n\s*\n"
)
# A word's weight (how much of an n-gram it fills), by the two lowest bits of its hash.
_WORD_WEIGHTS = np.array([word_weight.py_func(np.uint64(bits)) for bits in range(3)])


def cut_shared_sentences(
    texts: pa.ChunkedArray, index: NgramIndex, n: int
) -> Iterator[tuple[str, str]]:
    """For each text, yield what remains of it and the sentences that were cut.

    Every sentence that a shared n-gram touches is cut, and so is one that holds a shorter indexed
    item. Such an item may remain if it spans two sentences; the caller must search again.
    """
    text_ngrams = extract_ngrams(
        texts, n, np.zeros(len(texts), bool)
    )  # one starts at each word, in order
    positions = np.searchsorted(index.keys, text_ngrams.keys) % len(index.keys)
    text_starts = np.searchsorted(text_ngrams.rows, np.arange(1, len(texts)))
    shared_masks = np.split(index.keys[positions] == text_ngrams.keys, text_starts)
    for text, is_shared, (word_starts, weights) in zip(
        texts.to_pylist(), shared_masks, _word_starts_and_weights(texts), strict=True
    ):
        first_words = np.flatnonzero(is_shared)
        weight_before = offsets_of(weights)
        last_words = (
            np.searchsorted(weight_before, weight_before[first_words] + n * FULL_WORD_WEIGHT) - 1
        )

        boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
        sentence_of = np.searchsorted(boundaries, word_starts, "right") - 1  # for each word
        spans = set(
            zip(sentence_of[first_words].tolist(), sentence_of[last_words].tolist(), strict=True)
        )
        to_cut = {i for first, last in spans for i in range(first, last + 1)}

        sentences = [text[start:end] for start, end in pairwise(boundaries)]
        matches = search_index(index, pa.chunked_array([sentences], pa.large_string()), n).first
        to_cut.update(np.flatnonzero(matches[:, 0] >= 0).tolist())
        remainder = "".join(
            _trailing_newlines(sentence) if i in to_cut else sentence
            for i, sentence in enumerate(sentences)
        )
        yield tidy_whitespace(remainder), "".join(sentences[i] for i in sorted(to_cut)).strip()


def _word_starts_and_weights(texts: pa.ChunkedArray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each text, yield the character offset and the weight of each of its words."""
    for batch in iter_code_points(texts):
        starts = np.empty(len(batch.values) + 1, np.int64)
        hashes = hash_words(batch, starts=starts)
        word_starts = Ragged(starts, hashes.offsets)
        for row in range(len(batch.offsets) - 1):
            yield word_starts.row(row), _WORD_WEIGHTS[hashes.row(row) & np.uint64(3)]


def _trailing_newlines(sentence: str) -> str:
    """Return the line breaks that end a sentence. They stay, so that paragraphs do not merge."""
    return "\n" * sentence[len(sentence.rstrip()) :].count("\n")
