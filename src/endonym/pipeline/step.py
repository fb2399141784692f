"""A step is declared once. Its class is the command, the recipe table and the Python call."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from endonym.pipeline.errors import suggest

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome
    from endonym.pipeline.sources import Source


class Role(Enum):
    """Marks a field that is not a plain setting."""

    DATA = auto()  # files or artifacts: their content counts, their path does not
    MODEL = auto()  # the same, or a name on the Hugging Face Hub
    RUNTIME = auto()  # changes how the work is done, never what it gives


class OutputType(Enum):
    """What a step writes. Code that reads a manifest asks for this, not for the step's name."""

    CORPUS = auto()  # documents in Parquet shards
    PROFILE = auto()  # a language profile, for `filter`
    DATASHEET = auto()
    GENERATED_ROWS = auto()  # conversations, problems or a translated benchmark
    PREFERENCES = auto()  # chosen and rejected continuations, for preference training
    REVIEW = auto()  # a review sheet for speakers, or its scores
    TOKENIZER = auto()
    EXTENDED_MODEL = auto()  # a model whose new embeddings have not been trained yet
    TRAINED_MODEL = auto()  # an adapter, or all the weights
    MERGED_MODEL = auto()
    GGUF = auto()
    SUITE = auto()  # evaluation tasks
    EVALUATION = auto()
    COMPARISON = auto()  # of evaluations
    STUDY = auto()
    REPORT = auto()
    OTHER = auto()

    @property
    def is_model(self) -> bool:
        """Whether the output holds a language model's weights."""
        return self is OutputType.EXTENDED_MODEL or self.is_publishable_model

    @property
    def is_publishable_model(self) -> bool:
        """Whether the output is a model that is ready for use."""
        return self in (OutputType.TRAINED_MODEL, OutputType.MERGED_MODEL, OutputType.GGUF)


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _paths(value: Any) -> Any:
    return tuple(map(_path, value if isinstance(value, list | tuple) else [value]))


def _count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    scale = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}.get(value[-1:].lower(), 1)
    try:
        return Decimal(value[:-1] if scale > 1 else value) * scale
    except InvalidOperation:
        raise ValueError(f"'{value}' is not a count such as 4096, 40k, 2m or 1.5b") from None


MEMORY = 256_000_000
COUNT = BeforeValidator(_count)

Count = Annotated[int, COUNT, Field(gt=0)]
OptionalCount = Annotated[PositiveInt | None, COUNT]
Inputs = Annotated[tuple[str, ...], BeforeValidator(_paths), Field(min_length=1), Role.DATA]
OptionalInputs = Annotated[tuple[str, ...], BeforeValidator(_paths), Role.DATA]
Words = Annotated[tuple[str, ...], BeforeValidator(_paths)]
Model = Annotated[str, BeforeValidator(_path), Role.MODEL]
Models = Annotated[tuple[str, ...], BeforeValidator(_paths), Field(min_length=1), Role.MODEL]
Input = Annotated[str, BeforeValidator(_path), Role.DATA]
OptionalInput = Annotated[str | None, BeforeValidator(_path), Role.DATA]
OptionalModel = Annotated[str | None, BeforeValidator(_path), Role.MODEL]


class Settings(BaseModel):
    """Frozen, documented fields that refuse unknown names."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _one_value_as_a_list(cls, value: Any, info: ValidationInfo) -> Any:
        """Let every list setting take a single value, as in `languages = "cym"`."""
        if not isinstance(value, str | int | float) or not info.field_name:
            return value
        is_list = get_origin(cls.model_fields[info.field_name].annotation) is tuple
        return (value,) if is_list else value


RUNS = ".runs"
"""Ends the name of the folder that holds the steps behind a study."""


class Expansion(NamedTuple):
    """The ordinary steps that one table of a recipe stands for, by name."""

    first: dict[str, Step]
    runs: dict[str, Step]
    """These may run at once, each after those that it uses."""
    last: Step


class Seat(NamedTuple):
    """A part of the machine, on which one step runs beside others."""

    fields: dict[str, Any]
    environment: dict[str, str]


_STEP_CLASSES: dict[str, type[Step]] = {}


class Step(Settings):
    """Reads artifacts and writes one. The first input field is the command's argument."""

    kind: ClassVar[str]
    """The command's name, and the value of `use` in a recipe."""
    version: ClassVar[int]
    """Raise it when the same settings start to give another result."""
    output_type: ClassVar[OutputType] = OutputType.OTHER
    """What the step writes."""
    trained_fields: ClassVar[tuple[str, ...]] = ()
    """The input fields whose text changes a model's weights. Empty unless the step trains."""
    withholds_text: ClassVar[bool] = False
    """Whether the step drops text that reports and model cards must not quote."""
    uses_teacher: ClassVar[bool] = False
    """Whether a teacher model at the step's `endpoint` may write its rows."""
    former_defaults: ClassVar[dict[int, dict[str, Any]]] = {}
    """By version, those that have changed since. A key leaves out its own version's defaults."""
    takes_whole_steps: ClassVar[bool] = False
    """Whether an input may be an artifact with several parts."""
    costly: ClassVar[bool] = False
    """Whether a result or a checkpoint is replaced only when the user says so."""
    estimates: ClassVar[bool] = False
    """Whether `run` only says what it would do, when its job is dry."""

    workers: Annotated[int | None, Field(gt=0), Role.RUNTIME] = None
    """How many cores to use. The default is all of them."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Register each class that declares a `kind`, so that `step_class` finds it."""
        super().__init_subclass__(**kwargs)
        if "kind" in vars(cls):
            _STEP_CLASSES.setdefault(cls.kind, cls)

    @abstractmethod
    def run(self, job: Job) -> Outcome:
        """Write the artifact into `job.out`. Import the engine here, to keep `--help` quick."""

    def needs(self) -> str | None:
        """The extra that must be installed."""
        return None

    def lacks(self) -> list[str]:
        """The programs and keys that it would not find, each with the remedy."""
        return []

    def check_servers(self) -> list[str]:
        """Send each of the step's servers one request, and describe each failure."""
        return []

    def expand(self, name: str) -> Expansion:
        return Expansion({}, {}, self)

    def seats(self, runs: list[Step]) -> list[Seat]:
        """Check the `runs` of its expansion, and share the machine out between them."""
        return []

    def parts(self) -> list[str]:
        """Subfolders that later steps take one at a time, as in `@split/train`."""
        return []

    def depends_on(self, sources: list[Source]) -> list[str]:
        """What the result depends on, besides the settings and the content of `sources`."""
        return []

    @classmethod
    def role(cls, field: str) -> Role | None:
        """What is special about `field`, if anything."""
        return next((m for m in cls.model_fields[field].metadata if isinstance(m, Role)), None)

    @classmethod
    def input_fields(cls) -> list[str]:
        """The fields that name files, artifacts or models, the command's argument first."""
        names = [name for name in cls.model_fields if cls.role(name) in (Role.DATA, Role.MODEL)]
        later = {n for n in names if not cls.model_fields[n].is_required() or n == "base"}
        return sorted(names, key=later.__contains__)

    def path_in(self, field: str, given: str, base: Path) -> str:
        """The end of an input that names files, relative to `base`. It may be all, or none."""
        return given

    def given(self) -> Iterator[tuple[str, str]]:
        """Each input as it was given, after the name of its field."""
        for field in self.input_fields():
            value = getattr(self, field) or ()
            for given in [value] if isinstance(value, str) else value:
                yield field, given

    def inputs(self) -> Iterator[tuple[str, str]]:
        """The files that the inputs name, each after its field."""
        for field, given in self.given():
            if (path := self.path_in(field, given, Path())) or not given:
                yield field, path

    def settings(self, *, defaults: bool = True) -> dict[str, Any]:
        """The fields that shape the result, inputs aside."""
        plain = {name for name in type(self).model_fields if self.role(name) is None}
        return self.model_dump(mode="json", include=plain, exclude_defaults=not defaults)


class ShardedStep(Step):
    """A step whose work is tasks on shards, which a cluster can run too."""

    scheduler: Annotated[str | None, Role.RUNTIME] = None
    """Run on the Dask cluster at this address. Its workers must see the same files."""
    memory: Annotated[Count, Field(ge=64_000_000), Role.RUNTIME] = MEMORY
    """Bytes that a worker may use for grouping, such as 500m or 4g. The rest spills to disk."""


def step_class(kind: str) -> type[Step]:
    """Return the class of the step that a manifest's `kind` names.

    An unknown kind, such as one from a later release, gives `Step` itself. Its class attributes
    are the neutral defaults.
    """
    return _STEP_CLASSES.get(kind, Step)


def complaints(kind: type[Step], error: ValidationError) -> Iterator[tuple[str, str]]:
    """Each field that pydantic refused ('' for the step as a whole), with plain words for why."""
    problems = error.errors()
    # A mistyped key also leaves its field missing. The typo is the one to mend.
    for problem in [p for p in problems if p["type"] == "extra_forbidden"] or problems:
        name = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            yield name, f"'{kind.kind}' has no such setting. {suggest(name, kind.model_fields)}"
        elif problem["type"] == "missing":
            yield name, f"this is required. {kind.model_fields[name].description}"
        elif problem["type"] == "value_error":
            yield name, problem["msg"].removeprefix("Value error, ")
        else:
            yield name, f"{problem['msg']}, not {problem['input']!r}."
