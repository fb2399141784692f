"""Relocate extractive answers, such as SQuAD's, in the translation of their passage."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from endonym.synth.rows import Row, RowRejected

_OFFSET_FIELD = "answer_start"


class _AnswerSpan(NamedTuple):
    """Where a row stores an answer's text and its offset: each as a list or dict, and a key."""

    texts: Any
    text_key: int | str
    offsets: Any
    offset_key: int | str


def has_answer_spans(value: Any) -> bool:
    """Return whether a field's value contains answers with character offsets."""
    return any(_answer_spans(value))


def update_offsets(english: Row, translated: Row) -> None:
    """Point each answer in `translated` at its position in the passage, or reject the row.

    If an answer occurs several times, choose the one whose relative position is nearest to that in
    the English passage.
    """
    for name, value in english.items():
        for old, new in zip(_answer_spans(value), _answer_spans(translated[name]), strict=True):
            old_offset = old.offsets[old.offset_key]
            field = _passage_field(english, old.texts[old.text_key], old_offset)
            if field is None:
                continue  # The offset was wrong in English too.
            passage, answer = translated[field], new.texts[new.text_key]
            matches = list(re.finditer(re.escape(answer), passage, re.IGNORECASE))
            if not matches:
                problem = "Each answer must stand word for word in the translated passage."
                raise RowRejected("meaning", problem, answer)
            expected_offset = old_offset / len(english[field]) * len(passage)
            distances = [abs(match.start() - expected_offset) for match in matches]
            nearest = matches[distances.index(min(distances))]
            new.texts[new.text_key], new.offsets[new.offset_key] = nearest[0], nearest.start()


def _passage_field(row: Row, answer: str, offset: int) -> str | None:
    """Return the name of the first field that has `answer` at `offset`."""
    for name, value in row.items():
        if answer and isinstance(value, str) and value.startswith(answer, offset):
            return name
    return None


def _answer_spans(value: Any) -> Iterator[_AnswerSpan]:
    """Yield the answers in a field. SQuAD has a list of dicts, and its Hub copy a dict of lists."""
    for entry in value if isinstance(value, list) else [value]:
        if not isinstance(entry, dict):
            continue
        texts, offsets = entry.get("text"), entry.get(_OFFSET_FIELD)
        if isinstance(texts, str) and isinstance(offsets, int):
            yield _AnswerSpan(entry, "text", entry, _OFFSET_FIELD)
        elif isinstance(texts, list) and isinstance(offsets, list):
            for index, (text, offset) in enumerate(zip(texts, offsets, strict=False)):
                if isinstance(text, str) and isinstance(offset, int):
                    yield _AnswerSpan(texts, index, offsets, index)
