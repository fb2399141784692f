"""Render prompts with a model's chat template, and turn them into token ids."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from jinja2 import TemplateError
from tokenizers import Tokenizer

from endonym.data.conversations import Message, Prompt, as_openai_tools, with_tool_definitions
from endonym.model.load import TokenizerBundle
from endonym.pipeline.errors import UserError
from endonym.text.tokens import encode_texts

# A private-use character that is inserted wherever a message spells a special token. The rendered
# text is split there before it is tokenised, so a message can never inject a special token.
_ESCAPE = "\U0010fffd"

# What a template supports is found by rendering these, and looking for the rare characters.
_PROBE_CHAT: list[Message] = [
    {"role": "user", "content": "?"},
    {"role": "assistant", "content": "§"},
]
_PROBE_TOOL = {
    "name": "sample_tool",
    "description": "",
    "parameters": {"type": "object", "properties": {}},
}


class ChatRenderer:
    """Encodes prompts for one model: raw text as it is, and messages through the chat template."""

    def __init__(self, tokenizer: TokenizerBundle, model_stop_ids: Sequence[int]) -> None:
        self._tokenizer, self._hf = tokenizer, tokenizer.hf
        self._backend = tokenizer.hf.backend_tokenizer  # this one parses special tokens
        self._backend.no_truncation()
        self._backend.no_padding()
        added_tokens = self._backend.get_added_tokens_decoder()
        specials = [token.content for token in added_tokens.values() if token.special]
        specials.sort(key=len, reverse=True)
        self._special_pattern = re.compile("|".join(map(re.escape, specials)) or "(?!)")
        self.bos_text = self.decode([tokenizer.bos_id]) if tokenizer.needs_bos else ""
        """The spelling of BOS, or "" if the model's prompts do not begin with it."""
        self.stop_ids = {tokenizer.eos_id, *model_stop_ids}
        """The token ids that end a reply."""
        self.has_template = bool(self._hf.chat_template)
        self.is_chat = False
        """Whether the model stops at the end of a turn. Some base models have a template too."""
        self.end_of_turn_id = tokenizer.eos_id
        """The id of the token that the template puts after a reply."""
        if self.has_template:
            probe_text = self._apply_template(_PROBE_CHAT, None, add_generation_prompt=False)
            after_reply = self._backend.encode(
                probe_text.rpartition("§")[2], add_special_tokens=False
            )
            closing_ids = [token for token in after_reply.ids if token in added_tokens]
            self.is_chat = not closing_ids or bool(self.stop_ids.intersection(closing_ids))
            self.end_of_turn_id = closing_ids[0] if closing_ids else tokenizer.eos_id
            self.stop_ids.add(self.end_of_turn_id)

    def encode(self, prompts: Sequence[Prompt]) -> list[np.ndarray]:
        """Return each prompt's token ids `(T,)`, with exactly one BOS if the model needs it.

        A special token that is spelled inside a prompt is encoded as ordinary text.
        """
        texts = [prompt.text for prompt in prompts if not prompt.messages]
        text_ids = map(encode_texts(self._tokenizer.raw, texts).row, range(len(texts)))
        encoded = []
        for prompt in prompts:
            ids = self._encode_chat(prompt) if prompt.messages else next(text_ids).tolist()
            encoded.append(np.array(self._missing_bos(ids) + ids))
        return encoded

    def decode(self, tokens: list[int]) -> str:
        """Decode ids to text. Special tokens are kept: some models delimit tool calls with them."""
        return self._backend.decode(tokens, skip_special_tokens=False)

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[dict[str, Any]],
        add_generation_prompt: bool = True,
    ) -> str:
        """Render a conversation as text, by default up to where the model's reply begins.

        If the template does not support tools, their definitions go into the system prompt. If it
        does not support a system prompt, that goes into the first message.
        """
        functions = as_openai_tools(tools)
        if functions and not self.supports_tools:
            messages, functions = with_tool_definitions(messages, tools), []
        if len(messages) > 1 and messages[0]["role"] == "system" and not self.supports_system_role:
            system, first, *rest = messages
            messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return self._apply_template(messages, functions or None, add_generation_prompt)

    def escape_special_tokens(self, value: Any) -> Any:
        """Escape special tokens in a string, or in nested lists and dicts, to keep them text."""
        if isinstance(value, str):
            return self._special_pattern.sub(
                lambda match: match[0][0] + _ESCAPE + match[0][1:], value
            )
        if isinstance(value, dict):
            return {key: self.escape_special_tokens(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.escape_special_tokens(item) for item in value]
        return value

    def truncate_after_stop_token(self, reply: str) -> str:
        """Drop whatever follows the first stop token in a rendered reply, such as a newline."""
        stops = (self.decode([stop_id]) for stop_id in self.stop_ids)
        ends = (reply.index(stop) + len(stop) for stop in stops if stop in reply)
        return reply[: min(ends, default=None)]

    def encode_with_offsets(self, texts: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each rendered conversation's ids `(T,)` and their character offsets `(T, 2)`."""
        split_texts = [text.split(_ESCAPE) for text in texts]
        all_pieces = [piece for pieces in split_texts for piece in pieces]
        encodings = iter(self._offset_tokenizer.encode_batch(all_pieces))
        for pieces in split_texts:
            ids, offsets, piece_start = [], [], 0
            for piece, encoding in zip(pieces, encodings, strict=False):
                ids += encoding.ids
                offsets.append(np.array(encoding.offsets, int).reshape(-1, 2) + piece_start)
                piece_start += len(piece) + len(_ESCAPE)
            bos = self._missing_bos(ids)
            yield np.array(bos + ids), np.concatenate([np.zeros((len(bos), 2), int), *offsets])

    @cached_property
    def supports_tools(self) -> bool:
        """Whether the template renders tool definitions itself."""
        functions = as_openai_tools([_PROBE_TOOL])
        text = self._apply_template(_PROBE_CHAT[:1], functions, add_generation_prompt=True)
        return "sample_tool" in text

    @cached_property
    def supports_system_role(self) -> bool:
        """Whether the template keeps a system message in a finished conversation.

        Some templates reject one. Mistral's moves it to the last user message, and so loses it.
        """
        messages = [{"role": "system", "content": "¶"}, *_PROBE_CHAT]
        try:
            return "¶" in self._apply_template(messages, None, add_generation_prompt=False)
        except UserError:
            return False

    @cached_property
    def keeps_text_before_tool_call(self) -> bool:
        """Whether the template renders the text of a message with a tool call, before the call."""
        call = {"id": "call00001", "type": "function", "function": {"name": "¶", "arguments": {}}}
        messages = [_PROBE_CHAT[0], _PROBE_CHAT[1] | {"tool_calls": [call]}]
        with suppress(UserError):
            text = self.render(messages, [_PROBE_TOOL], add_generation_prompt=False)
            return 0 <= text.find("§") < text.rfind("¶")
        return True

    @cached_property
    def _offset_tokenizer(self) -> Tokenizer:
        """The tokenizer without its post-processor, which adds tokens and trims spaces' offsets."""
        return Tokenizer.from_str(
            json.dumps(json.loads(self._backend.to_str()) | {"post_processor": None})
        )

    def _missing_bos(self, ids: list[int]) -> list[int]:
        """Return `[BOS]` if `ids` is empty or lacks a BOS that the model needs, and else `[]`."""
        bos_id = self._tokenizer.bos_id
        if not ids or (self._tokenizer.needs_bos and ids[0] != bos_id):
            return [bos_id]
        return []

    def _encode_chat(self, prompt: Prompt) -> list[int]:
        messages = self.escape_special_tokens(list(prompt.messages))
        text = self.render(messages, self.escape_special_tokens(list(prompt.tools)))
        pieces = self._backend.encode_batch_fast(text.split(_ESCAPE), add_special_tokens=False)
        return [token for piece in pieces for token in piece.ids]

    def _apply_template(
        self, messages: Sequence[Message], tools: Any, add_generation_prompt: bool
    ) -> str:
        try:
            return self._hf.apply_chat_template(
                list(messages),
                tools=tools,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                enable_thinking=False,
            )
        except (TemplateError, ValueError, TypeError) as error:
            raise UserError(f"The model's chat template refuses a prompt: {error}") from None
