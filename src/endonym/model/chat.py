"""A prompt in the model's own format, as token ids."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from jinja2 import TemplateError

from endonym.data.conversations import Message, Prompt, with_manifest
from endonym.model.load import Vocabulary
from endonym.pipeline.errors import UserError
from endonym.text.tokens import encode

_BREAK = "\U0010fffd"  # goes into a special token's spelling, to keep it text
_TRIAL: list[Message] = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "§"}]
_TOOL = {
    "name": "sample_tool",
    "description": "",
    "parameters": {"type": "object", "properties": {}},
}


class Format:
    """Plain text for a base model, and its template for a chat model."""

    def __init__(self, vocabulary: Vocabulary, model_ends: Sequence[int]) -> None:
        self._vocabulary, self._saved = vocabulary, vocabulary.saved
        self._marked = vocabulary.saved.backend_tokenizer  # which reads special tokens
        self._marked.no_truncation()
        self._marked.no_padding()
        added = self._marked.get_added_tokens_decoder()
        specials = sorted((t.content for t in added.values() if t.special), key=len, reverse=True)
        self._specials = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        self.ends = {vocabulary.end, *model_ends}
        self.has_template = bool(self._saved.chat_template)
        self.is_chat = False
        """Some base models have a template too, but only a chat model stops at its turn's end."""
        if self.has_template:
            closing = self._marked.encode(
                self._apply(_TRIAL, None, False).rpartition("§")[2], add_special_tokens=False
            )
            markers = [token for token in closing.ids if token in added]
            self.is_chat = not markers or bool(self.ends.intersection(markers))
            self.ends.update(markers[:1])

    def encode(self, prompts: Sequence[Prompt]) -> list[np.ndarray]:
        """A special token's spelling in a prompt is plain text. There is never a second BOS."""
        texts = [prompt.text for prompt in prompts if not prompt.messages]
        plain = map(encode(self._vocabulary.plain, texts).row, range(len(texts)))
        found = []
        for prompt in prompts:
            ids = self._chat_ids(prompt) if prompt.messages else next(plain).tolist()
            start = self._vocabulary.start
            lacks = not ids or (self._vocabulary.needs_start and ids[0] != start)
            found.append(np.array([start] * lacks + ids))
        return found

    def decode(self, tokens: list[int]) -> str:
        """Special tokens stay: some models mark their tool calls with them."""
        return self._marked.decode(tokens, skip_special_tokens=False)

    def render(self, messages: Sequence[Message], tools: Sequence[dict[str, Any]]) -> str:
        """The conversation, up to where the model's reply begins."""
        declared = [{"type": "function", "function": tool} for tool in tools]
        if declared and not self._knows_tools:
            messages, declared = with_manifest(messages, tools), []
        try:
            return self._apply(messages, declared or None, True)
        except UserError:
            if len(messages) < 2 or messages[0]["role"] != "system":
                raise
        system, first, *rest = messages  # for a template that has no system turn
        joined = {**first, "content": f"{system['content']}\n\n{first['content']}"}
        return self._apply([joined, *rest], declared or None, True)

    def _chat_ids(self, prompt: Prompt) -> list[int]:
        text = self.render(self._as_text(list(prompt.messages)), self._as_text(list(prompt.tools)))
        pieces = self._marked.encode_batch_fast(text.split(_BREAK), add_special_tokens=False)
        return [token for piece in pieces for token in piece.ids]

    def _as_text(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._specials.sub(lambda found: found[0][0] + _BREAK + found[0][1:], value)
        if isinstance(value, dict):
            return {name: self._as_text(part) for name, part in value.items()}
        return [self._as_text(part) for part in value] if isinstance(value, list) else value

    @cached_property
    def _knows_tools(self) -> bool:
        declared = [{"type": "function", "function": _TOOL}]
        return "sample_tool" in self._apply(_TRIAL[:1], declared, True)

    def _apply(self, messages: Sequence[Message], tools: Any, for_reply: bool) -> str:
        try:
            return self._saved.apply_chat_template(
                list(messages),
                tools=tools,
                tokenize=False,
                add_generation_prompt=for_reply,
                enable_thinking=False,
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise UserError(f"The model's chat template refuses a prompt: {error}") from None
