"""Parsing tool calls, and matching them with expected calls."""

import pytest

from endonym.checks.tools import (
    ToolCall,
    attempts_tool_call,
    parse_tool_calls,
    schema_error,
    tool_calls_match,
)


@pytest.mark.parametrize(
    "reply",
    [
        '<tool_call>\n{"name": "f", "arguments": {"town": "Երևան", "days": 2}}\n</tool_call>',
        '<tool_call>[{"name": "f", "arguments": {"days": 2.0, "town": "երեւան"}}]</tool_call>',
        '{"name": "f", "parameters": {"town": "Երևան", "days": 2}}',
        '[TOOL_CALLS][{"name": "f", "arguments": "{\\"town\\": \\"Երևան\\", \\"days\\": 2}"}]',
        '<|tool_call>call:f{days:2,town:<|"|>Երևան<|"|>}<tool_call|>',
        "<tool_call>\n<function=f>\n<parameter=town>\nԵրևան\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    ],
)
def test_a_call_is_parsed_in_the_syntax_of_each_model_family(reply):
    assert tool_calls_match(
        parse_tool_calls(reply),
        [ToolCall("f", {"town": ["Երևան"], "days": [2], "unit": ["", "C"]})],
    )
    assert not tool_calls_match(
        parse_tool_calls(reply), [ToolCall("f", {"town": ["Երևան"], "days": [3]})]
    )
    assert not tool_calls_match(parse_tool_calls(reply), [ToolCall("f", {"town": ["Երևան"]})])


def test_calls_are_matched_in_any_order_and_each_only_once():
    expected = [ToolCall("f", {"n": [1, 2]}), ToolCall("f", {"n": [1]})]
    assert tool_calls_match([ToolCall("f", {"n": 1}), ToolCall("f", {"n": 2})], expected)
    assert not tool_calls_match([ToolCall("f", {"n": 2}), ToolCall("f", {"n": 2})], expected)
    assert not tool_calls_match([ToolCall("f", {"n": True}), ToolCall("f", {"n": 2})], expected)


def test_an_untyped_argument_takes_the_expected_type():
    reply = "<function=f><parameter=zip>94103</parameter><parameter=on>True</parameter></function>"
    assert tool_calls_match(
        parse_tool_calls(reply), [ToolCall("f", {"zip": ["94103"], "on": [True]})]
    )
    assert not tool_calls_match(
        parse_tool_calls(reply), [ToolCall("f", {"zip": ["94103"], "on": [False]})]
    )


def test_a_schema_whose_properties_are_a_list_is_invalid():
    assert "not JSON Schema" in schema_error({}, {"type": "object", "properties": []})


def test_a_broken_call_is_an_attempt_and_plain_json_is_not():
    assert attempts_tool_call('<tool_call>{"name": "f", "argu')
    assert attempts_tool_call('{"name": "f", "arguments": {"town": "Ban')
    assert not attempts_tool_call('{"name": "Siân", "age": 3}')
