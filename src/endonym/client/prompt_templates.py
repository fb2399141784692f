"""A system prompt from a template file, which may be the user's."""

from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from endonym.pipeline.errors import UserError

_JINJA = SandboxedEnvironment(undefined=StrictUndefined)


class Template:
    def __init__(self, name: str, text: str) -> None:
        try:
            self._name, self._template = name, _JINJA.from_string(text)
        except TemplateError as error:
            raise UserError(f"The prompt {name} is not a Jinja template: {error}.") from None

    def render(self, **values: Any) -> str:
        try:
            return self._template.render(values).strip()
        except TemplateError as error:
            known = ", ".join(values)
            raise UserError(f"The prompt {self._name} fails: {error}. It has: {known}.") from None
