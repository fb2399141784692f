"""What a model is asked and what it answers, wherever it runs."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from endonym.pipeline.digests import digest

Message = dict[str, Any]
"""As OpenAI's API has it: a `role` and its `content`."""

MANIFEST = """You can call these tools:
<tools>
{tools}
</tools>
To call one, reply <tool_call>{{"name": ..., "arguments": {{...}}}}</tool_call>. \
If none fits, or none is needed, answer in words."""

_THINKING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}


class Sampling(NamedTuple):
    """How each token is chosen. The default is the likeliest."""

    temperature: float = 0
    top_p: float = 1
    repeat_penalty: float = 1


class Prompt(NamedTuple):
    """`messages` for a chat model, or else `text` for a base model to go on with."""

    messages: Sequence[Message] = ()
    text: str = ""
    tools: Sequence[dict[str, Any]] = ()
    """Each with its `name`, `description` and `parameters`."""
    max_tokens: int = 256
    stop: tuple[str, ...] = ()
    sampling: Sampling = Sampling()
    seed: int = 0
    """Another seed is another request, and never gets this one's cached reply."""
    alternatives: int = 0
    """How many of the likeliest tokens a server should list at each place."""

    def key(self) -> str:
        return digest(self if self.alternatives else self[:-1])  # as stored replies have it


class Reply(NamedTuple):
    """An answer, without the thinking before it."""

    text: str
    cut_off: bool = False
    """Whether it reached the token limit."""
    shortened: bool = False
    """Whether the start of the prompt did not fit."""
    chances: Sequence[Sequence[tuple[str, float]]] | None = None
    """The likeliest tokens at each place, with their probabilities, if they were asked for."""
    refused: bool = False
    """Whether a server will never answer this prompt, because of a filter or its length.
    The text is then empty."""
    refusal: str = ""
    """The server's reason, if it refused."""

    @classmethod
    def of(cls, text: str, prompt: Prompt, cut_off: bool, shortened: bool = False) -> "Reply":
        """What runs on past a stop string is no part of the answer."""
        text = without_thinking(text, prompt)
        if ends := [text.index(stop) for stop in prompt.stop if stop in text]:
            text, cut_off = text[: min(ends)], False
        return cls(text.strip(), cut_off, shortened)


def without_thinking(text: str, prompt: Prompt) -> str:
    """Remove a model's reasoning from its reply.

    A chat template may write the opening tag itself, so a closing tag alone also ends reasoning.
    If the prompt holds the tag, or a base model wrote the text, only a leading block is removed.
    """
    for opening, closing in _THINKING_TAGS.items():
        if text.lstrip().startswith(opening):
            text = text.partition(closing)[2]
        if closing not in text or not prompt.messages or closing in str(prompt.messages):
            continue
        *parts, answer = text.split(closing)
        kept = ""
        for part in parts:
            kept = kept + part.partition(opening)[0] if opening in part else ""
        text = kept + answer
    return text


def as_functions(tools: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Tools as OpenAI's API and chat templates take them."""
    return [{"type": "function", "function": tool} for tool in tools]


def exchange(request: str, reply: str) -> dict[str, Any]:
    turns = {"user": request, "assistant": reply}
    return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}


def manifest_of(tools: Sequence[dict[str, Any]]) -> str:
    """Declares tools in words, to a model whose format has no place for them."""
    return MANIFEST.format(tools="\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools))


def with_manifest(messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> list[Message]:
    """The conversation, with its tools at the end of the system turn."""
    own = [message["content"] for message in messages[:1] if message["role"] == "system"]
    system = {"role": "system", "content": "\n\n".join([*own, manifest_of(tools)])}
    return [system, *messages[len(own) :]]
