"""Sentences, by Unicode's own list of the marks that end one."""

import regex

# Armenian is often typed with a colon for its full stop. Wide marks need no space after them.
_END = regex.compile(
    r"""(?V1)(?<=(?:\p{Sentence_Terminal}|\p{Armenian}:)["'”’»)\]]*)\s+(?!\p{Ll})"""
    r"""|(?<=[。！？])(?![」』”）])|\s*\n\s*"""
)


def sentences(text: str) -> list[str]:
    """A line break ends one too. An abbreviation before a capital is taken for an end."""
    return [part.strip() for part in _END.split(text) if part.strip()]
