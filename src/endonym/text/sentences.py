"""Sentences, by Unicode's own list of the marks that end one."""

import re

import regex

from endonym.text.char_folding import has_words, is_unspaced

_LONGEST = 300  # characters
# Armenian is often typed with a colon for its full stop. Wide marks need no space after them.
_END = regex.compile(
    r"""(?V1)(?<=(?:\p{Sentence_Terminal}|\p{Armenian}:)["'”’»)\]]*)\s+(?!\p{Ll})"""
    r"""|(?<=[。！？])(?![」』”）])|\s*\n\s*"""
)
_MARKUP = re.compile(r"[|{}<>]|://")
_ENDED = regex.compile(r"""(?r)(\p{Sentence_Terminal}|\p{Armenian}\W?:)["'”’»)\]]*\Z""")


def sentences(text: str) -> list[str]:
    """A line break ends one too. An abbreviation before a capital is taken for an end."""
    return [part.strip() for part in _END.split(text) if part.strip()]


def is_prose(sentence: str) -> bool:
    """Whether it is a whole sentence of ordinary length, and no heading, link, menu or table."""
    if len(sentence) > _LONGEST or _MARKUP.search(sentence) or not has_words(sentence, 6):
        return False
    return sum(map(str.isalpha, sentence)) > 0.35 * len(sentence)


def is_running(sentence: str) -> bool:
    """Prose that is no item of a list, and that ends as a sentence, in a script that marks that."""
    is_whole = _ENDED.search(sentence) or is_unspaced(sentence)
    return bool(is_whole) and sentence[0] not in "*•#-+" and is_prose(sentence)
