"""Render system prompts from Jinja templates, in a sandbox because users can supply their own."""

from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from endonym.pipeline.errors import UserError

_JINJA = SandboxedEnvironment(undefined=StrictUndefined)


class PromptTemplate:
    """A compiled template whose errors are reported to the user under its name."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        try:
            self._template = _JINJA.from_string(text)
        except TemplateError as error:
            raise UserError(f"The prompt {name} is not a valid Jinja template: {error}.") from None

    def render(self, **variables: Any) -> str:
        """Fill in the template. An undefined variable is an error."""
        try:
            return self._template.render(variables).strip()
        except TemplateError as error:
            raise UserError(
                f"The prompt {self._name} cannot be rendered: {error}. "
                f"It may use these variables: {', '.join(variables)}."
            ) from None
