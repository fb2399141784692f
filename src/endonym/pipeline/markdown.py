"""Text and tables for a card or a datasheet."""

import re

from endonym.pipeline.manifest import Table

_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)")


def plain(text: str) -> str:
    """Names, prompts and excerpts stay text."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def tabled(table: Table) -> str:
    if not table.rows:
        return ""
    head, *rows = (map(plain, row) for row in (table.columns, *table.cells()))
    rule = ["---", *["--:"] * (len(table.columns) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
