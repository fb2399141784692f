"""What each character means to the signature view, in which text is compared.

The view is NFKD and case-folded, without punctuation, most symbols or invisible characters. Marks
stay in their words. In a script without spaces, each character with its marks counts as a word.
"""

import unicodedata
from enum import Enum, auto
from itertools import islice

import regex


class Kind(Enum):
    """How a character relates to the word before it."""

    BREAK = auto()  # ends the word
    MARK = auto()  # belongs to the word, if there is one
    LETTER = auto()  # continues a word of letters, or starts one
    IDEOGRAPH = auto()  # stands alone, and is about half a word
    SYLLABLE = auto()  # stands alone, and is about a third of a word


# Armenian writes its question and stress marks inside the word; Arabic stretches words.
_SILENT = regex.compile(r"[\p{Default_Ignorable_Code_Point}\u055b\u055c\u055e\u055f\u0640]")
# Unicode counts these apostrophes as letters, but people type them for ' and back.
_BREAK = regex.compile(r"[\p{P}\p{S}\p{Z}\p{Cc}\p{Cf}\u02b9\u02bb\u02bc\u02bd]")
# Without these, `12 + 4` would equal `12 - 4`, and `£50` would equal `€50`.
_SIGN = regex.compile(r"[+×÷\p{Sc}]")
# Thai and Lao "aa" follows its consonant, and is also the second half of the vowel "am".
_MARK = regex.compile(r"[\p{M}\u0e32\u0eb2]")
_IDEOGRAPH = regex.compile(r"[\p{Han}\p{Yi}\p{Tangut}]")
_SYLLABLE = regex.compile(
    r"[\p{Line_Break=SA}\p{Hiragana}\p{Katakana}\u30fc\p{Javanese}\p{Balinese}\p{Buginese}]"
)


_ALONE = f"[{_IDEOGRAPH.pattern}{_SYLLABLE.pattern}]"
_UNSPACED = regex.compile(f"(?V1){_ALONE}")
_WORD = regex.compile(
    rf"(?V1){_ALONE}{_MARK.pattern}*|[[\p{{L}}\p{{M}}]--{_ALONE}--{_BREAK.pattern}]+"
)


def fold(character: str, zero_digits: bool) -> tuple[Kind, str]:
    """A character's kind, and what it adds to its word."""
    if _SILENT.match(character):
        return Kind.MARK, ""
    if _SIGN.match(character):
        return Kind.SYLLABLE, unicodedata.normalize("NFKD", character)
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    folded = _BREAK.sub("", folded)
    if _BREAK.match(character) or not folded:
        return Kind.BREAK, ""
    if folded.isdecimal():
        return Kind.LETTER, "0" * len(folded) if zero_digits else folded
    kinds = ((_MARK, Kind.MARK), (_IDEOGRAPH, Kind.IDEOGRAPH), (_SYLLABLE, Kind.SYLLABLE))
    return next((kind for pattern, kind in kinds if pattern.match(folded)), Kind.LETTER), folded


def is_unspaced(text: str) -> bool:
    """Whether most of its letters are of a script that puts no space between words."""
    if text.isascii() or not (alone := _UNSPACED.findall(text)):
        return False
    return 2 * len(alone) > sum(map(str.isalpha, text))


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each word without digits starts and ends."""
    return [found.span() for found in _WORD.finditer(text)]


def has_words(text: str, count: int) -> bool:
    """Whether `split_words` would give so many. It looks no further."""
    return any(islice(_WORD.finditer(_SILENT.sub("", text)), count - 1, None))


def split_words(text: str) -> list[str]:
    """Words without digits, in lower case, cut as the signature view cuts them."""
    return _WORD.findall(_SILENT.sub("", text).casefold())
