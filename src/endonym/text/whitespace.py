"""White space and the ends of sentences."""

import re

import regex

TERMINAL = r"\p{Sentence_Terminal}:;…"
"""In any script, with `:` for Armenian's full stop as people type it."""
CLOSING = r"\p{Pe}\p{Pf}\"'*_"

_ENDS_SENTENCE = regex.compile(rf"(?r)[{TERMINAL}][{CLOSING}]*\Z")
_BLANK_LINES = re.compile(r"\n\n\n+")


def ends_sentence(line: str) -> bool:
    """Whether the line ends as a sentence does."""
    return bool(_ENDS_SENTENCE.match(line))


def tidy(text: str) -> str:
    """No spaces at the end of a line, and never more than one blank line."""
    text = "\n".join(map(str.rstrip, text.split("\n"))).strip("\n")
    return _BLANK_LINES.sub("\n\n", text) if "\n\n\n" in text else text
