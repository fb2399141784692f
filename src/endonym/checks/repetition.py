"""How much of a text is taken from another, or from itself, by character n-grams.

Characters serve every script, and a changed word hides only itself.
"""

from collections import Counter

import numpy as np

from endonym.text.char_folding import is_unspaced
from endonym.text.scripts import commonest_script

_NGRAM, _UNSPACED_NGRAM, _HAN_NGRAM = 12, 8, 5  # about two words
_SHORTEST_ECHO, _LONGEST_PREFACE = 20, 120  # bytes


def copied_fraction(text: str, source: str) -> float:
    """Return the fraction of `text` that lies in n-grams of `source`."""
    if not text:
        return 0.0
    size = min(_size(text), len(text))
    known = set(_ngrams(f" {source} ", size))
    return float(_covered([gram in known for gram in _ngrams(text, size)], size).mean())


def preface_of_echo(text: str, source: str) -> str | None:
    """Return the few words, such as "you said", after which `text` is only `source` again."""
    if len(source.encode()) < _SHORTEST_ECHO or not text.endswith(source):
        return None
    preface = text.removesuffix(source)
    return preface if len(preface.encode()) <= _LONGEST_PREFACE else None


def repeated_characters(text: str) -> np.ndarray:
    """Return, for each character, whether it lies in an n-gram that has come twice before.

    So saying a thing twice, as a summary or a refrain does, counts for nothing.
    """
    size = min(_size(text), len(text) // 3)
    if size < 4:
        return np.zeros(max(len(text), 1), bool)
    seen: Counter[str] = Counter()
    starts = []
    for gram in _ngrams(text, size):
        starts.append(seen[gram] >= 2)
        seen[gram] += 1
    return _covered(starts, size)


def _size(text: str) -> int:
    if not is_unspaced(text):
        return _NGRAM
    return _HAN_NGRAM if commonest_script(text) == "Hani" else _UNSPACED_NGRAM


def _ngrams(text: str, size: int) -> list[str]:
    return [text[at : at + size] for at in range(len(text) - size + 1)]


def _covered(starts: list[bool], size: int) -> np.ndarray:
    return np.convolve(np.array(starts, int), np.ones(size, int)) > 0
