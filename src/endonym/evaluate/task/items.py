"""Turns a task's rows into what is asked. Every row is checked here, before any model loads."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateError, UndefinedError
from pydantic import ValidationError

from endonym.checks.answers import LETTERS
from endonym.data.benchmark_items import Line, read_lines_of
from endonym.data.chat_formats import tool_of
from endonym.data.conversations import Message
from endonym.evaluate.scoring.graders import Wanted, wanted_by
from endonym.evaluate.task.registry import Task
from endonym.evaluate.task.schema import Definition
from endonym.evaluate.task.templates import fill
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source


class Choice(NamedTuple):
    intro: str
    context: str
    lettered: str
    """The prompt that lists the choices. Empty if there are more of them than letters."""
    choices: list[str]
    answer: int


class Request(NamedTuple):
    system: str
    messages: list[Message]
    base: str
    """The same, for a base model."""
    tools: list[dict[str, Any]]
    example: str
    """A right reply, for when the item is shown as a worked example."""
    wanted: dict[str, Wanted]
    """By the name of each check that applies."""


class Item(NamedTuple):
    id: str
    groups: list[str]
    question: Any
    """A `Choice` or a `Request`, by the task's kind."""


def read_questions(
    task: Task, sources: Sequence[Source], keep: Any
) -> tuple[list[Item], list[str]]:
    """Return the items for which the template `keep` holds, and the problem with each bad row.

    Bad rows are skipped, unless they are half of all: then the file or the task is wrong.
    An id that repeats is numbered.
    """
    keys = (row.fields for source in task.answers for row in read_lines_of(source) if row.fields)
    answers = {str(fields.get("id")): fields for fields in keys}
    items, problems = [], []
    seen: Counter[str] = Counter()
    for number, row in enumerate(row for source in sources for row in read_lines_of(source)):
        try:
            if row.problem:
                raise ValueError(row.problem)
            fields = row.fields | answers.get(str(row.fields.get("id")), {})
            items += _items(task, fields, keep, number, seen)
        except (TemplateError, ValueError, TypeError, LookupError, AttributeError) as error:
            problems.append(f"{row.place}, in task {task.name}: {_problem(error, row)}.")
    if problems and len(problems) >= len(items):
        total = len(problems) + len(items)
        more = f" In all, {len(problems):,} of {total:,} rows cannot be used." if total > 1 else ""
        raise UserError(problems[0] + more)
    if not items:
        raise UserError(f"{', '.join(s.name for s in sources)} holds no items for {task.name}.")
    return items, problems


def _items(
    task: Task, fields: dict[str, Any], keep: Any, number: int, seen: Counter[str]
) -> list[Item]:
    """The row's item, or none if it is not to be kept."""
    definition = task.definition
    values = {**fields, "row": fields} | ({"lang": task.lang} if task.lang else {})
    for name, template in definition.fields.items():
        values[name] = fill(template, values)
    if not fill(keep, values):
        return []
    name = str(fill(definition.id, values)) or str(number)
    seen[name] += 1
    name += f"#{seen[name]}" if seen[name] > 1 else ""
    ask = _choice if definition.kind == "choice" else _request
    groups = [str(group) for group in fill(definition.groups, values)]
    return [Item(name, groups, ask(definition, values, name))]


def _problem(error: Exception, row: Line) -> str:
    if isinstance(error, UndefinedError):
        if "'lang'" in str(error):
            return "the task needs a language, as in TASK:cym:FILE"
        return f"{error}. The row has: {', '.join(row.fields) or 'nothing'}"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{first['msg']}, not {first['input']!r:.80}"
    return str(error).rstrip(".")


def _text(value: Any, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{what} must be text, not {value!r:.80}")
    return str(value)


def _choice(definition: Definition, values: dict[str, Any], name: str) -> Choice:
    context = _text(fill(definition.context, values), "the context")
    listed, answer = fill(definition.choices, values), str(fill(definition.answer, values)).strip()
    if not isinstance(listed, list) or len(listed) < 2:
        raise ValueError(f"the choices must be a list of two or more, not {listed!r:.80}")
    choices = [_text(choice, "a choice") for choice in listed]
    if not all(map(str.strip, choices)):
        raise ValueError("a choice is empty")
    answer = answer.removesuffix(".0")  # as pandas writes a whole number
    if answer not in (places := [str(at) for at in range(len(choices))]):
        raise ValueError(f"the answer must be an index from 0 to {places[-1]}, not {answer:.80}")
    order = list(range(len(choices)))
    if definition.shuffle:
        random.Random(name).shuffle(order)
    choices = [choices[at] for at in order]
    lettered = ""
    if len(choices) <= len(LETTERS):
        more = {"context": context, "choices": choices}
        lettered = str(fill(definition.lettered, values | more)).lstrip("\n")
    intro = str(fill(definition.intro, values))
    return Choice(intro, context, lettered, choices, order.index(int(answer)))


def _request(definition: Definition, values: dict[str, Any], name: str) -> Request:
    system = _text(fill(definition.system, values), "the system prompt")
    if definition.messages is None:
        messages = [{"role": "user", "content": _text(fill(definition.prompt, values), "a prompt")}]
    else:
        messages = fill(definition.messages, values)
    if not isinstance(messages, list) or not all(map(_is_message, messages)) or not messages:
        raise ValueError("the messages must be a list of objects, each with a role and content")
    if messages[0]["role"] == "system" and len(messages) > 1:
        system, messages = messages[0]["content"], messages[1:]
    if not messages[-1]["content"].strip():
        raise ValueError("the prompt is empty")
    tools = list(map(tool_of, fill(definition.tools, values)))

    checks = definition.checks.items()
    wanted = {n: wanted_by(check, values) for n, check in checks if fill(check.when, values)}
    said = "\n".join(message["content"] for message in messages)
    base = fill(definition.base, values) if definition.base else f"{said}\nAnswer:"
    first = next((one.ideal() for one in wanted.values()), "")
    example = fill(definition.example, values) if definition.example else first
    return Request(system, messages, str(base), tools, str(example), wanted)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(type(value.get(k)) is str for k in ("role", "content"))
