"""Text and tables for a card or a datasheet."""

import re
from collections.abc import Callable

from endonym.pipeline.manifest import Table

_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)")


def plain(text: str) -> str:
    """Names, prompts and excerpts stay text."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def map_text(markdown: str, change: Callable[[str], str]) -> str:
    """Apply `change` to the text between the markup, as it was before `plain` escaped it."""

    def changed(run: re.Match[str]) -> str:
        text = re.sub(r"\\([^\w\s]|_)", r"\1", run[0])
        return run[0] if (new := change(text)) == text else plain(new)

    return re.sub(r"(?:\\.|[^\s|*`#])(?:\\.|[^\n|*`#])*(?<! )", changed, markdown)


def tabled(table: Table) -> str:
    if not table.rows:
        return ""
    head, *rows = (map(plain, row) for row in (table.columns, *table.cells()))
    rule = ["---", *["--:"] * (len(table.columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
