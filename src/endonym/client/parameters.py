"""Build a request with the parameters that a server accepts, and learn those from its errors.

What a model accepts changes with each release, so there is no table of hosts or models. Each
change that a server asks for is named by a string, and `Parameters` holds a set of them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from endonym.client.responses import ServerError
from endonym.data.conversations import Message, Prompt, Reply, as_functions

LLAMA_CPP, VLLM, OLLAMA = "llamacpp", "vllm", "ollama"
REASONING_TOKENS = 8192
"""Added to the limit of a model whose reasoning cannot be turned off."""

_PENALTIES = {LLAMA_CPP: "repeat_penalty", VLLM: "repetition_penalty"}
_ROOMY = 1024  # tokens, which leave room for some reasoning
_EFFORTS = "none", "minimal", "low"
# How an error names each parameter that can be left out. If it names several, the first goes first.
_OPTIONAL = {
    "chat_template_kwargs": "chat_template_kwargs",
    "top_k": "top_?k",
    "min_p": "min_?p",
    "seed": "(random_)?seed",
    "top_logprobs": "top_logprobs",
    "logprobs": "(top_|response_?)?logprobs",
    "stop": "stop(_?sequences)?",
    "repeat_penalty": "repeat_penalty",
    "repetition_penalty": "repetition_penalty",
    "top_p": "top_?p",
    "temperature": "temperature",
}
_CHANGE_NO_RESULT = {"max_tokens", "stop", "top_k", "min_p", "chat_template_kwargs"}
_ABOUT_EFFORT = re.compile(r"(?i)reasoning|think|effort|budget")
_ABOUT_SYSTEM = re.compile(r"(?i)system.{0,3}(role|message|instruction)|'system'|developer instr")
_SYSTEM, _LESS_REASONING, _MORE_TOKENS = "system", "less reasoning", "more tokens"


@dataclass(frozen=True)
class Parameters:
    model: str
    kind: str
    """The server's program, if it is known."""
    changes: frozenset[str] = frozenset()

    def request(self, prompt: Prompt, limit: int) -> dict[str, Any]:
        """The body of a request for at most `limit` tokens."""
        temperature, top_p, penalty = prompt.sampling
        is_renamed = "max_tokens" in self.changes and prompt.messages
        request: dict[str, Any] = {
            "model": self.model,
            "max_completion_tokens" if is_renamed else "max_tokens": limit,
            "temperature": temperature,
        }
        if prompt.messages:
            request["messages"] = self._messages(prompt.messages)
            request |= {"reasoning_effort": effort} if (effort := self._effort()) else {}
        else:
            request["prompt"] = prompt.text
        if prompt.tools:
            request["tools"] = as_functions(prompt.tools)
        if prompt.stop and _MORE_TOKENS not in self.changes:  # it would end the reasoning too
            request["stop"] = prompt.stop[:4]  # the API's limit; the reply is cut at the rest
        if prompt.alternatives and "logprobs" not in self.changes:
            request |= {"logprobs": True, "top_logprobs": prompt.alternatives}
        if temperature:
            request |= {"top_p": top_p, "seed": int(prompt.key()[:7], 16)}
        if penalty != 1 or self.kind in _PENALTIES:
            request[_PENALTIES.get(self.kind, "repeat_penalty")] = penalty
        if self.kind in _PENALTIES:
            request |= {"chat_template_kwargs": {"enable_thinking": False}, "top_k": 0, "min_p": 0}
        left_out = self.changes.intersection(_OPTIONAL)
        return {name: value for name, value in request.items() if name not in left_out}

    def limit(self, prompt: Prompt) -> int:
        """The most tokens that a reply may take, with any reasoning."""
        reasons = _MORE_TOKENS in self.changes and prompt.messages
        return prompt.max_tokens + (REASONING_TOKENS if reasons else 0)

    def after_error(self, error: ServerError, request: dict[str, Any]) -> Self | None:
        """The parameters to try next, or None if the error names nothing that can change."""
        if error.status not in (400, 403, 422) or error.blames_the_prompt():
            return None
        named = [
            name
            for name, pattern in _OPTIONAL.items()
            if name in request and re.search(rf"(?i)\b{pattern}\b", error.text)
        ]
        if "max_tokens" in request and "max_completion_tokens" in error.text:
            named.append("max_tokens")
        if "reasoning_effort" in request and _ABOUT_EFFORT.search(error.text):
            named.append(f"effort {request['reasoning_effort']}")
        elif "reasoning_effort" in error.text:  # OpenAI takes tools only with reasoning off
            named.append(_LESS_REASONING)
        if _ABOUT_SYSTEM.search(error.text) and _has_system(request.get("messages", ())):
            named.append(_SYSTEM)
        return self._with(named)

    def after_reasoning(self, prompt: Prompt, reply: Reply) -> Self | None:
        """The parameters to try when reasoning left no room for an answer, if any are left.

        llama.cpp keeps its limit, so that a GGUF file is scored under the same one as its folder.
        """
        if self.kind == LLAMA_CPP:
            return None
        less = [_LESS_REASONING] * (self.kind != OLLAMA)
        if prompt.max_tokens < _ROOMY:
            return self._with([*less, _MORE_TOKENS])
        # One hard item, or one answer that loops, should not end the reasoning for all others.
        return self._with([_MORE_TOKENS, *([] if reply.text else less)])

    def notes(self) -> dict[str, bool]:
        """Each change in words, and whether it can change a result."""
        notes = {
            f"refuses the parameter {name}, so it is left out": name not in _CHANGE_NO_RESULT
            for name in _OPTIONAL
            if name in self.changes
        }
        if "max_tokens" in self.changes:
            notes["takes max_completion_tokens in place of max_tokens"] = False
        if _SYSTEM in self.changes:
            notes["refuses a system prompt, so that text begins the user's turn"] = True
        if _LESS_REASONING in self.changes:
            notes["is asked to reason as little as it allows"] = True
        if _MORE_TOKENS in self.changes:
            notes[
                f"ran out of tokens to reason, so it is given {REASONING_TOKENS:,} more tokens"
            ] = True
        return notes

    def _with(self, changes: list[str]) -> Self | None:
        """These parameters with the first of `changes` that is new."""
        new = [change for change in changes if change not in self.changes]
        return replace(self, changes=self.changes | {new[0]}) if new else None

    def _effort(self) -> str | None:
        """The least reasoning that the server has not refused. Ollama reasons by default."""
        if self.kind != OLLAMA and _LESS_REASONING not in self.changes:
            return None
        return next((one for one in _EFFORTS if f"effort {one}" not in self.changes), None)

    def _messages(self, messages: Sequence[Message]) -> Sequence[Message]:
        if _SYSTEM not in self.changes or not _has_system(messages):
            return messages
        system, first, *rest = messages
        return [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest]


def _has_system(messages: Sequence[Message]) -> bool:
    return len(messages) > 1 and messages[0]["role"] == "system"


def harmless(prompt: Prompt) -> Prompt:
    """A short prompt that no filter stops, with the same parameters as `prompt`."""
    if not prompt.messages:
        return prompt._replace(text="Hello")
    system = [{"role": "system", "content": "Be brief."}] * _has_system(prompt.messages)
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"name": "weather", "description": "The weather in a city.", "parameters": schema}]
    messages = [*system, {"role": "user", "content": "Say OK."}]
    return prompt._replace(messages=messages, tools=tools if prompt.tools else ())
