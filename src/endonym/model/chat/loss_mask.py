"""A conversation as the tokens to train on: the replies and their ends, and nothing else."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from endonym.data.conversations import Message
from endonym.model.chat.renderer import Format
from endonym.pipeline.errors import UserError

_MARK = "\ue000"


class Transcript(NamedTuple):
    text: str
    replies: list[tuple[int, int]]
    """Where each starts and ends."""


class Labelled(NamedTuple):
    ids: np.ndarray
    trained: np.ndarray
    """Whether each token is part of a reply."""


def transcripts(form: Format, chat: dict[str, Any]) -> Iterator[Transcript]:
    """Each reply follows the very prompt that it would get in use.

    That makes one text, unless the template writes earlier turns otherwise than the last.
    """
    messages = form.as_text(list(_for_templates(chat["messages"], form.speaks_before_calling)))
    tools = form.as_text([tool["function"] for tool in chat.get("tools", ())])
    found = Transcript("", [])
    for at, message in enumerate(messages):
        says = message["content"] or "tool_calls" in message
        if at and message["role"] == "assistant" and says and message.get("weight") != 0:
            prompt = form.render(messages[:at], tools)
            if not prompt.startswith(found.text):
                yield found
                found = Transcript("", [])
            text = prompt + _reply(form, messages[: at + 1], tools, prompt)
            found = Transcript(text, [*found.replies, (len(prompt), len(text))])
    yield from [found] if found.replies else []


def _reply(form: Format, messages: list[Message], tools: Any, prompt: str) -> str:
    """The last turn as the template writes it."""
    whole = form.render(messages, tools, for_reply=False)
    if not whole.startswith(prompt):
        marked = [*messages[:-1], {"role": "assistant", "content": _MARK}]
        prompt = form.render(marked, tools, for_reply=False).partition(_MARK)[0]
    if not whole.startswith(prompt):
        raise UserError("The template does not write this reply after its prompt. Is it thinking?")
    return form.up_to_its_end(whole[len(prompt) :])


def labelled(form: Format, some: list[Transcript]) -> Iterator[Labelled]:
    for (_, replies), (ids, spans) in zip(
        some, form.placed([one.text for one in some]), strict=True
    ):
        starts, ends = np.array(replies).T
        trained = (spans[:, 1:] > starts) & (spans[:, :1] < ends)
        yield Labelled(ids, trained.any(1))


def _for_templates(messages: list[Message], keeps_words: bool) -> Iterator[Message]:
    """They take arguments as an object, and some want ids of nine characters."""
    names = (f"call{number:05}" for number in count(1))
    waiting: list[tuple[str | None, str]] = []
    for message in messages:
        if calls := message.get("tool_calls"):
            waiting = [(call.get("id"), next(names)) for call in calls]
            opened = [
                {**call, "id": id, "function": _opened(call["function"])}
                for call, (_, id) in zip(calls, waiting, strict=True)
            ]
            yield message | {"tool_calls": opened, "content": message["content"] * keeps_words}
        elif message["role"] == "tool" and waiting:
            named = (n for n, (old, _) in enumerate(waiting) if old == message.get("tool_call_id"))
            yield message | {"tool_call_id": waiting.pop(next(named, 0))[1]}
        else:
            yield message


def _opened(call: dict[str, Any]) -> dict[str, Any]:
    return call | {"arguments": json.loads(call["arguments"])}
