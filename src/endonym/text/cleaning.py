"""Remove markup and layout from a text. Every word stays exactly as it was written."""

import re

from endonym.text.line_unwrapping import unwrap_lines
from endonym.text.markup import is_markdown, split_front_matter, strip_html, strip_markdown
from endonym.text.whitespace import tidy_whitespace

_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\ufeff\ufffe\uffff]")
_LINE_ENDS = {"\r\n": "\n", "\r": "\n", "\v": "\n", "\x85": "\n", "\u2028": "\n", "\f": "\n\n"}
_FENCED_CODE = re.compile(r"(^```.*\n(?:(?!```).*\n)*+```)", re.MULTILINE)


def clean_text(text: str, markdown: bool = False) -> str:
    """Remove control characters, markup, hard line wrapping and extra white space.

    Markdown is stripped if `markdown` is set or the text looks like it. Markup and line breaks
    inside fenced code blocks are kept.
    """
    if not text.replace("\n", " ").isprintable():
        for ending, replacement in _LINE_ENDS.items():
            text = text.replace(ending, replacement)
        text = _CONTROL.sub(_replace_control, text)
    fields, text = split_front_matter(text)
    markdown = markdown or bool(fields) or is_markdown(text)
    parts = _FENCED_CODE.split(text) if "```" in text else [text]
    for index in range(0, len(parts), 2):
        prose = strip_html(unwrap_lines(parts[index]))
        parts[index] = strip_markdown(prose) if markdown else prose
    return tidy_whitespace("".join(parts))


def _replace_control(match: re.Match[str]) -> str:
    """Delete a control character, or repair it if it is in the C1 range (0x80 to 0x9F).

    C1 characters are usually Windows-1252 quotation marks and dashes that were decoded as Latin-1.
    """
    if "\x80" <= match[0] <= "\x9f":
        return match[0].encode("latin-1").decode("cp1252", "ignore")
    return ""
