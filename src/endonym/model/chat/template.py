"""Build the chat template that a fine-tuned model is trained with, and is saved with.

It is the model's original template inside a wrapper. The wrapper sets the default system prompt,
and adds tool calling if the original has none. It is written in Jinja too, so that transformers,
llama.cpp and other programs all render the same prompt.
"""

import json
from typing import Any

from endonym.data.conversations import TOOL_DEFINITIONS_TEMPLATE
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.load import TokenizerBundle

_ORIGINAL_START, _ORIGINAL_END = "{#- own template -#}", "{#- end of own template -#}"
_NO_SYSTEM_PROMPT = "(no system prompt \ue000)"
_PROBE_CHAT = [{"role": "user", "content": "?"}]

# The parts of the wrapper. Words in capitals are replaced when it is assembled.

# ChatML, for a model that has no template.
_CHATML = (
    "{%- for message in messages -%}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + END + '\\n' }}"
    "{%- endfor -%}"
    "{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}"
)
# Separates the system prompt from the other messages, with SYSTEM as its default.
_EXTRACT_SYSTEM = """\
{%- set enable_thinking = false -%}
{%- set chat = namespace(system=SYSTEM, turns=[], text='') -%}
{%- for message in messages -%}
  {%- if loop.first and message['role'] == 'system' -%}
    {%- set chat.system = message['content'] -%}
  TOOL_TURNS
  {%- else -%}
    {%- set chat.turns = chat.turns + [message] -%}
  {%- endif -%}
{%- endfor -%}
"""
# Rewrites tool calls and tool results as ordinary assistant and user messages.
_TOOL_TURNS = """\
{%- elif message['role'] == 'tool' -%}
    {%- set chat.text = '<tool_response>' + message['content'] + '</tool_response>' -%}
    {%- if not loop.first and messages[loop.index0 - 1]['role'] == 'tool' -%}
      {%- set chat.text = chat.turns[-1]['content'] + chat.text -%}
      {%- set chat.turns = chat.turns[:-1] -%}
    {%- endif -%}
    {%- set chat.turns = chat.turns + [{'role': 'user', 'content': chat.text}] -%}
  {%- elif message['tool_calls'] -%}
    {%- set chat.text = message['content'] or '' -%}
    {%- for call in message['tool_calls'] -%}
      {%- set given = call['function']['arguments'] -%}
      {%- set chat.text = chat.text + '<tool_call>{"name": "' + call['function']['name'] -%}
      {%- set chat.text = chat.text + '", "arguments": ' + (given if given is string else given | tojson) -%}
      {%- set chat.text = chat.text + '}</tool_call>' -%}
    {%- endfor -%}
    {%- set chat.turns = chat.turns + [{'role': 'assistant', 'content': chat.text}] -%}"""  # noqa: E501
# Appends the tool definitions to the system prompt.
_TOOL_DEFINITIONS = """\
{%- if tools -%}
  {%- set chat.system = (chat.system + '\\n\\n' if chat.system else '') + BEFORE -%}
  {%- for tool in tools -%}
    {%- set chat.system = chat.system + ('' if loop.first else '\\n') + tool['function'] | tojson -%}
  {%- endfor -%}
  {%- set chat.system = chat.system + AFTER -%}
{%- endif -%}
"""  # noqa: E501
# Two ways to pass the system prompt on to the original template.
_SYSTEM_AS_OWN_TURN = """\
{%- set messages = ([{'role': 'system', 'content': chat.system}] if chat.system else []) + chat.turns -%}
"""  # noqa: E501
_SYSTEM_IN_FIRST_TURN = """\
{%- set chat.text = (chat.system + '\\n\\n' if chat.system else '') + chat.turns[0]['content'] -%}
{%- set messages = [{'role': 'user', 'content': chat.text}] + chat.turns[1:] -%}
"""


def wrap_chat_template(tokenizer: TokenizerBundle, system: str | None) -> None:
    """Replace the tokenizer's chat template with a wrapped one whose system prompt is `system`.

    If the template is already wrapped and `system` is None, it keeps its present system prompt.
    """
    hf = tokenizer.hf
    template = hf.get_chat_template() if hf.chat_template else _chatml_template(tokenizer)
    if is_wrapped_template(template) and system is None:
        return
    original = template.split(_ORIGINAL_START)[-1].split(_ORIGINAL_END)[0]
    hf.chat_template = original
    renderer = ChatRenderer(tokenizer, ())

    header = _EXTRACT_SYSTEM.replace("TOOL_TURNS", "" if renderer.supports_tools else _TOOL_TURNS)
    header = header.replace("SYSTEM", _jinja_literal(system or ""))
    if not renderer.supports_tools:
        before, after = map(
            _jinja_literal, TOOL_DEFINITIONS_TEMPLATE.format(tools="\0").split("\0")
        )
        header += _TOOL_DEFINITIONS.replace("BEFORE", before).replace("AFTER", after)

    body = f"{_ORIGINAL_START}{original}{_ORIGINAL_END}"
    if leftovers := _placeholder_renderings(renderer):
        placeholder = _jinja_literal(_NO_SYSTEM_PROMPT)
        header += f"{{%- set chat.system = chat.system or {placeholder} -%}}\n"
        removals = "".join(f" | replace({_jinja_literal(text)}, '')" for text in leftovers)
        body = f"{{%- set whole -%}}{body}{{%- endset -%}}{{{{- whole{removals} -}}}}"
    header += _SYSTEM_AS_OWN_TURN if renderer.supports_system_role else _SYSTEM_IN_FIRST_TURN
    hf.chat_template = header + body


def is_wrapped_template(template: str) -> bool:
    """Return whether `wrap_chat_template` made this template."""
    return _ORIGINAL_START in template


def _chatml_template(tokenizer: TokenizerBundle) -> str:
    hf = tokenizer.hf
    bos = "{{ bos_token }}" if tokenizer.needs_bos else ""
    end_of_turn = "<|im_end|>" if "<|im_end|>" in hf.get_added_vocab() else hf.eos_token
    return bos + _CHATML.replace("END", _jinja_literal(end_of_turn))


def _placeholder_renderings(renderer: ChatRenderer) -> list[str]:
    """Return the strings to delete from a prompt to suppress a template's built-in system prompt.

    Such a template inserts its own system prompt whenever it is given none. So the wrapper passes
    it a placeholder, and deletes that from the output. The result lists the forms that the
    placeholder can take, from a whole system turn down to the placeholder alone. It is empty if the
    template has no built-in system prompt.
    """
    probe = [{"role": "system", "content": _NO_SYSTEM_PROMPT}, *_PROBE_CHAT]
    before, _, after = renderer.render(probe, ()).partition(_NO_SYSTEM_PROMPT)
    if not renderer.supports_system_role:
        return []
    if len(renderer.render(_PROBE_CHAT, ())) <= len(before + after):
        return []
    renderings = [f"{_NO_SYSTEM_PROMPT}\n\n", _NO_SYSTEM_PROMPT]
    # The system turn runs from its header to the user's, which differs only in the role's name.
    for start in range(len(before)):
        system_header = before[start:]
        user_header = system_header.replace("system", "user")
        if "system" in system_header and user_header in after:
            whole_turn = system_header + _NO_SYSTEM_PROMPT + after[: after.index(user_header)]
            return [whole_turn, *renderings]
    return renderings


def _jinja_literal(text: Any) -> str:
    """Quote text as a Jinja string that neither Jinja nor llama.cpp can mistake for a comment."""
    return json.dumps(text, ensure_ascii=False).replace("{#", '{" + "#')
