"""What teachers are told, and how the requests in the data are worded. Users can replace both."""

import re
import tomllib
from importlib.resources import files
from typing import Any

from endonym.client.prompt_templates import Template
from endonym.data.corpus import files_of
from endonym.data.file_io import required_text
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.sources import Source

WORDINGS = "wordings.toml"
SLOT = re.compile(r"\{([a-z_]+)\}")


class Templates:
    def __init__(self, own: list[Source], language_name: str) -> None:
        self.language = language_name
        shipped = {f.name: f.read_text("utf-8") for f in (files(__package__) / "prompts").iterdir()}
        given = {p.plain_name.name: required_text(p) for source in own for p in files_of(source)}
        for name in given.keys() - shipped.keys():
            raise UserError(f"--prompts has {name}, which is no prompt. {suggest(name, shipped)}")
        self.wordings: dict[str, list[str]] = tomllib.loads(shipped.pop(WORDINGS))
        own_wordings = self._checked(given.pop(WORDINGS, ""))
        self.replaced = set(own_wordings)
        self.wordings |= own_wordings
        self._prompts = {name: Template(name, text) for name, text in (shipped | given).items()}

    def prompt(self, name: str, **values: Any) -> str:
        return self._prompts[f"{name}.jinja"].render(language=self.language, **values)

    def _checked(self, text: str) -> dict[str, list[str]]:
        try:
            given = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise UserError(f"{WORDINGS} is not TOML: {error}.") from None
        given = {name: some if isinstance(some, list) else [some] for name, some in given.items()}
        for name, some in given.items():
            if name not in self.wordings:
                raise UserError(f"{WORDINGS} has '{name}'. {suggest(name, self.wordings)}")
            slots = _slots(self.wordings[name][0])
            if not some or any(not isinstance(one, str) or _slots(one) != slots for one in some):
                wanted = " ".join(f"{{{slot}}}" for slot in sorted(slots)) or "no {slot}"
                raise UserError(f"In {WORDINGS}, each text of '{name}' must have {wanted}.")
        return given


def _slots(wording: str) -> set[str]:
    return set(SLOT.findall(wording)) - {"language"}
