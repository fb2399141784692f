"""Write Markdown text and tables for cards and datasheets."""

import re
from collections.abc import Callable

from endonym.pipeline.manifest import Table

_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)")
_TEXT_BETWEEN_MARKUP = re.compile(r"(?:\\.|[^\s|*`#])(?:\\.|[^\n|*`#])*(?<! )")


def escape_markdown(text: str) -> str:
    """Put text on one line and escape it, so that a name or an excerpt never becomes markup."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def map_text(markdown: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to each run of text between the markup. It sees the text unescaped."""

    def replace(match: re.Match[str]) -> str:
        text = re.sub(r"\\([^\w\s]|_)", r"\1", match[0])
        transformed = transform(text)
        return match[0] if transformed == text else escape_markdown(transformed)

    return _TEXT_BETWEEN_MARKUP.sub(replace, markdown)


def markdown_table(table: Table) -> str:
    """Render a table without its title. A table with no rows gives an empty string."""
    if not table.rows:
        return ""
    header, *rows = (map(escape_markdown, row) for row in (table.columns, *table.cells()))
    alignment = ["---", *["--:"] * (len(table.columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignment, *rows))
