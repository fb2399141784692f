"""Turn a conversation into token ids and a loss mask, for supervised fine-tuning.

The loss mask covers the assistant's replies and their end-of-turn tokens, and nothing else. It is
found from character offsets in the rendered text, so it needs no markers in the chat template.
"""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from endonym.data.conversations import Message
from endonym.model.chat.renderer import ChatRenderer
from endonym.pipeline.errors import UserError

_PLACEHOLDER = "\ue000"  # a private-use character that shows where a reply begins


class Transcript(NamedTuple):
    """A conversation as the chat template renders it."""

    text: str
    reply_spans: list[tuple[int, int]]
    """The start and end offset in `text` of each reply to train on."""


class MaskedTokens(NamedTuple):
    """A tokenised transcript. Both arrays are `(T,)`."""

    ids: np.ndarray
    loss_mask: np.ndarray
    """The loss mask: true for each token that is part of a reply."""


def render_transcripts(renderer: ChatRenderer, chat: dict[str, Any]) -> Iterator[Transcript]:
    """Render a conversation so that each reply follows exactly the prompt it gets at inference.

    This usually gives one transcript. It gives several if the template renders earlier turns
    differently from the last, as templates that drop earlier reasoning do.
    """
    messages = list(_adapt_tool_calls(chat["messages"], renderer.keeps_text_before_tool_call))
    messages = renderer.escape_special_tokens(messages)
    tools = renderer.escape_special_tokens([tool["function"] for tool in chat.get("tools", ())])
    transcript = Transcript("", [])
    for index, message in enumerate(messages):
        if index == 0 or not _is_trained_reply(message):
            continue
        prompt = renderer.render(messages[:index], tools)
        if not prompt.startswith(transcript.text):
            yield transcript
            transcript = Transcript("", [])
        text = prompt + _render_last_reply(renderer, messages[: index + 1], tools, prompt)
        transcript = Transcript(text, [*transcript.reply_spans, (len(prompt), len(text))])
    if transcript.reply_spans:
        yield transcript


def tokenize_with_loss_mask(
    renderer: ChatRenderer, transcripts: list[Transcript]
) -> Iterator[MaskedTokens]:
    """Tokenise each transcript, and put every token that overlaps a reply in its loss mask."""
    encodings = renderer.encode_with_offsets([transcript.text for transcript in transcripts])
    for transcript, (ids, offsets) in zip(transcripts, encodings, strict=True):
        reply_starts, reply_ends = np.array(transcript.reply_spans).T
        overlaps = (offsets[:, 1:] > reply_starts) & (offsets[:, :1] < reply_ends)  # (T, replies)
        yield MaskedTokens(ids, overlaps.any(1))


def _is_trained_reply(message: Message) -> bool:
    has_content = bool(message["content"]) or "tool_calls" in message
    return message["role"] == "assistant" and has_content and message.get("weight") != 0


def _render_last_reply(
    renderer: ChatRenderer, messages: list[Message], tools: Any, prompt: str
) -> str:
    """Return the last message as the template renders it, up to and including its stop token."""
    full_text = renderer.render(messages, tools, add_generation_prompt=False)
    if not full_text.startswith(prompt):
        # The generation prompt differs from the start of a finished turn, so find that start.
        probe = [*messages[:-1], {"role": "assistant", "content": _PLACEHOLDER}]
        probe_text = renderer.render(probe, tools, add_generation_prompt=False)
        prompt = probe_text.partition(_PLACEHOLDER)[0]
    if not full_text.startswith(prompt):
        raise UserError("The template does not write this reply after its prompt. Is it thinking?")
    return renderer.truncate_after_stop_token(full_text[len(prompt) :])


def _adapt_tool_calls(messages: list[Message], keep_text: bool) -> Iterator[Message]:
    """Rewrite tool calls and their results in the form that chat templates expect.

    Templates take arguments as an object, not as JSON text, and some require call ids of nine
    characters. Unless `keep_text` is set, the text that accompanies a call is dropped.
    """
    new_ids = (f"call{number:05}" for number in count(1))
    unanswered: list[tuple[str | None, str]] = []  # the old and new id of each call
    for message in messages:
        if calls := message.get("tool_calls"):
            unanswered = [(call.get("id"), next(new_ids)) for call in calls]
            adapted_calls = [
                {**call, "id": new_id, "function": _parse_arguments(call["function"])}
                for call, (_, new_id) in zip(calls, unanswered, strict=True)
            ]
            content = message["content"] if keep_text else ""
            yield message | {"tool_calls": adapted_calls, "content": content}
        elif message["role"] == "tool" and unanswered:
            # A result answers the call that it names, or else the oldest unanswered call.
            old_ids, call_id = [old_id for old_id, _ in unanswered], message.get("tool_call_id")
            _, new_id = unanswered.pop(old_ids.index(call_id) if call_id in old_ids else 0)
            yield message | {"tool_call_id": new_id}
        else:
            yield message


def _parse_arguments(function: dict[str, Any]) -> dict[str, Any]:
    return function | {"arguments": json.loads(function["arguments"])}
