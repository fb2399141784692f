"""Answers that are spans of a passage, as in SQuAD, found again in its translation."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from endonym.synth.rows import Fields, Rejected

_START = "answer_start"


class _Span(NamedTuple):
    """Where an answer's text and its offset are: each as a list or a table, and a key."""

    texts: Any
    text_key: int | str
    starts: Any
    start_key: int | str


def has_spans(value: Any) -> bool:
    """Whether a field holds answers with their offsets."""
    return any(_spans(value))


def update_offsets(english: Fields, found: Fields) -> None:
    """Point each answer in `found` at its place in the translated passage, or reject the item.

    Of several places, it takes the one that is about as far into the passage as in English.
    """
    for name, value in english.items():
        for old, new in zip(_spans(value), _spans(found[name]), strict=True):
            text, start = old.texts[old.text_key], old.starts[old.start_key]
            fields = (n for n, v in english.items() if type(v) is str and v.startswith(text, start))
            if not text or (field := next(fields, None)) is None:
                continue  # It was no span in English either.
            passage, answer = found[field], new.texts[new.text_key]
            if not (places := list(re.finditer(re.escape(answer), passage, re.IGNORECASE))):
                problem = "Each answer must stand word for word in the translated passage."
                raise Rejected("meaning", problem, answer)
            expected = start / len(english[field]) * len(passage)
            distances = [abs(place.start() - expected) for place in places]
            nearest = places[distances.index(min(distances))]
            new.texts[new.text_key], new.starts[new.start_key] = nearest[0], nearest.start()


def _spans(value: Any) -> Iterator[_Span]:
    """SQuAD has a list of tables, and its copy on the Hub has a table of lists."""
    for one in value if isinstance(value, list) else [value]:
        text, start = (one.get("text"), one.get(_START)) if isinstance(one, dict) else (None, None)
        if isinstance(text, str) and isinstance(start, int):
            yield _Span(one, "text", one, _START)
        elif isinstance(text, list) and isinstance(start, list):
            for at, pair in enumerate(zip(text, start, strict=False)):
                if isinstance(pair[0], str) and isinstance(pair[1], int):
                    yield _Span(text, at, start, at)
