"""A task's TOML file: where its items are, how each is asked, and how a reply is marked."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic.functional_validators import AfterValidator

from endonym.evaluate.steps import Penalty, Temperature, TopP, Way
from endonym.evaluate.task.spec import SHIPPED, shipped
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.paths import user_path
from endonym.pipeline.step import Settings, Words

PATHS = ("data", "examples", "english")
_CHOICE_METRICS = ["acc", "acc_norm", "letter_acc", "reply_acc"]


def _regular(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    return pattern


class Hub(Settings):
    """A data set on the Hub. Each field is a template of `lang`."""

    repository: str
    config: str = ""
    """The default is the one that is named after the language."""
    split: str = "test"
    examples: str = ""
    """The split for worked examples. The default is the one that is scored."""
    has_english: Any = False
    """Whether the English items are the same ones, with the same ids."""


class Check(Settings):
    """One way to mark a reply. `expect`, `options`, `source`, `rubric` and `when` are templates."""

    use: str
    expect: Any = None
    options: Any = None
    source: str | None = None
    rubric: str | None = None
    when: Any = True
    field: str | None = None
    """Mark this field of the JSON object in the reply."""
    pattern: Annotated[str, AfterValidator(_regular)] | None = None
    """Mark what this finds last: its group, if it has one."""
    unit: Literal["words", "sentences", "lines", "characters"] = "words"
    language: str | None = None
    """The reply's language, if it is not the task's."""
    weight: PositiveFloat | None = None
    """Its part in `score`."""


class Definition(Settings):
    """docs/tasks.md describes each key."""

    kind: Literal["bits", "choice", "reply"]
    about: str = ""
    language: str | None = None
    data: Words = ()
    examples: Words = ()
    english: Words = ()
    answers: str | None = None
    hub: Hub | None = None

    fields: dict[str, Any] = Field(default_factory=dict)
    keep: Any = True
    keep_example: Any = None
    id: str = "{{ id | default('') }}"
    groups: Words = ()
    shots: NonNegativeInt = 0
    first_shots: bool = False
    headline: str | None = None

    intro: str = ""
    context: str = "{{ context }}"
    choices: Any = "{{ choices }}"
    answer: Any = "{{ answer }}"
    lettered: str = "{{ context | without_cue }}\n{{ choices | lettered }}\nAnswer:"
    delimiter: str = " "
    shuffle: bool = False
    scoring: tuple[Way, ...] = ("text", "letter")

    system: str = "{{ system | default('') }}"
    prompt: str = "{{ prompt }}"
    messages: Any = None
    tools: Any = ()
    base: str | None = None
    example: str | None = None
    stop: Words = ()
    base_stop: Words = ("\n",)
    max_tokens: PositiveInt = 64
    may_run_on: bool = False
    temperature: Temperature | None = None
    top_p: TopP = 1
    repeat_penalty: Penalty = 1
    checks: dict[str, Check] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.kind == "reply") != bool(self.checks):
            raise ValueError("a task has [checks.NAME] tables if its kind is reply, and only then.")
        metrics = [*self.checks, "score"] if self.checks else _CHOICE_METRICS
        if self.headline and self.headline not in metrics:
            raise ValueError(f"headline is not a metric. {suggest(self.headline, metrics)}")
        if "" in (*self.stop, *self.base_stop):
            raise ValueError("a stop string cannot be empty.")
        return self


def read_definitions(path: Path) -> dict[str, Definition]:
    """The file's task under '', and each of its `[also.NAME]` variations under `-NAME`."""
    table = _table(path, [])
    variations = table.pop("also", {})
    if not isinstance(variations, dict) or not all(type(v) is dict for v in variations.values()):
        raise UserError(f"{path}: also holds tables, as in [also.sampled].")
    tables = {"": table} | {f"-{n}": table | _located(v, path) for n, v in variations.items()}
    try:
        return {suffix: Definition.model_validate(table) for suffix, table in tables.items()}
    except ValidationError as error:
        problem = error.errors()[0]
        key, why = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            owner: Any = {"checks": Check, "hub": Hub}.get(str(problem["loc"][0]), Definition)
            why = f"there is no such key. {suggest(str(problem['loc'][-1]), owner.model_fields)}"
        raise UserError(": ".join(filter(None, [str(path), key, why]))) from None


def _table(path: Path, children: list[Path]) -> dict[str, Any]:
    """With the keys of the task that it is `like`, where it has none of its own."""
    try:
        table = _located(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    if not (like := str(table.pop("like", ""))):
        return table
    parent = (SHIPPED / f"{like}.toml" if like in shipped() else path.parent / like).resolve()
    if not parent.is_file() or parent in children:
        raise UserError(
            f"{path}: like: '{like}' is no task to start from. {suggest(like, shipped())}"
        )
    inherited = _table(parent, [*children, path.resolve()])
    if "data" in table:  # those belong with the other data
        inherited = {key: value for key, value in inherited.items() if key not in PATHS}
    return inherited | table


def _located(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Paths are relative to the file that names them."""

    def place(given: Any) -> Any:
        if isinstance(given, list):
            return [place(one) for one in given]
        local = isinstance(given, str) and "://" not in given
        return str(path.parent / user_path(given)) if local else given

    return table | {key: place(table[key]) for key in PATHS if key in table}
