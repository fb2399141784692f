"""Build cloze questions and minimal pairs from real sentences, without knowing their language."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from endonym.text.char_folding import is_unspaced, word_spans

ItemFields = dict[str, Any]
_RANK_WINDOW = 40  # distractors are within this many frequency ranks of the answer
_MIN_STEM_CHARS = 3


class ClozeGenerator:
    """A generator of test items, based on the word frequencies in a sample of texts.

    A distractor is about as frequent and as long as the right word, so that only the context can
    distinguish them.
    """

    def __init__(self, texts: Iterable[str], rng: random.Random) -> None:
        self._rng = rng
        counts = Counter(
            text[start:end]
            for text in texts
            for start, end in word_spans(text)
            if text[start:end] == text[start:end].lower()
        )
        self._words = [word for word, _ in counts.most_common()]
        self._ranks = {word: rank for rank, word in enumerate(self._words)}
        self._words_by_stem: dict[str, list[str]] = {}
        for word in (word for word in self._words if len(word) > _MIN_STEM_CHARS + 1):
            for stem in _stems(word):
                self._words_by_stem.setdefault(stem, []).append(word)

    def cloze(self, sentence: str) -> ItemFields | None:
        """Make a question that asks which of four words fills a gap. Return None if none fits."""
        for start, end in self._candidate_spans(sentence):
            if len(distractors := self._distractors(word := sentence[start:end])) >= 3:
                words = self._rng.sample([word, *distractors[:3]], 4)
                gap = {"before": sentence[:start], "after": sentence[end:]}
                return {**gap, "words": words, "answer": words.index(word)}
        return None

    def corrupted(self, sentence: str) -> ItemFields | None:
        """Make a minimal pair: the sentence, and a copy with one error. Return None if none fits.

        No corruption deletes a word, because a model finds a shorter sentence more likely.
        """
        corruptions = {
            "word order": self._swap_words,
            "word form": self._change_word_form,
            "spelling": self._misspell,
        }
        for kind in self._rng.sample(list(corruptions), len(corruptions)):
            for start, end in self._candidate_spans(sentence):
                if (broken := corruptions[kind](sentence, start, end)) and broken != sentence:
                    return {"real": sentence, "corrupted": broken, "fault": kind}
        return None

    def typos(self, sentence: str, rng: random.Random) -> Iterator[tuple[str, int, int, str]]:
        """Yield typing errors that no grammar allows, as `(kind, start, end, replacement)`."""
        spans = word_spans(sentence)
        for (start, end), (next_start, next_end) in pairwise(spans[1:]):
            word, gap, following = (
                sentence[start:end],
                sentence[end:next_start],
                sentence[next_start:next_end],
            )
            if word not in self._ranks or following not in self._ranks or word == following:
                continue
            if not {sentence[start - 1], sentence[next_end : next_end + 1]}.isdisjoint("'’ʼ-"):
                continue  # a part of a word, such as the n of Welsh sy'n
            if is_unspaced(word) and not gap:  # one character doubled is often a real word
                yield "doubled", start, next_end, 2 * (word + following)
            elif gap == " " and len(word) <= _MIN_STEM_CHARS:
                yield "doubled", start, end, f"{word} {word}"
            if gap == " " and len(word) > _MIN_STEM_CHARS and word + following not in self._ranks:
                yield "joined", start, next_end, word + following
            wrong = _transpose_letters(word, rng)
            if wrong and wrong not in self._ranks:
                yield "misspelt", start, end, wrong

    def _candidate_spans(self, sentence: str) -> list[tuple[int, int]]:
        """Return the spans of the known lower-case words after the first word, in random order."""
        spans = [(a, b) for a, b in word_spans(sentence)[1:] if sentence[a:b] in self._ranks]
        return self._rng.sample(spans, len(spans))

    def _distractors(self, word: str) -> list[str]:
        """Return words of similar frequency and length, in random order."""
        rank = self._ranks[word]
        near = self._words[max(0, rank - _RANK_WINDOW) : rank + _RANK_WINDOW]
        distractors = [
            other for other in near if other != word and abs(len(other) - len(word)) <= 1
        ]
        return self._rng.sample(distractors, len(distractors))

    def _swap_words(self, sentence: str, start: int, end: int) -> str | None:
        """Swap the word with the next one, if that is known and only white space lies between."""
        for next_start, next_end in word_spans(sentence):
            if (
                next_start >= end
                and not sentence[end:next_start].strip()
                and sentence[next_start:next_end] in self._ranks
            ):
                swapped = (
                    sentence[next_start:next_end] + sentence[end:next_start] + sentence[start:end]
                )
                return sentence[:start] + swapped + sentence[next_end:]
        return None

    def _change_word_form(self, sentence: str, start: int, end: int) -> str | None:
        """Replace the word with a real word that differs only at its start or its end.

        Such a word is often another form of the same word, by inflection or initial mutation.
        """
        word = sentence[start:end]
        related = [
            other
            for stem in _stems(word)
            for other in self._words_by_stem.get(stem, ())
            if other != word
        ]
        return sentence[:start] + self._rng.choice(related) + sentence[end:] if related else None

    def _misspell(self, sentence: str, start: int, end: int) -> str | None:
        wrong = _transpose_letters(sentence[start:end], self._rng)
        return wrong and sentence[:start] + wrong + sentence[end:]


def _transpose_letters(word: str, rng: random.Random) -> str | None:
    """Swap two adjacent letters after the first. Return None if the word is too short."""
    if not (
        positions := [
            position
            for position in range(1, len(word) - 1)
            if word[position : position + 2].isalpha()
        ]
    ):
        return None
    position = rng.choice(positions)
    return word[:position] + word[position + 1] + word[position] + word[position + 2 :]


def _stems(word: str) -> list[str]:
    """Return keys that words have in common if they differ only in their first or last letter."""
    if len(word) <= _MIN_STEM_CHARS + 1:
        return []
    return [*(f"{word[: len(word) - n]}-" for n in (0, 1)), *(f"-{word[n:]}" for n in (0, 1))]
