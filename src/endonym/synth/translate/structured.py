"""Conversations and benchmarks: rows that keep their shape in translation, and a judge checks."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from endonym.client.scheduler import Errand
from endonym.data.benchmark_items import ABOUT_THE_ITEM, CHOICES
from endonym.synth.filters.rows import texts_in
from endonym.synth.rows import Fields, Rejected, at_hand
from endonym.synth.spans import has_spans, update_offsets
from endonym.synth.teacher import Teacher
from endonym.synth.translate.math import check_distinct
from endonym.synth.translate.retry import check_meaning, translated

_LABELS = {"label", "answerkey", "subject", "category", "topic", "type", "level", "split", "source"}
_LABELS |= {"dialect", "function", "functions", "tools"}
_MORE_CHOICES = re.compile(r"[A-E]|distractor_?\d|(in)?correct_answers?")

Place = tuple[Any, Any]
"""A list or a table, and where a text is in it."""


def translate_conversation(teacher: Teacher, chat: Fields) -> Errand[Fields]:
    """Tools, their calls and their replies stay. So do the names that a call takes as arguments."""
    found = deepcopy(chat)
    turns = [turn for turn in found["messages"] if turn["role"] != "tool"]
    calls = [call["function"] for turn in turns for call in turn.get("tool_calls", ())]
    names = [text for call in calls for text in texts_in([*json.loads(call["arguments"]).values()])]
    names = [name for name in names if " " in name or (len(name) > 2 and not name.islower())]
    if any(turn["role"] == "user" and turn["content"].strip(" ?.") in names for turn in turns):
        return at_hand(
            Rejected("language", "A whole turn is a call's argument, so it cannot change.")
        )
    places = [(turn, "content") for turn in turns if turn["content"]]
    return _translate(teacher, chat, found, places, names)


def translate_item(teacher: Teacher, row: Fields, fields: Sequence[str]) -> Errand[Fields]:
    """Choices keep their places. An answer that is the text of one becomes its translation."""
    found = deepcopy(row)
    choices = _choices_in(found, fields)
    english = _texts(choices)
    echoes = _echoes(row, english)
    places = [place for name in fields if name not in echoes for place in _places(found, name)]
    made = yield from _translate(teacher, row, found, places, (), choices)
    return made | {name: _texts(choices)[english.index(row[name])] for name in echoes}


def prose_fields(rows: Sequence[Fields]) -> list[str]:
    """The choices, answers that are spans, and the fields that mostly hold several words."""

    def is_prose(name: str) -> bool:
        if _is_label(name):
            return False
        texts = [text for row in rows for text in _texts(list(_places(row, name)))]
        spaced = sum(" " in text.strip() for text in texts)
        is_answer = _is_choice(name) or any(has_spans(row.get(name)) for row in rows)
        return bool(texts) and (is_answer or 4 * spaced > len(texts))

    return list(filter(is_prose, dict.fromkeys(name for row in rows for name in row)))


def wordy_fields(rows: Sequence[Fields], translated: Sequence[str]) -> list[str]:
    """Those that stay in English, though they are neither ids nor labels."""
    found = set()
    for row in rows:
        for name in row.keys() - {*translated, *_echoes(row, _texts(_choices_in(row, row)))}:
            if not _is_label(name) and re.search("[a-z]{2}", " ".join(texts_in(row[name]))):
                found.add(name)
    return sorted(found)


def _is_label(name: str) -> bool:
    return name.lower() in _LABELS or bool(ABOUT_THE_ITEM.fullmatch(name))


def _is_choice(name: str) -> bool:
    return bool(CHOICES.fullmatch(name) or _MORE_CHOICES.fullmatch(name))


def _choices_in(row: Fields, names: Iterable[str]) -> list[Place]:
    return [place for name in filter(_is_choice, names) for place in _places(row, name)]


def _echoes(row: Fields, choices: list[str]) -> list[str]:
    """A single letter or a number is a label, though a choice may read the same."""
    texts = {n: v for n, v in row.items() if isinstance(v, str) and re.search(r"[^\W\d]{2}", v)}
    return [name for name, text in texts.items() if text in choices and not _is_choice(name)]


def _translate(
    teacher: Teacher,
    original: Fields,
    found: Fields,
    places: list[Place],
    names: Sequence[str],
    choices: Sequence[Place] = (),
) -> Errand[Fields]:
    english, english_choices = _texts(places), _texts(choices)

    def check(parts: list[str]) -> Errand[Fields]:
        for (holder, key), part in zip(places, parts, strict=True):
            holder[key] = part
        check_distinct(english_choices, _texts(choices))
        if not teacher.estimate:
            update_offsets(original, found)
        yield from check_meaning(teacher, english, parts)
        return found | {"original": original}

    return translated(teacher, english, check, names)


def _places(holder: Any, key: Any) -> Iterator[Place]:
    value = holder.get(key) if isinstance(holder, dict) else holder[key]
    if isinstance(value, str) and value.strip():
        yield holder, key
    elif isinstance(value, list | dict):
        inner = range(len(value)) if isinstance(value, list) else value
        kept = (one for one in inner if one not in ("label", "labels", "role"))
        yield from (place for one in kept for place in _places(value, one))


def _texts(places: Sequence[Place]) -> list[str]:
    return [holder[key] for holder, key in places]
