"""What a step is expected to be given, and what it is expected to take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

from endonym.pipeline.errors import UserError
from endonym.pipeline.recipe import Recipe
from endonym.pipeline.sources import Source, find_source
from endonym.pipeline.step import Role, Step
from endonym.plan.text_stats import Text, survey, survey_rows

Surveys = dict[tuple[str, str], Any]
"""What was found in each input, by its path and how it was read. Plans may share it."""


class Unknown(Exception):
    """A figure rests on an input that is not there."""


class Stream(NamedTuple):
    name: str
    tokens: int | None
    trained: int
    share: float


@dataclass
class Forecast:
    """None is not known."""

    seconds: float | None = None
    memory: float | None = None
    disk: float | None = None
    cost: float | None = None
    makes: Any = None
    """What stands for its result in later forecasts."""
    parts: dict[str, float] = field(default_factory=dict)
    """The share of that in each part."""
    streams: list[Stream] = field(default_factory=list)
    asks: str = ""
    """What it would ask of a teacher."""
    fault: str = ""
    """Why it would be refused."""
    warnings: list[str] = field(default_factory=list)
    """What the user should know before it runs."""


class Outlook:
    """A recipe's inputs: the real ones where they are there, and otherwise the forecasts'."""

    def __init__(self, recipe: Recipe, surveys: Surveys | None = None) -> None:
        self.recipe = recipe
        self.forecasts: dict[str, Forecast] = {}
        self.finished: set[str] = set()
        self.warnings: list[str] = []
        """About the inputs of the step that is being forecast."""
        self._found = {} if surveys is None else surveys

    def unfinished(self) -> dict[str, Forecast]:
        """Return the forecast of each step that is still to run."""
        return {name: one for name, one in self.forecasts.items() if name not in self.finished}

    def text(self, step: Step, name: str, reading: Any = None) -> Text:
        """All the inputs in one field, together."""
        return reduce(add, self.texts(step, name, reading), Text())

    def texts(self, step: Step, name: str, reading: Any = None) -> list[Text]:
        return [self.corpus(path, reading) for field, path in step.inputs() if field == name]

    def corpus(self, path: str, reading: Any = None) -> Text:
        kind = f"text {reading and reading.settings(defaults=False)}"
        found: Text = self.look(path, kind, lambda source: survey(source, reading))
        if not self.recipe.maker_of(path):
            self.warnings += found.warnings
        return found

    def rows(self, step: Step, name: str) -> Text:
        paths = (path for field, path in step.inputs() if field == name)
        return reduce(add, (self.look(path, "rows", survey_rows) for path in paths), Text())

    def look(self, path: str, kind: str, read: Callable[[Source], Any]) -> Any:
        """What `read` finds in an input that is there, or else what its step should make."""
        maker = self.recipe.maker_of(path)
        if maker and (maker not in self.finished or kind in ("model", "task")):
            forecast = self.forecasts[maker]
            if forecast.makes is None:
                raise Unknown
            share = forecast.parts.get(Path(path).name)
            return forecast.makes.part(share) if share else forecast.makes
        if path in self.recipe.absent:
            raise Unknown
        if (path, kind) not in self._found:
            role = Role.MODEL if kind == "model" else Role.DATA
            try:
                self._found[path, kind] = read(find_source(path, role, hashed=False))
            except UserError as error:
                self._found[path, kind] = error
        if isinstance(found := self._found[path, kind], UserError):
            raise found
        return found
