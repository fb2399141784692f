"""Cuts a long text where a reader would."""

from collections.abc import Iterator


def passages(text: str, limit: int) -> Iterator[str]:
    """Pieces of at most `limit` characters that join up to `text` again.

    Each ends at its last paragraph, line or word break, unless that would leave it very short.
    """
    start = 0
    while len(text) - start > limit:
        ends = (
            found + len(gap)
            for gap in ("\n\n", "\n", " ")
            if (found := text.rfind(gap, start + limit // 4, start + limit)) >= 0
        )
        end = next(ends, start + limit)
        yield text[start:end]
        start = end
    yield text[start:]
