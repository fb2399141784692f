"""Removes what is layout and not language. Every word stays as it was written."""

import re

from endonym.text.line_unwrapping import unwrap
from endonym.text.markup import front_matter, is_markdown, strip_html, strip_markdown
from endonym.text.whitespace import tidy

_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\ufeff\ufffe\uffff]")
_LINE_ENDS = {"\r\n": "\n", "\r": "\n", "\v": "\n", "\x85": "\n", "\u2028": "\n", "\f": "\n\n"}
_CODE = re.compile(r"(^```.*\n(?:(?!```).*\n)*+```)", re.MULTILINE)


def clean(text: str, markdown: bool = False) -> str:
    """Without markup or hard wrapping, and tidied. Fenced code is left as it is."""
    if not text.replace("\n", " ").isprintable():
        for ending, plain in _LINE_ENDS.items():
            text = text.replace(ending, plain)
        text = _CONTROL.sub(_instead_of_control, text)
    fields, text = front_matter(text)
    markdown = markdown or bool(fields) or is_markdown(text)
    parts = _CODE.split(text) if "```" in text else [text]
    for at in range(0, len(parts), 2):
        prose = strip_html(unwrap(parts[at]))
        parts[at] = strip_markdown(prose) if markdown else prose
    return tidy("".join(parts))


def _instead_of_control(found: re.Match[str]) -> str:
    """Those past 127 are Windows-1252's quotation marks and dashes, read as Latin-1."""
    return (
        found[0].encode("latin-1").decode("cp1252", "ignore")
        if "\x80" <= found[0] <= "\x9f"
        else ""
    )
