"""Tool calls: reads them as models write them, and holds them against what was wanted."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from endonym.checks.answers import normal
from endonym.checks.format_rules import json_values

_MARKER = re.compile(
    r'<\|?tool_call\|?>|\[TOOL_CALLS\]|<function=|"name": ?"[^"]*",\s*"(arguments|parameters)"'
)
_GEMMA = re.compile(r"<\|tool_call>call:([^{\s]+)(\{.*?\})<tool_call\|>", re.DOTALL)
_TAGGED = re.compile(r"<function=([^>]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>]+)>\s*(.*?)\s*</parameter>", re.DOTALL)


class Call(NamedTuple):
    name: str
    arguments: Any
    """An object, unless the model wrote something else."""


class _Untyped(str):
    """An argument in a syntax that does not say whether `94103` is a number or a text."""


def calls_in(reply: str) -> list[Call]:
    """JSON with a name and arguments, however it is wrapped, or Gemma 4's or Qwen 3.5's syntax."""
    gemma = [Call(name, _gemma_arguments(body)) for name, body in _GEMMA.findall(reply)]
    tagged = [
        Call(name, {key: _Untyped(value) for key, value in _PARAMETER.findall(body)})
        for name, body in _TAGGED.findall(reply)
    ]
    marked = bool(_MARKER.search(reply))
    return gemma or tagged or [c for value in json_values(reply) for c in _calls(value, marked)]


def tries_to_call(reply: str) -> bool:
    """A call that is broken or cut off is still no answer in words."""
    return bool(calls_in(reply) or _MARKER.search(re.sub(r"<tool_call>\s*\[\s*\]", "", reply)))


def _calls(value: Any, marked: bool) -> Iterator[Call]:
    for one in value if isinstance(value, list) else [value]:
        call = one.get("function", one) if isinstance(one, dict) else None
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            arguments = call.get("arguments", call.get("parameters", {} if marked else None))
            if arguments is not None:
                yield Call(call["name"], _parsed(arguments))


def _parsed(value: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(value)  # templates write True and None as Python does
    return value


def _gemma_arguments(body: str) -> Any:
    """Its keys have no quotes, and its strings stand between a special token."""
    parts = body.split('<|"|>')
    parts[::2] = [re.sub(r"([{,])\s*([^\s{},:\[\]]+):", r'\1"\2":', part) for part in parts[::2]]
    parts[::2] = [re.sub(r"(?<=[:,\[])None\b", "null", part) for part in parts[::2]]
    parts[1::2] = map(json.dumps, parts[1::2])
    return _parsed("".join(parts))


def same_tools(calls: Sequence[Call], wanted: Sequence[Call]) -> bool:
    return sorted(call.name for call in calls) == sorted(call.name for call in wanted)


def same_calls(calls: Sequence[Call], wanted: Sequence[Call]) -> bool:
    """In any order. A wanted argument lists the values that do; "" lets it be left out."""
    from scipy.optimize import linear_sum_assignment

    if not calls or not same_tools(calls, wanted):
        return not calls and not wanted
    misfits = [
        [one.name != other.name or not _fit(one.arguments, other.arguments) for other in wanted]
        for one in calls
    ]
    pairs = zip(*linear_sum_assignment(misfits), strict=True)
    return not any(misfits[row][column] for row, column in pairs)


def _fit(given: Any, accepted: dict[str, Any]) -> bool:
    if not isinstance(given, dict) or given.keys() - accepted.keys():
        return False
    lists = {
        n: (some or ["", []]) if type(some) is list else [some] for n, some in accepted.items()
    }
    return all(
        any(_same(given[name], value) for value in values) if name in given else "" in values
        for name, values in lists.items()
    )


def _same(given: Any, value: Any) -> bool:
    if isinstance(given, _Untyped) and not isinstance(value, str):
        given = _parsed(given)
    if isinstance(value, dict):
        return _fit(given, value)
    if isinstance(value, list):
        return (
            isinstance(given, list) and len(given) == len(value) and all(map(_same, given, value))
        )
    if isinstance(value, str):
        return isinstance(given, str) and _squeezed(given) == _squeezed(value)
    return bool(given == value) and isinstance(given, bool) == isinstance(value, bool)


def _squeezed(text: str) -> str:
    return normal(text).replace(" ", "")


def schema_fault(arguments: Any, schema: dict[str, Any]) -> str | None:
    """Why the arguments do not fit. A name that the schema does not list never does."""
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    if not isinstance(arguments, dict):
        return "they are not an object"
    # With an empty registry, or a reference in a schema would be fetched from the network.
    validator = Validator(schema, registry=Registry(), format_checker=Validator.FORMAT_CHECKER)
    try:
        if unknown := arguments.keys() - schema.get("properties", arguments).keys():
            return f"it has no {min(unknown)}"
        return next((error.message for error in validator.iter_errors(arguments)), None)
    except Exception as error:  # each way for a schema to be broken has its own kind
        return f"it is not JSON Schema that stands alone ({str(error).splitlines()[0]})"
