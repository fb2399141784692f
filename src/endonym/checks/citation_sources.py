"""Presents sentences as sources to quote or cite, so that a prompt has exactly one right answer."""

from endonym.checks.normalization import mentions
from endonym.text.char_folding import is_unspaced, word_spans

_UNSPACED_WORD_CHARS = 3  # the length of a "word" in a script that has no spaces


def format_numbered_sources(sources: list[str]) -> str:
    """Format sources as the lines `[1] first`, `[2] second` and so on."""
    return "\n".join(f"[{number}] {source}" for number, source in enumerate(sources, 1))


def distinctive_word(sources: list[str], index: int) -> str | None:
    """Return the longest word of `sources[index]` that is in no other source, or None.

    A word does not qualify if another source has it as a part of a longer word.
    """
    source, others = sources[index], " ".join(sources[:index] + sources[index + 1 :])
    spans = word_spans(source)
    extra_spans = _UNSPACED_WORD_CHARS - 1 if is_unspaced(source) else 0
    words = (
        source[start:end] for (start, _), (_, end) in zip(spans, spans[extra_spans:], strict=False)
    )
    for word in sorted(words, key=len, reverse=True):
        if word.casefold() not in others.casefold() and not mentions(others, word):
            return word
    return None
