"""Cut a long text into passages at natural breaks."""

from collections.abc import Iterator


def split_passages(text: str, limit: int) -> Iterator[str]:
    """Yield passages of at most `limit` characters, which concatenate back to `text`.

    Each passage ends at its last paragraph break, or else its last line break, or else its last
    space. A break in the first quarter of the limit is not used.
    """
    start = 0
    while len(text) - start > limit:
        ends = (
            position + len(separator)
            for separator in ("\n\n", "\n", " ")
            if (position := text.rfind(separator, start + limit // 4, start + limit)) >= 0
        )
        end = next(ends, start + limit)
        yield text[start:end]
        start = end
    yield text[start:]
