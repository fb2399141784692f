"""Tool calls (function calling): parses them from a reply, and compares them with expected ones."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from endonym.checks.format_rules import extract_json_values
from endonym.checks.normalization import normalize_answer

_CALL_MARKER = re.compile(
    r'<\|?tool_call\|?>|\[TOOL_CALLS\]|<function=|"name": ?"[^"]*",\s*"(arguments|parameters)"'
)
_GEMMA_CALL = re.compile(r"<\|tool_call>call:([^{\s]+)(\{.*?\})<tool_call\|>", re.DOTALL)
_QWEN_CALL = re.compile(r"<function=([^>]+)>(.*?)</function>", re.DOTALL)
_QWEN_PARAMETER = re.compile(r"<parameter=([^>]+)>\s*(.*?)\s*</parameter>", re.DOTALL)


class ToolCall(NamedTuple):
    """One call of a tool."""

    name: str
    arguments: Any
    """A dict, unless the model generated something invalid."""


class _UntypedArgument(str):
    """An argument in a syntax that does not say whether `94103` is a number or a string."""


def parse_tool_calls(reply: str) -> list[ToolCall]:
    """Parse the tool calls in a reply.

    It reads Gemma 4's syntax, Qwen 3.5's syntax, and JSON with a name and arguments in any wrapper.
    """
    if matches := _GEMMA_CALL.findall(reply):
        return [ToolCall(name, _parse_gemma_arguments(body)) for name, body in matches]
    if matches := _QWEN_CALL.findall(reply):
        return [ToolCall(name, _parse_qwen_arguments(body)) for name, body in matches]
    has_marker = bool(_CALL_MARKER.search(reply))
    return [call for value in extract_json_values(reply) for call in _json_calls(value, has_marker)]


def attempts_tool_call(reply: str) -> bool:
    """Return whether the reply has a tool call, even a malformed or truncated one."""
    without_empty_list = re.sub(r"<tool_call>\s*\[\s*\]", "", reply)
    return bool(parse_tool_calls(reply) or _CALL_MARKER.search(without_empty_list))


def _json_calls(value: Any, has_marker: bool) -> Iterator[ToolCall]:
    """Yield the calls in a JSON value. A name without arguments is a call only after a marker."""
    for element in value if isinstance(value, list) else [value]:
        call = element.get("function", element) if isinstance(element, dict) else None
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            arguments = call.get("arguments", call.get("parameters", {} if has_marker else None))
            if arguments is not None:
                yield ToolCall(call["name"], _parse_literal(arguments))


def _parse_literal(value: Any) -> Any:
    """Parse a string as JSON or as a Python literal. Return anything else unchanged."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(value)  # Chat templates write True and None as Python does.
    return value


def _parse_gemma_arguments(body: str) -> Any:
    """Parse Gemma 4's variant of JSON, which has unquoted keys and `<|"|>` around strings."""
    parts = body.split('<|"|>')  # The parts at odd positions are strings.
    parts[::2] = [re.sub(r"([{,])\s*([^\s{},:\[\]]+):", r'\1"\2":', part) for part in parts[::2]]
    parts[::2] = [re.sub(r"(?<=[:,\[])None\b", "null", part) for part in parts[::2]]
    parts[1::2] = map(json.dumps, parts[1::2])
    return _parse_literal("".join(parts))


def _parse_qwen_arguments(body: str) -> dict[str, _UntypedArgument]:
    return {name: _UntypedArgument(value) for name, value in _QWEN_PARAMETER.findall(body)}


def tool_names_match(calls: Sequence[ToolCall], expected: Sequence[ToolCall]) -> bool:
    """Return whether the expected tools are called, in any order and with any arguments."""
    return sorted(call.name for call in calls) == sorted(call.name for call in expected)


def tool_calls_match(calls: Sequence[ToolCall], expected: Sequence[ToolCall]) -> bool:
    """Return whether the calls match the expected calls one to one, in any order.

    As in BFCL, each expected argument is a list of accepted values. The value "" in that list
    makes the argument optional.
    """
    from scipy.optimize import linear_sum_assignment

    if not calls or not tool_names_match(calls, expected):
        return not calls and not expected
    mismatches = [
        [
            call.name != target.name or not _arguments_match(call.arguments, target.arguments)
            for target in expected
        ]
        for call in calls
    ]
    best_pairs = zip(*linear_sum_assignment(mismatches), strict=True)
    return not any(mismatches[row][column] for row, column in best_pairs)


def _arguments_match(arguments: Any, expected: dict[str, Any]) -> bool:
    if not isinstance(arguments, dict) or arguments.keys() - expected.keys():
        return False
    for name, accepted in expected.items():
        if type(accepted) is not list:
            accepted = [accepted]
        elif not accepted:
            accepted = ["", []]  # The argument may be left out, or be an empty list.
        if name not in arguments:
            if "" not in accepted:
                return False
        elif not any(_values_match(arguments[name], value) for value in accepted):
            return False
    return True


def _values_match(value: Any, expected: Any) -> bool:
    if isinstance(value, _UntypedArgument) and not isinstance(expected, str):
        value = _parse_literal(value)
    if isinstance(expected, dict):
        return _arguments_match(value, expected)
    if isinstance(expected, list):
        is_same_shape = isinstance(value, list) and len(value) == len(expected)
        return is_same_shape and all(map(_values_match, value, expected))
    if isinstance(expected, str):
        return isinstance(value, str) and _normalize_string(value) == _normalize_string(expected)
    # In Python True equals 1, but as arguments they differ.
    return bool(value == expected) and isinstance(value, bool) == isinstance(expected, bool)


def _normalize_string(text: str) -> str:
    return normalize_answer(text).replace(" ", "")


def schema_error(arguments: Any, schema: dict[str, Any]) -> str | None:
    """Return why the arguments do not fit a tool's JSON Schema, or None if they do.

    An argument that is not among the schema's properties is always an error.
    """
    from jsonschema import Draft202012Validator as Validator
    from referencing import Registry

    if not isinstance(arguments, dict):
        return "they are not an object"
    # The empty registry stops the validator from fetching a schema's references from the network.
    validator = Validator(schema, registry=Registry(), format_checker=Validator.FORMAT_CHECKER)
    try:
        if unknown := arguments.keys() - schema.get("properties", arguments).keys():
            return f"it has no {min(unknown)}"
        return next((error.message for error in validator.iter_errors(arguments)), None)
    except Exception as error:  # An invalid schema can raise many kinds of exception.
        return f"it is not JSON Schema that stands alone ({str(error).splitlines()[0]})"
