"""Translate conversations and benchmark items, keeping their structure. A judge verifies them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from endonym.data.benchmark_items import CHOICE_FIELD_PATTERN, METADATA_FIELD_PATTERN
from endonym.synth.filters.rows import content_texts
from endonym.synth.rows import Row, RowRejected
from endonym.synth.teacher import Teacher
from endonym.synth.translate.answer_spans import has_answer_spans, update_offsets
from endonym.synth.translate.math import check_choices_distinct
from endonym.synth.translate.retry import check_meaning, translate_with_retries

_LABEL_FIELDS = {
    *("label", "answerkey", "subject", "category", "topic", "type", "level", "split", "source"),
    *("dialect", "function", "functions", "tools"),
}
_OTHER_CHOICE_FIELDS = re.compile(r"[A-E]|distractor_?\d|(in)?correct_answers?")

_TextRef = tuple[Any, Any]
"""A list or a dict, and the index or key of a string in it. It lets the string be replaced."""


async def translate_conversation(teacher: Teacher, chat: Row) -> Row:
    """Translate the turns of a conversation.

    Tool definitions, calls and results stay unchanged. So do names in a turn that a call takes as
    arguments, since the call would otherwise no longer match the request.
    """
    translated = deepcopy(chat)
    turns = [turn for turn in translated["messages"] if turn["role"] != "tool"]
    calls = [call["function"] for turn in turns for call in turn.get("tool_calls", ())]
    arguments = [list(json.loads(call["arguments"]).values()) for call in calls]
    names = [text for values in arguments for text in content_texts(values) if _is_name(text)]
    if any(turn["role"] == "user" and turn["content"].strip(" ?.") in names for turn in turns):
        raise RowRejected("language", "A whole turn is a call's argument, so it cannot change.")
    refs = [(turn, "content") for turn in turns if turn["content"]]
    return await _translate_in_place(teacher, chat, translated, refs, names=names)


async def translate_benchmark_item(teacher: Teacher, row: Row, fields: Sequence[str]) -> Row:
    """Translate the given fields of a benchmark item, keeping the order of its choices.

    An answer that repeats the text of a choice gets that choice's translation.
    """
    translated = deepcopy(row)
    choice_refs = _choice_refs(translated, fields)
    english_choices = _read_texts(choice_refs)
    answer_fields = _fields_repeating_a_choice(row, english_choices)
    refs = [
        ref for name in fields if name not in answer_fields for ref in _text_refs(translated, name)
    ]
    result = await _translate_in_place(teacher, row, translated, refs, choice_refs=choice_refs)
    choices = _read_texts(choice_refs)
    return result | {name: choices[english_choices.index(row[name])] for name in answer_fields}


def detect_text_fields(rows: Sequence[Row]) -> list[str]:
    """Return the fields to translate: choices, answer spans, and those that often have spaces."""

    def is_text_field(name: str) -> bool:
        if _is_label_field(name):
            return False
        texts = [text for row in rows for text in _read_texts(_text_refs(row, name))]
        phrases = sum(" " in text.strip() for text in texts)
        is_answer = _is_choice_field(name) or any(has_answer_spans(row.get(name)) for row in rows)
        return bool(texts) and (is_answer or 4 * phrases > len(texts))

    return list(filter(is_text_field, dict.fromkeys(name for row in rows for name in row)))


def untranslated_text_fields(rows: Sequence[Row], translated_fields: Sequence[str]) -> list[str]:
    """Return the fields that contain words and will stay in English, apart from ids and labels."""
    names = set()
    for row in rows:
        answer_fields = _fields_repeating_a_choice(row, _read_texts(_choice_refs(row, row)))
        for name in row.keys() - {*translated_fields, *answer_fields}:
            has_words = re.search("[a-z]{2}", " ".join(content_texts(row[name])))
            if has_words and not _is_label_field(name):
                names.add(name)
    return sorted(names)


async def _translate_in_place(
    teacher: Teacher,
    original: Row,
    translated: Row,
    refs: Sequence[_TextRef],
    names: Sequence[str] = (),
    choice_refs: Sequence[_TextRef] = (),
) -> Row:
    """Translate the strings at `refs`, which point into `translated`, a copy of `original`."""
    english, english_choices = _read_texts(refs), _read_texts(choice_refs)

    async def build_row(parts: list[str]) -> Row:
        for (container, key), part in zip(refs, parts, strict=True):
            container[key] = part
        check_choices_distinct(english_choices, _read_texts(choice_refs))
        if not teacher.is_dry_run:
            update_offsets(original, translated)
        await check_meaning(teacher, english, parts)
        return translated | {"original": original}

    return await translate_with_retries(teacher, english, build_row, names)


def _is_name(argument: str) -> bool:
    """Return whether an argument looks like a name or a phrase, as opposed to a keyword."""
    return " " in argument or (len(argument) > 2 and not argument.islower())


def _is_label_field(name: str) -> bool:
    return name.lower() in _LABEL_FIELDS or bool(METADATA_FIELD_PATTERN.fullmatch(name))


def _is_choice_field(name: str) -> bool:
    return bool(CHOICE_FIELD_PATTERN.fullmatch(name) or _OTHER_CHOICE_FIELDS.fullmatch(name))


def _fields_repeating_a_choice(row: Row, choices: list[str]) -> list[str]:
    """Return the fields, such as an answer, whose value is the text of one of the choices.

    A single letter or a number is a label, even if a choice happens to read the same.
    """
    return [
        name
        for name, value in row.items()
        if isinstance(value, str)
        and value in choices
        and re.search(r"[^\W\d]{2}", value)
        and not _is_choice_field(name)
    ]


def _choice_refs(row: Row, names: Iterable[str]) -> list[_TextRef]:
    return [ref for name in filter(_is_choice_field, names) for ref in _text_refs(row, name)]


def _text_refs(container: Any, key: Any) -> Iterator[_TextRef]:
    """Yield a reference to each non-blank string under `container[key]`, except labels."""
    value = container.get(key) if isinstance(container, dict) else container[key]
    if isinstance(value, str) and value.strip():
        yield container, key
    elif isinstance(value, list | dict):
        for inner_key in range(len(value)) if isinstance(value, list) else value:
            if inner_key not in ("label", "labels", "role"):
                yield from _text_refs(value, inner_key)


def _read_texts(refs: Iterable[_TextRef]) -> list[str]:
    return [container[key] for container, key in refs]
