"""Makes questions out of real sentences, with no knowledge of their language."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from endonym.text.char_folding import is_unspaced, word_spans

Row = dict[str, Any]
_NEAR = 40  # words by frequency
_STEM = 3  # characters


class Puzzles:
    """A wrong word is as common and as long as the right one, so that only its context tells."""

    def __init__(self, texts: Iterable[str], chance: random.Random) -> None:
        self._chance = chance
        counts = Counter(
            t[a:b] for t in texts for a, b in word_spans(t) if t[a:b] == t[a:b].lower()
        )
        self._words = [word for word, _ in counts.most_common()]
        self._ranks = {word: rank for rank, word in enumerate(self._words)}
        self._kin: dict[str, list[str]] = {}
        for word in (word for word in self._words if len(word) > _STEM + 1):
            for stem in _stems(word):
                self._kin.setdefault(stem, []).append(word)

    def cloze(self, sentence: str) -> Row | None:
        """Which of four words belongs in the gap."""
        for start, end in self._places(sentence):
            if len(wrong := self._rivals(word := sentence[start:end])) >= 3:
                words = self._chance.sample([word, *wrong[:3]], 4)
                gap = {"before": sentence[:start], "after": sentence[end:]}
                return {**gap, "words": words, "answer": words.index(word)}
        return None

    def corrupted(self, sentence: str) -> Row | None:
        """The sentence, and the same with one fault. No fault makes it shorter, and so likelier."""
        faults = {
            "word order": self._reordered,
            "word form": self._inflected,
            "spelling": self._misspelt,
        }
        for fault in self._chance.sample(list(faults), len(faults)):
            for start, end in self._places(sentence):
                if (broken := faults[fault](sentence, start, end)) and broken != sentence:
                    return {"real": sentence, "corrupted": broken, "fault": fault}
        return None

    def slips(self, sentence: str, chance: random.Random) -> Iterator[tuple[str, int, int, str]]:
        """Typing errors that no grammar allows: each one's kind, its span, and what goes there."""
        spans = word_spans(sentence)
        for (start, end), (after, last) in pairwise(spans[1:]):
            word, gap, following = sentence[start:end], sentence[end:after], sentence[after:last]
            if word not in self._ranks or following not in self._ranks or word == following:
                continue
            if not {sentence[start - 1], sentence[last : last + 1]}.isdisjoint("'’ʼ-"):
                continue  # a part of a word, such as the n of Welsh sy'n
            if is_unspaced(word) and not gap:  # where one character twice is often a word
                yield "doubled", start, last, 2 * (word + following)
            elif gap == " " and len(word) <= _STEM:
                yield "doubled", start, end, f"{word} {word}"
            if gap == " " and len(word) > _STEM and word + following not in self._ranks:
                yield "joined", start, last, word + following
            wrong = _transposed(word, chance)
            if wrong and wrong not in self._ranks:
                yield "misspelt", start, end, wrong

    def _places(self, sentence: str) -> list[tuple[int, int]]:
        """Words in lower case after the first, in random order."""
        spans = [(a, b) for a, b in word_spans(sentence)[1:] if sentence[a:b] in self._ranks]
        return self._chance.sample(spans, len(spans))

    def _rivals(self, word: str) -> list[str]:
        rank = self._ranks[word]
        near = self._words[max(0, rank - _NEAR) : rank + _NEAR]
        rivals = [other for other in near if other != word and abs(len(other) - len(word)) <= 1]
        return self._chance.sample(rivals, len(rivals))

    def _reordered(self, sentence: str, start: int, end: int) -> str | None:
        for after, last in word_spans(sentence):
            if (
                after >= end
                and not sentence[end:after].strip()
                and sentence[after:last] in self._ranks
            ):
                swapped = sentence[after:last] + sentence[end:after] + sentence[start:end]
                return sentence[:start] + swapped + sentence[last:]
        return None

    def _inflected(self, sentence: str, start: int, end: int) -> str | None:
        """Another real word that differs only at its end or its start, as by case or mutation."""
        word = sentence[start:end]
        kin = [o for stem in _stems(word) for o in self._kin.get(stem, ()) if o != word]
        return sentence[:start] + self._chance.choice(kin) + sentence[end:] if kin else None

    def _misspelt(self, sentence: str, start: int, end: int) -> str | None:
        wrong = _transposed(sentence[start:end], self._chance)
        return wrong and sentence[:start] + wrong + sentence[end:]


def _transposed(word: str, chance: random.Random) -> str | None:
    if not (places := [at for at in range(1, len(word) - 1) if word[at : at + 2].isalpha()]):
        return None
    at = chance.choice(places)
    return word[:at] + word[at + 1] + word[at] + word[at + 2 :]


def _stems(word: str) -> list[str]:
    if len(word) <= _STEM + 1:
        return []
    return [*(f"{word[: len(word) - n]}-" for n in (0, 1)), *(f"-{word[n:]}" for n in (0, 1))]
