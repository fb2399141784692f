"""Split text into sentences, using Unicode's list of sentence-ending punctuation."""

import re

import regex

from endonym.text.char_folding import has_words, is_unspaced

_MAX_SENTENCE_CHARS = 300
# Armenian is often typed with a colon for its full stop. CJK marks need no space after them.
_SENTENCE_BOUNDARY = regex.compile(
    r"""(?V1)(?<=(?:\p{Sentence_Terminal}|\p{Armenian}:)["'”’»)\]]*)\s+(?!\p{Ll})"""
    r"""|(?<=[。！？])(?![」』”）])|\s*\n\s*"""
)
_MARKUP = re.compile(r"[|{}<>]|://")
_FINAL_PUNCTUATION = regex.compile(r"""(?r)(\p{Sentence_Terminal}|\p{Armenian}\W?:)["'”’»)\]]*\Z""")


def split_sentences(text: str) -> list[str]:
    """Split a text at sentence-ending punctuation and at line breaks.

    An abbreviation that is followed by a capital letter is mistaken for the end of a sentence.
    """
    return [part.strip() for part in _SENTENCE_BOUNDARY.split(text) if part.strip()]


def is_prose(sentence: str) -> bool:
    """Return whether a sentence is prose of ordinary length, not a heading, link, menu or table."""
    if (
        len(sentence) > _MAX_SENTENCE_CHARS
        or _MARKUP.search(sentence)
        or not has_words(sentence, 6)
    ):
        return False
    return sum(map(str.isalpha, sentence)) > 0.35 * len(sentence)


def is_complete_sentence(sentence: str) -> bool:
    """Return whether a sentence is prose, is not a list item, and ends with final punctuation.

    Scripts without spaces need no final punctuation, because some of them do not use any.
    """
    is_finished = _FINAL_PUNCTUATION.search(sentence) or is_unspaced(sentence)
    return bool(is_finished) and sentence[0] not in "*•#-+" and is_prose(sentence)
