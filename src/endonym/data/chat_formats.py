"""Conversations as data sets have them (OpenAI's, ShareGPT's, Alpaca's), all made OpenAI's."""

import json
from typing import Any

from endonym.data.conversations import Message, as_functions

_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "model", "bot", "function_call"),
    "tool": ("tool", "function", "observation", "function_response"),
}
_KEPT = "tool_call_id", "name", "weight"
_PARTS = {"text", "image", "image_url", "input_audio", "audio", "video", "file"}
_ROLE_OF = {name: role for role, names in _ROLES.items() for name in names}


def is_chat(row: dict[str, Any]) -> bool:
    return bool(
        {"messages", "conversations"} & row.keys() or {"instruction", "output"} <= row.keys()
    )


def chat_of(row: dict[str, Any]) -> dict[str, Any]:
    """`messages`, and `tools` if there are any. A `ValueError` says what is wrong with the row."""
    turns = from_json_text(row.get("messages") or row.get("conversations"))
    if turns is None and is_chat(row) and "output" in row:
        request = "\n\n".join(str(row[name]) for name in ("instruction", "input") if row.get(name))
        history = from_json_text(row.get("history")) or []
        pairs = [*(history if isinstance(history, list) else [history]), (request, row["output"])]
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise ValueError("a history needs a list of pairs, each a request and its reply")
        roles = "user", "assistant"
        turns = [
            {"role": r, "content": t} for pair in pairs for r, t in zip(roles, pair, strict=True)
        ]
    if not turns or not isinstance(turns, list) or not all(type(turn) is dict for turn in turns):
        raise ValueError(
            "a conversation needs a list of messages or conversations, or an instruction and an "
            f"output, and this has {', '.join(row)}"
        )
    messages = list(map(_message, turns))
    if row.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": str(row["system"])})
    declared = from_json_text(row.get("tools") or row.get("functions")) or []
    declared = declared if isinstance(declared, list) else [declared]
    tools = as_functions(map(tool_of, declared))
    return {"messages": messages} | ({"tools": tools} if tools else {})


def tool_of(given: Any) -> dict[str, Any]:
    """A name, a description and parameters, with or without OpenAI's wrapper."""
    tool = _without_nulls(given.get("function", given)) if isinstance(given, dict) else None
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str):
        raise ValueError("a tool needs a name")
    schemas = (tool.get(name) for name in ("parameters", "input_schema", "inputSchema"))
    parameters = from_json_text(next(filter(None, schemas), {"type": "object", "properties": {}}))
    if not isinstance(parameters, dict):
        raise ValueError(f"the parameters of {tool['name']} are not a JSON object")
    return {
        "name": tool["name"],
        "description": tool.get("description", ""),
        "parameters": parameters,
    }


def tool_call(name: str, arguments: dict[str, Any], id: str | None = None) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    return ({"id": id} if id else {}) | {"type": "function", "function": function}


def _message(turn: dict[str, Any]) -> Message:
    said = str(turn.get("role") or turn.get("from")).lower()
    if said not in _ROLE_OF:
        raise ValueError(f"a turn is from '{said}', which is none of {', '.join(_ROLES)}")
    content = next(
        (turn[name] for name in ("content", "value") if turn.get(name) is not None), None
    )
    calls = from_json_text(turn.get("tool_calls") or turn.get("function_call")) or []
    if said == "function_call":
        content, calls = None, from_json_text(content)
    message: Message = {"role": _ROLE_OF[said], "content": _text(content)}
    if calls:
        message["tool_calls"] = list(map(_call, calls if isinstance(calls, list) else [calls]))
    return message | {name: turn[name] for name in _KEPT if turn.get(name) is not None}


def _text(content: Any) -> str:
    parts = content if isinstance(content, list) else []
    if parts and all(isinstance(part, dict) and str(part.get("type")) in _PARTS for part in parts):
        if any(not isinstance(part.get("text"), str) for part in parts):
            raise ValueError("a turn holds something other than text, such as a picture")
        return "".join(part["text"] for part in parts)
    if isinstance(content, dict | list):
        return json.dumps(_without_nulls(content), ensure_ascii=False)
    return "" if content is None else str(content)


def _call(given: Any) -> dict[str, Any]:
    call = given.get("function", given) if isinstance(given, dict) else None
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise ValueError("a tool call needs a name")
    arguments = from_json_text(_without_nulls(call.get("arguments")) or {})
    if not isinstance(arguments, dict):
        raise ValueError(f"the arguments of {call['name']} are not a JSON object")
    json.dumps(arguments, ensure_ascii=False).encode()  # half a character is a ValueError
    return tool_call(call["name"], arguments, given.get("id"))


def from_json_text(value: Any) -> Any:
    """Tables keep nested values as JSON text."""
    try:
        return json.loads(value or "null") if isinstance(value, str) else value
    except ValueError:
        raise ValueError(f"{value[:40]!r} is not JSON") from None


def _without_nulls(value: Any) -> Any:
    """Arrow gives each object the fields of all the others."""
    if isinstance(value, dict):
        return {name: _without_nulls(part) for name, part in value.items() if part is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
