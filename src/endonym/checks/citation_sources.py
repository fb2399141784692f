"""Sentences as sources to quote or cite, so that a request has just one right answer."""

from endonym.checks.answers import mentions
from endonym.text.char_folding import is_unspaced, word_spans

_UNSPACED_WORD = 3  # characters


def numbered(sources: list[str]) -> str:
    return "\n".join(f"[{number}] {source}" for number, source in enumerate(sources, 1))


def telling_word(sources: list[str], at: int) -> str | None:
    """The longest word of that source that no other holds, even as a part of one."""
    own, others = sources[at], " ".join(sources[:at] + sources[at + 1 :])
    spans, reach = word_spans(own), _UNSPACED_WORD - 1 if is_unspaced(own) else 0
    words = (own[a:b] for (a, _), (_, b) in zip(spans, spans[reach:], strict=False))
    for word in sorted(words, key=len, reverse=True):
        if word.casefold() not in others.casefold() and not mentions(others, word):
            return word
    return None
