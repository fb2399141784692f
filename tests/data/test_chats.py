import pytest

from endonym.data.chat_formats import chat_of

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}}
CALL = {"name": "weather", "arguments": {"town": "Երևան"}}
WANTED = [{"type": "function", "function": {"name": "weather", "arguments": '{"town": "Երևան"}'}}]


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "assistant", "content": None, "tool_calls": WANTED},
        {"role": "assistant", "function_call": CALL},
        {"from": "function_call", "value": '{"name": "weather", "arguments": {"town": "Երևան"}}'},
        {"role": "assistant", "tool_calls": [CALL | {"arguments": {"town": "Երևան", "day": None}}]},
    ],
)
@pytest.mark.parametrize(
    ("tools", "schema"), [("tools", "input_schema"), ("functions", "parameters")]
)
def test_m19_every_way_of_writing_a_call_is_the_same(turn, tools, schema):
    chat = chat_of({"messages": [turn], tools: [{"name": "weather", schema: SCHEMA}]})
    assert chat["messages"] == [{"role": "assistant", "content": "", "tool_calls": WANTED}]
    assert chat["tools"][0]["function"]["parameters"] == SCHEMA


def test_alpaca_with_a_history():
    row = {"system": "s", "history": [["a", "b"]], "instruction": "c", "input": "d", "output": "e"}
    assert [turn["content"] for turn in chat_of(row)["messages"]] == ["s", "a", "b", "c\n\nd", "e"]


@pytest.mark.parametrize(
    "row", [{"conversations": [], "system": "s"}, {"messages": [{"role": "user"}], "tools": 5}]
)
def test_a_broken_row_says_so(row):
    with pytest.raises(ValueError, match="needs a"):
        chat_of(row)
