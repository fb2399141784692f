"""A prompt in the model's own format, as token ids."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from jinja2 import TemplateError
from tokenizers import Tokenizer

from endonym.data.conversations import Message, Prompt, as_functions, with_manifest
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
        self.start_text = self.decode([vocabulary.start]) if vocabulary.needs_start else ""
        self.ends = {vocabulary.end, *model_ends}
        self.has_template = bool(self._saved.chat_template)
        self.is_chat = False
        """Some base models have a template too, but only a chat model stops at its turn's end."""
        self.end_of_turn = vocabulary.end
        if self.has_template:
            closing = self._marked.encode(
                self._apply(_TRIAL, None, False).rpartition("§")[2], add_special_tokens=False
            )
            markers = [token for token in closing.ids if token in added]
            self.is_chat = not markers or bool(self.ends.intersection(markers))
            self.end_of_turn = next(iter(markers), vocabulary.end)
            self.ends.add(self.end_of_turn)

    def encode(self, prompts: Sequence[Prompt]) -> list[np.ndarray]:
        """A special token's spelling in a prompt is plain text. There is never a second BOS."""
        texts = [prompt.text for prompt in prompts if not prompt.messages]
        plain = map(encode(self._vocabulary.plain, texts).row, range(len(texts)))
        found = []
        for prompt in prompts:
            ids = self._chat_ids(prompt) if prompt.messages else next(plain).tolist()
            found.append(np.array(self._start_before(ids) + ids))
        return found

    def decode(self, tokens: list[int]) -> str:
        """Special tokens stay: some models mark their tool calls with them."""
        return self._marked.decode(tokens, skip_special_tokens=False)

    def render(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]], for_reply: bool = True
    ) -> str:
        """The conversation, up to where the model's reply begins."""
        declared = as_functions(tools)
        if declared and not self.knows_tools:
            messages, declared = with_manifest(messages, tools), []
        if len(messages) > 1 and messages[0]["role"] == "system" and not self.has_system_turn:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return self._apply(messages, declared or None, for_reply)

    def up_to_its_end(self, reply: str) -> str:
        """A rendered reply, without what the template puts after its end."""
        ends = (self.decode([end]) for end in self.ends)
        return reply[: min((reply.index(e) + len(e) for e in ends if e in reply), default=None)]

    def placed(self, texts: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The ids of rendered conversations, and where in its text each token starts and ends."""
        pieces = [text.split(_BREAK) for text in texts]
        found = iter(self._untrimmed.encode_batch([one for some in pieces for one in some]))
        for some in pieces:
            ids, spans, at = [], [], 0
            for piece, encoded in zip(some, found, strict=False):
                ids += encoded.ids
                spans.append(np.array(encoded.offsets, int).reshape(-1, 2) + at)
                at += len(piece) + 1
            start = self._start_before(ids)
            yield np.array(start + ids), np.concatenate([np.zeros((len(start), 2), int), *spans])

    def _start_before(self, ids: list[int]) -> list[int]:
        start = self._vocabulary.start
        return [start] * (not ids or (self._vocabulary.needs_start and ids[0] != start))

    @cached_property
    def _untrimmed(self) -> Tokenizer:
        """A post-processor would add tokens, and give a space no width."""
        return Tokenizer.from_str(
            json.dumps(json.loads(self._marked.to_str()) | {"post_processor": None})
        )

    @cached_property
    def has_system_turn(self) -> bool:
        """Some refuse one, and Mistral's moves it to the last request."""
        try:
            return "¶" in self._apply([{"role": "system", "content": "¶"}, *_TRIAL], None, False)
        except UserError:
            return False

    @cached_property
    def speaks_before_calling(self) -> bool:
        """Whether the template writes a turn's words, and before its call."""
        call = {"id": "call00001", "type": "function", "function": {"name": "¶", "arguments": {}}}
        with suppress(UserError):
            text = self.render([_TRIAL[0], _TRIAL[1] | {"tool_calls": [call]}], [_TOOL], False)
            return 0 <= text.find("§") < text.rfind("¶")
        return True

    def _chat_ids(self, prompt: Prompt) -> list[int]:
        text = self.render(self.as_text(list(prompt.messages)), self.as_text(list(prompt.tools)))
        pieces = self._marked.encode_batch_fast(text.split(_BREAK), add_special_tokens=False)
        return [token for piece in pieces for token in piece.ids]

    def as_text(self, value: Any) -> Any:
        """With the spellings of special tokens marked, so that they stay text."""
        if isinstance(value, str):
            return self._specials.sub(lambda found: found[0][0] + _BREAK + found[0][1:], value)
        if isinstance(value, dict):
            return {name: self.as_text(part) for name, part in value.items()}
        return [self.as_text(part) for part in value] if isinstance(value, list) else value

    @cached_property
    def knows_tools(self) -> bool:
        declared = as_functions([_TOOL])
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
