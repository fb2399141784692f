"""Ollama's Modelfile. Ollama wants a Go template, which is read off the model's own."""

import json
import re

from endonym.model.chat import Format
from endonym.release.steps import Export

_USER, _REPLY, _OTHER = "\ue000", "\ue001", "\ue002"


def modelfile(step: Export, form: Format) -> str:
    """Its template is for turns that alternate, and has no place for tools."""
    values = {"temperature": step.temperature, "top_p": step.top_p}
    values["repeat_penalty"] = step.repeat_penalty
    lines = [f"FROM ./{step.parts()[0]}", *(f"PARAMETER {n} {v}" for n, v in values.items())]
    if form.has_template:
        lines.append(
            f"PARAMETER stop {json.dumps(form.decode([form.end_of_turn]), ensure_ascii=False)}"
        )
        lines.append(f'TEMPLATE """{go_template(form)}"""')
    return "\n".join(lines) + "\n"


def go_template(form: Format) -> str:
    """What the model's template writes around marks."""

    def around(*turns: tuple[str, str]) -> list[str]:
        messages = [{"role": role, "content": mark} for role, mark in turns]
        text = form.render(messages, ()).removeprefix(form.start_text)
        return list(map(_text, re.split(f"[{_USER}{_REPLY}{_OTHER}]", text)))

    opening, before, after, closing = around(
        ("user", _USER), ("assistant", _REPLY), ("user", _OTHER)
    )
    before_system, after_system, _ = around(("system", _OTHER), ("user", _USER))
    return "".join(
        [
            *("{{ if .System }}", before_system, "{{ .System }}", after_system),
            *("{{ else }}", opening, "{{ end }}"),
            '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}',
            *('{{ else if eq .Role "assistant" }}', before, "{{ .Content }}", after),
            *("{{ end }}{{ end }}", closing),
        ]
    )


def _text(words: str) -> str:
    """A user's system prompt stays text."""
    return words.replace("{{", '{{ "{{" }}').replace('"""', '{{ "\\"\\"\\"" }}')
