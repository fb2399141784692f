"""What all studies share: each stands for ordinary steps, and then sums them up."""

from __future__ import annotations

import re
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from endonym.corpus.steps import Decontaminate
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.spec import parse
from endonym.pipeline.digests import digest
from endonym.pipeline.step import (
    RUNS,
    Count,
    Expansion,
    Inputs,
    OptionalCount,
    OptionalInputs,
    Role,
    Seat,
    Step,
    complaints,
)
from endonym.train.steps import Train

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome
    from endonym.pipeline.sources import Source

Fields = dict[str, Any]
Kind = TypeVar("Kind", bound=Step)


class Bench:
    """The steps that come before a study's training, each made once however many arms use it."""

    def __init__(self, name: str, held_out: list[str]) -> None:
        self.home, self._held_out = f"{name}{RUNS}/", held_out
        self.steps: dict[str, Step] = {}

    def add(self, name: str, step: Step) -> str:
        """A reference to its result."""
        self.steps[self.home + _slug(name)] = step
        return f"@{self.home}{_slug(name)}"

    def clean(self, *corpus: str) -> str:
        """The corpus, without what overlaps the held-out text."""
        if corpus[0].startswith(f"@{self.home}"):
            return corpus[0]
        name = f"clean {Path(corpus[0]).name[:40]} {digest(corpus)[:4]}"
        return self.add(name, Decontaminate(corpus=corpus, against=self._held_out))


class Arm(NamedTuple):
    name: str
    settings: Fields
    """Those of `train` that it has its own way."""


class Study(Step):
    """What all studies share."""

    version = 1

    test: Inputs
    """Held-out texts in the language. Arms are ranked by their mean bits per byte."""
    english: OptionalInputs = ()
    """Held-out English, to see what is forgotten."""
    task: OptionalInputs = ()
    """Benchmarks to score as well, named as for eval."""
    train: Fields
    """The settings of train that all arms share, as in train.tokens = "20m"."""
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    """Runs of each arm. With one, nothing can be said of chance."""
    max_bytes: Count = 300_000
    """Score a random sample of this much of each text."""
    limit: OptionalCount = None
    """Score a random sample of this many items of each task."""
    at_once: Annotated[int | None, Field(gt=0), Role.RUNTIME] = None
    """Runs side by side. The default is one a core, or up to four a GPU, as memory allows."""
    runs: OptionalInputs = ()
    """The runs and their scores. The recipe fills this in."""

    @abstractmethod
    def arms_on(self, bench: Bench) -> list[Arm]:
        """The first is the one that the others are set against."""

    def own(self) -> set[str]:
        """The settings of `train` that the study sets itself."""
        return set()

    def scores_base(self) -> bool:
        """Whether there is one base for all, to be scored untrained."""
        return "base" in self.train

    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms_on(Bench("", list(self.test)))]

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        for name in {"seed", *self.own()} & self.train.keys():
            raise ValueError(f"this study sets {name} itself, so leave train.{name} out.")
        if self.runs:
            raise ValueError("runs is filled in by the recipe, so leave it out.")
        self.expand("study")
        return self

    def expand(self, name: str) -> Expansion:
        bench, runs = Bench(name, self._held_out()), dict[str, Step]()
        arms = [(_slug(arm.name), self.run_of(arm)) for arm in self.arms_on(bench)]
        names = [name.casefold() for name, _ in arms]
        if len(names) < 2 or len(set(names)) < len(names):
            raise ValueError(
                f"a study needs two arms or more, each with its own name, not {names}."
            )
        # A shared setting, such as rank, may apply to only some of the arms.
        everywhere = set.intersection(*(set(run.ignored()) for _, run in arms))
        for _, run in arms:
            run.model_fields_set.difference_update(run.ignored().keys() - everywhere)
        lengths = [run.context for _, run in arms if run.size or "context" in run.model_fields_set]
        shortest = min(lengths, default=None)
        for arm, run in arms:
            corpus = tuple(map(bench.clean, run.corpus))
            for seed in range(self.seeds):
                model = f"{bench.home}{arm}.seed{seed}"
                runs[model] = run.model_copy(update={"corpus": corpus, "seed": seed})
                runs[f"{model}.scores"] = self._scoring(f"@{model}", run, shortest)
        if self.scores_base():
            runs[f"{bench.home}base.scores"] = self._scoring(self.train["base"], run, shortest)
        last = self.model_copy(update={"runs": tuple(f"@{name}" for name in runs)})
        return Expansion(bench.steps, runs, last)

    def _held_out(self) -> list[str]:
        from endonym.evaluate.task.registry import items_of

        found: list[str] = []
        for given in (*self.test, *self.english, *self.task):
            found += [path] if (path := parse(given, Path()).path) else items_of(given)
        return found

    def run_of(self, arm: Arm) -> Train:
        return declared(Train, arm.name, self.train | arm.settings)

    def _scoring(self, model: str, run: Train, shortest: int | None) -> Eval:
        """All arms read one length: the shortest that is set, unless benchmarks need a base's."""
        context = None if self.task and run.base else shortest
        tasks = (*self.test, *self.english, *self.task)
        sizes = {"max_bytes": self.max_bytes, "limit": self.limit, "context": context}
        return Eval(model=model, task=tasks, control=False, **sizes)

    def path_in(self, field: str, given: str, base: Path) -> str:
        return given if field == "runs" else parse(given, base).path

    def settings(self, *, defaults: bool = True) -> Fields:
        """The tables that may hold paths stay out. Each run has them in its own manifest."""
        found = super().settings(defaults=defaults)
        return {name: value for name, value in found.items() if not isinstance(value, dict)}

    def depends_on(self, sources: list[Source]) -> list[str]:
        return self.arm_names()

    @abstractmethod
    def sum_up(self, job: Job) -> Outcome:
        """A sentence, a table and a plot."""

    def run(self, job: Job) -> Outcome:
        outcome = self.sum_up(job)
        found = outcome.model_dump_json(indent=1, include={"summary", "tables", "results"})
        (job.out / "study.json").write_text(found, encoding="utf-8")
        return outcome

    def needs(self) -> str:
        return "train"

    def seats(self, runs: list[Step]) -> list[Seat]:
        from endonym.study.parallel import seats_for

        return seats_for([run for run in runs if isinstance(run, Train)], self)


def declared(kind: type[Kind], arm: str, fields: Fields) -> Kind:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        name, why = next(complaints(kind, error))
        raise ValueError(f"in the arm '{arm}', {name or kind.kind}: {why}") from None


def _slug(name: str) -> str:
    return re.sub(r"[^\w.+]+", "-", name.replace(" + ", "+")).strip("-.")
