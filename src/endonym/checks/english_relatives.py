"""Tells English from a close relative, such as Scots or Nigerian Pidgin, with no sample of it.

Identifiers label these languages as English. But they have short, frequent words of their own, such
as `tae` and `wey`, and English has so few short words that a list can hold nearly all of them.
"""

import regex

from endonym.text.english import ENGLISH_SHORT_WORDS

# In lower case and with a vowel, so not a name, a unit or a part of an address.
_SHORT_WORD = regex.compile(r"""["“‘]?((?=\p{Ll}{0,2}[aeiou\P{ASCII}])\p{Ll}{1,3})[.,;:!?'’"”]*""")
_PASSAGE_WORDS = 30
_MIN_DISTINCT_WORDS = 2
_MIN_PASSAGE_FRACTION = 1 / 3


def is_english_relative(text: str) -> bool:
    """Return whether a text that was identified as English has short words that English lacks.

    They must be spread through it, so that a menu or a quotation in another language does not
    count.
    """
    words = text.split()
    num_passages = max(1, round(len(words) / _PASSAGE_WORDS))
    unknown, passages = set(), set()
    for position, word in enumerate(words):
        if (match := _SHORT_WORD.fullmatch(word)) and match[1] not in ENGLISH_SHORT_WORDS:
            unknown.add(match[1])
            passages.add(position * num_passages // len(words))
    is_spread = len(passages) > _MIN_PASSAGE_FRACTION * num_passages
    return is_spread and len(unknown) >= _MIN_DISTINCT_WORDS
