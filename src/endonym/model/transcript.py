"""A conversation as the tokens to train on: the replies and their ends, and nothing else."""

import json
from collections.abc import Iterator
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from endonym.data.conversations import Message
from endonym.model.chat import Format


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
    messages = form.as_text([_with_arguments(message) for message in chat["messages"]])
    tools = form.as_text([tool["function"] for tool in chat.get("tools", ())])
    found = Transcript("", [])
    for at, message in enumerate(messages):
        if (
            at
            and message["role"] == "assistant"
            and (message["content"] or "tool_calls" in message)
        ):
            prompt = form.render(messages[:at], tools)
            whole = form.render(messages[: at + 1], tools, for_reply=False)
            shared = commonprefix([prompt, whole])  # noqa: RUF071
            reply = whole[len(shared) if shared == prompt else shared.rfind("\n") + 1 :]
            if not prompt.startswith(found.text):
                yield found
                found = Transcript("", [])
            text = prompt + form.up_to_its_end(reply)
            found = Transcript(text, [*found.replies, (len(prompt), len(text))])
    yield from [found] if found.replies else []


def labelled(form: Format, some: list[Transcript]) -> Iterator[Labelled]:
    for (_, replies), (ids, spans) in zip(
        some, form.placed([one.text for one in some]), strict=True
    ):
        starts, ends = np.array(replies).T
        trained = (spans[:, 1:] > starts) & (spans[:, :1] < ends)
        yield Labelled(ids, trained.any(1))


def _with_arguments(message: Message) -> Message:
    """Templates take them as an object, and so write their letters as they are."""
    calls = [
        call
        | {"function": call["function"] | {"arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return message | ({"tool_calls": calls} if calls else {})
