import pytest

from endonym.data.chat_formats import to_openai_chat

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}}
CALL = {"name": "weather", "arguments": {"town": "Երևան"}}
EXPECTED_CALLS = [
    {"type": "function", "function": {"name": "weather", "arguments": '{"town": "Երևան"}'}}
]


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "content": None, "tool_calls": EXPECTED_CALLS},
        {"role": "assistant", "function_call": CALL},
        {"from": "function_call", "value": '{"name": "weather", "arguments": {"town": "Երևան"}}'},
        {"role": "assistant", "tool_calls": [CALL | {"arguments": {"town": "Երևան", "day": None}}]},
    ],
)
@pytest.mark.parametrize(
    ("tools", "schema"), [("tools", "input_schema"), ("functions", "parameters")]
)
def test_every_tool_call_format_is_normalised_the_same_way(turn, tools, schema):
    chat = to_openai_chat({"messages": [turn], tools: [{"name": "weather", schema: SCHEMA}]})
    assert chat["messages"] == [{"role": "assistant", "content": "", "tool_calls": EXPECTED_CALLS}]
    assert chat["tools"][0]["function"]["parameters"] == SCHEMA


def test_alpaca_history_becomes_earlier_turns():
    row = {"system": "s", "history": [["a", "b"]], "instruction": "c", "input": "d", "output": "e"}
    assert [turn["content"] for turn in to_openai_chat(row)["messages"]] == [
        "s",
        "a",
        "b",
        "c\n\nd",
        "e",
    ]


@pytest.mark.parametrize(
    "row", [{"conversations": [], "system": "s"}, {"messages": [{"role": "user"}], "tools": 5}]
)
def test_an_invalid_row_raises_an_error_that_says_what_is_missing(row):
    with pytest.raises(ValueError, match="needs a"):
        to_openai_chat(row)
