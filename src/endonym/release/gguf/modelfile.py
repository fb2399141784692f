"""Writes Ollama's Modelfile, so that Ollama prompts the model as training did.

Ollama wants a Go template, which is derived from the model's own. For Gemma 4 it ignores that and
uses a built-in renderer, so the Modelfile names the renderer, turns thinking off, and gives the
system prompt.
"""

import json
import re
from typing import NamedTuple

from endonym.model.arch.gemma4_gguf import ARCHITECTURE as GEMMA4
from endonym.model.chat.renderer import Format
from endonym.release.steps import Export

_USER, _REPLY, _OTHER = "\ue000", "\ue001", "\ue002"
_GEMMA4_RENDERERS = {
    "<turn|>\n<|turn>model\n": "gemma4-small",
    "<turn|>\n<|turn>model\n<|channel>thought\n<channel|>": "gemma4-large",
}
"""By what they write after the last request. Left to itself, Ollama guesses from the name."""
_CLOSES_A_VALUE = re.compile(r'"""(?=\s*[\r\n])')


class Modelfile(NamedTuple):
    text: str
    warnings: list[str]


def modelfile(step: Export, form: Format, file: str, architecture: str) -> Modelfile:
    """`file` is the name of the GGUF file, which lies beside the Modelfile."""
    values = {"temperature": step.temperature, "top_p": step.top_p}
    values["repeat_penalty"] = step.repeat_penalty
    lines, warnings = [f"FROM ./{file}", *(f"PARAMETER {n} {v}" for n, v in values.items())], []
    if form.has_template:
        stop = json.dumps(form.decode([form.end_of_turn]), ensure_ascii=False)
        lines.append(f"PARAMETER stop {stop}")
        system = _default_system_prompt(form)
        kept = _as_ollama_keeps(system)
        if architecture != GEMMA4:
            lines.append(f'TEMPLATE """{go_template(form)}"""')
            kept = kept if kept == system else ""  # the template has it too, with escapes
        elif renderer := _GEMMA4_RENDERERS.get(_around(form, ("user", _USER))[-1]):
            lines += [f"RENDERER {renderer}", "PARSER gemma4-no-thinking"]
            if kept != system:
                warnings.append(
                    "A Modelfile cannot hold some characters of the system prompt, such as "
                    "zero-width joiners. In Ollama, send the system prompt with each request."
                )
        else:
            warnings.append(
                "Ollama prompts every Gemma 4 model in Google's chat format, and this model has "
                "another. Serve it with llama.cpp, which uses the model's own template."
            )
        if kept:
            lines.append(f'SYSTEM """{kept}"""')
    return Modelfile("\n".join(lines) + "\n", warnings)


def go_template(form: Format) -> str:
    """Translate the model's template, for turns that alternate. It has no place for tools."""
    turns = ("user", _USER), ("assistant", _REPLY), ("user", _OTHER)
    opening, before, after, closing = map(_escaped, _around(form, *turns))
    before_system, after_system, _ = map(_escaped, _around(form, ("system", _OTHER), turns[0]))
    return "".join(
        [
            *("{{ if .System }}", before_system, "{{ .System }}", after_system),
            *("{{ else }}", opening, "{{ end }}"),
            '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}',
            *('{{ else if eq .Role "assistant" }}', before, "{{ .Content }}", after),
            *("{{ end }}{{ end }}", closing),
        ]
    )


def _around(form: Format, *turns: tuple[str, str]) -> list[str]:
    """Render turns whose contents are marks, and return the text between the marks."""
    messages = [{"role": role, "content": mark} for role, mark in turns]
    text = form.render(messages, ()).removeprefix(form.start_text)
    return re.split(f"[{_USER}{_REPLY}{_OTHER}]", text)


def _default_system_prompt(form: Format) -> str:
    """Return what the template uses when a conversation has no system prompt, if anything."""
    opening, _ = _around(form, ("user", _USER))
    before, after, _ = _around(form, ("system", _OTHER), ("user", _USER))
    found = re.fullmatch(f"{re.escape(before)}(.*){re.escape(after)}", opening, re.DOTALL)
    return found[1] if found else ""


def _survives(character: str) -> bool:
    """Ollama's parser drops what Go's `strconv.IsPrint` refuses, except tabs and line breaks."""
    return character.isprintable() or character in "\t\r\n"


def _as_ollama_keeps(text: str) -> str:
    """Return the nearest text that can stand between triple quotes."""
    text = "".join(c if _survives(c) else " " * c.isspace() for c in text)
    return _CLOSES_A_VALUE.sub("'''", text)


def _escaped(words: str) -> str:
    """Write as Go strings the characters that a template or a Modelfile would misread."""
    return "".join(
        c if _survives(c) and c not in '{"' else f'{{{{ "\\U{ord(c):08x}" }}}}' for c in words
    )
