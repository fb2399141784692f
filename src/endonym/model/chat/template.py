"""The chat template that a tuned model is trained with, and ships with.

It is the model's own, in a wrapper that is Jinja too, so that every program renders it alike. The
wrapper sets the system prompt, and teaches tools to a template that knows none.
"""

import json
from typing import Any

from endonym.data.conversations import MANIFEST
from endonym.model.chat.renderer import Format
from endonym.model.load import Vocabulary

_BEGINS, _ENDS = "{#- own template -#}", "{#- end of own template -#}"
_NONE = "(no system prompt \ue000)"
_ASKED = [{"role": "user", "content": "?"}]
_CHATML = (
    "{%- for message in messages -%}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + END + '\\n' }}"
    "{%- endfor -%}"
    "{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\\n' }}{%- endif -%}"
)
_SYSTEM = """\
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
_MANIFEST = """\
{%- if tools -%}
  {%- set chat.system = (chat.system + '\\n\\n' if chat.system else '') + BEFORE -%}
  {%- for tool in tools -%}
    {%- set chat.system = chat.system + ('' if loop.first else '\\n') + tool['function'] | tojson -%}
  {%- endfor -%}
  {%- set chat.system = chat.system + AFTER -%}
{%- endif -%}
"""  # noqa: E501
_AS_A_TURN = """\
{%- set messages = ([{'role': 'system', 'content': chat.system}] if chat.system else []) + chat.turns -%}
"""  # noqa: E501
_IN_THE_FIRST_TURN = """\
{%- set chat.text = (chat.system + '\\n\\n' if chat.system else '') + chat.turns[0]['content'] -%}
{%- set messages = [{'role': 'user', 'content': chat.text}] + chat.turns[1:] -%}
"""


def fit_template(vocabulary: Vocabulary, system: str | None) -> None:
    """Give the tokenizer its template. An earlier one of ours stays, if there is no `system`."""
    saved = vocabulary.saved
    own = saved.get_chat_template() if saved.chat_template else _chatml(vocabulary)
    if is_fitted(own) and system is None:
        return
    saved.chat_template = own = own.split(_BEGINS)[-1].split(_ENDS)[0]
    form = Format(vocabulary, ())
    text = _SYSTEM.replace("TOOL_TURNS", "" if form.knows_tools else _TOOL_TURNS)
    text = text.replace("SYSTEM", _literal(system or ""))
    if not form.knows_tools:
        before, after = MANIFEST.format(tools="\0").split("\0")
        text += _MANIFEST.replace("BEFORE", _literal(before)).replace("AFTER", _literal(after))
    inner = f"{_BEGINS}{own}{_ENDS}"
    if unwanted := _around_no_prompt(form):
        text += f"{{%- set chat.system = chat.system or {_literal(_NONE)} -%}}\n"
        removals = "".join(f" | replace({_literal(words)}, '')" for words in unwanted)
        inner = f"{{%- set whole -%}}{inner}{{%- endset -%}}{{{{- whole{removals} -}}}}"
    saved.chat_template = (
        text + (_AS_A_TURN if form.has_system_turn else _IN_THE_FIRST_TURN) + inner
    )


def is_fitted(template: str) -> bool:
    return _BEGINS in template


def _chatml(vocabulary: Vocabulary) -> str:
    saved = vocabulary.saved
    end = "<|im_end|>" if "<|im_end|>" in saved.get_added_vocab() else saved.eos_token
    return "{{ bos_token }}" * vocabulary.needs_start + _CHATML.replace("END", _literal(end))


def _around_no_prompt(form: Format) -> list[str]:
    """A template that has a system prompt of its own is given a mark, which is then taken out.

    These are the ways in which the mark may stand, from a whole turn down to itself.
    """
    before, _, after = form.render([{"role": "system", "content": _NONE}, *_ASKED], ()).partition(
        _NONE
    )
    if not form.has_system_turn or len(form.render(_ASKED, ())) <= len(before + after):
        return []
    # A turn runs from its own opening, which is like the user's, to the user's.
    openings = (before[at:] for at in range(len(before)) if _opens(before[at:], after))
    turns = [one + _NONE + after[: after.index(one.replace("system", "user"))] for one in openings]
    return [*turns[:1], f"{_NONE}\n\n", _NONE]


def _opens(system: str, rest: str) -> bool:
    return "system" in system and system.replace("system", "user") in rest


def _literal(text: Any) -> str:
    """The user's words stay words, in Jinja as llama.cpp reads it too."""
    return json.dumps(text, ensure_ascii=False).replace("{#", '{" + "#')
