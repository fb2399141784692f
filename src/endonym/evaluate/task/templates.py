"""Fills a task's Jinja templates from one row. A row's text is only ever a value."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from jinja2 import StrictUndefined, Undefined
from jinja2.sandbox import SandboxedEnvironment

from endonym.checks.answers import LETTERS, lettered
from endonym.text.languages import language_code, language_name, macrolanguage

_ONE_VALUE = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}", re.DOTALL)
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


class Lang(NamedTuple):
    """The task's language, as templates see it."""

    given: str
    code: str
    short: str
    name: str

    @classmethod
    def of(cls, given: str) -> "Lang":
        code = language_code(given)
        return cls(given, code, macrolanguage(code), language_name(code))


def fill(template: Any, values: Mapping[str, Any]) -> Any:
    """Lists and tables are filled throughout. `{{ x }}` alone gives the value, of whatever type."""
    if isinstance(template, str):
        return _compiled(template)(values) if "{" in template else template
    if isinstance(template, dict):
        return {key: fill(part, values) for key, part in template.items()}
    return (
        [fill(part, values) for part in template]
        if isinstance(template, list | tuple)
        else template
    )


@cache
def _compiled(template: str) -> Callable[[Mapping[str, Any]], Any]:
    if not (alone := _ONE_VALUE.fullmatch(template)):
        return _JINJA.from_string(template).render
    expression = _JINJA.compile_expression(alone[1], undefined_to_none=False)
    return lambda values: _defined(expression(values))


def _defined(value: Any) -> Any:
    if isinstance(value, Undefined):
        str(value)  # raises, with the name
    if isinstance(value, dict):
        return {key: _defined(part) for key, part in value.items()}
    return [_defined(part) for part in value] if isinstance(value, list | tuple) else value


def without_cue(prompt: str) -> str:
    return str(prompt).rstrip().removesuffix("Answer:").rstrip()


def unbracketed(text: str) -> str:
    """lm-eval's tidying of HellaSwag, which it gives the translated ARC too."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def _json_schema(value: Any) -> Any:
    """BFCL names its types as Python does, and servers refuse those."""
    if isinstance(value, dict):
        return {
            key: _TYPES.get(part, part)
            if key == "type" and type(part) is str
            else _json_schema(part)
            for key, part in value.items()
        }
    return [_json_schema(part) for part in value] if isinstance(value, list) else value


def bfcl_tools(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenAI's API allows no point in a name."""
    return [_json_schema(tool) | {"name": tool["name"].replace(".", "_")} for tool in tools]


def bfcl_calls(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{name.replace(".", "_"): wanted for name, wanted in call.items()} for call in calls]


def named_in(tools: list[Any], kit: dict[str, dict[str, Any]]) -> list[Any]:
    return [{"name": tool, **kit[tool]} if isinstance(tool, str) else tool for tool in tools]


def followed_by(texts: list[str], ending: str) -> list[str]:
    return [text + ending for text in texts]


def sides(row: Mapping[str, Any], lang: Lang) -> list[str]:
    """The English and its translation, under the names that `ingest` or a data set gives them."""
    names: Any = (
        ("english", "eng", "en"),
        (lang.given, lang.code, lang.short, "translation", "text"),
    )
    if row.get("language") == "eng":  # ingested with English as its side
        names = ("text",), ("translation",)
    found = [next((str(row[name]).strip() for name in some if name in row), "") for some in names]
    if not all(found):
        raise ValueError(
            f"a pair needs the fields eng and {lang.code}, and this has {', '.join(row)}"
        )
    return found


_FILTERS = (
    lettered,
    without_cue,
    unbracketed,
    bfcl_tools,
    bfcl_calls,
    named_in,
    followed_by,
    sides,
)
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_JINJA.filters |= {f.__name__: f for f in _FILTERS}
_JINJA.filters |= {
    "from_json": lambda value: json.loads(value) if isinstance(value, str) else value,
    "to_json": lambda value: json.dumps(value, ensure_ascii=False),
    "letter_index": lambda letter: list(LETTERS).index(str(letter).strip()),
}
