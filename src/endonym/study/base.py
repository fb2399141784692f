"""The base class of studies. A study expands into ordinary steps, and summarises their scores."""

from __future__ import annotations

import re
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import Field, ValidationError, model_validator

from endonym.corpus.steps import Decontaminate
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.spec import parse_task_spec
from endonym.pipeline.digests import digest
from endonym.pipeline.step import (
    RUNS_SUFFIX,
    Count,
    Expansion,
    Inputs,
    OptionalCount,
    OptionalInputs,
    Role,
    Step,
    WorkerSlot,
    validation_errors,
)
from endonym.train.steps import Train

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult
    from endonym.pipeline.sources import Source

Fields = dict[str, Any]
"""A step's settings, by name."""
StepT = TypeVar("StepT", bound=Step)


class StudyInputs:
    """Collects the steps that prepare a study's inputs. Each runs once, for all the variants."""

    def __init__(self, study_name: str, held_out: list[str]) -> None:
        self.prefix = f"{study_name}{RUNS_SUFFIX}/"
        """The start of the name of every step that the study expands into."""
        self.steps: dict[str, Step] = {}
        self._held_out = held_out

    def add(self, name: str, step: Step) -> str:
        """Add a step, and return the `@name` reference to its output."""
        self.steps[self.prefix + _slug(name)] = step
        return f"@{self.prefix}{_slug(name)}"

    def decontaminate(self, *corpus: str) -> str:
        """Return a reference to the corpus without the text that overlaps the held-out data."""
        if corpus[0].startswith(f"@{self.prefix}"):  # the study made it, from decontaminated text
            return corpus[0]
        name = f"clean {Path(corpus[0]).name[:40]} {digest(corpus)[:4]}"
        return self.add(name, Decontaminate(corpus=corpus, against=self._held_out))


class Variant(NamedTuple):
    """One of the training configurations that a study compares."""

    name: str
    settings: Fields
    """The settings of `train` that override the study's shared ones."""


class Study(Step):
    """Train and score each variant with several seeds, and summarise the comparison."""

    version = 1

    test: Inputs
    """Held-out texts in the language. Variants are ranked by their mean bits per byte on these."""
    english: OptionalInputs = ()
    """Held-out English text, to measure how much English is forgotten."""
    task: OptionalInputs = ()
    """Benchmarks to score as well, named as for eval."""
    train: Fields
    """The settings of train that all variants have in common, as in train.tokens = "20m"."""
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    """Number of runs of each variant, each with its own seed. With 1, the variation between seeds
    cannot be measured."""
    max_bytes: Count = 300_000
    """Score a random sample of about this many bytes of each held-out text, in whole documents."""
    limit: OptionalCount = None
    """Score a random sample of this many items of each task."""
    at_once: Annotated[int | None, Field(gt=0), Role.RUNTIME] = None
    """Number of runs to train in parallel. Default: one per CPU core, or up to four per GPU, as
    memory allows."""
    runs: OptionalInputs = ()
    """The trained models and their scores. Do not set this: the recipe fills it in."""

    @abstractmethod
    def variants(self, inputs: StudyInputs) -> list[Variant]:
        """Return the variants, baseline first, and add the steps that they need to `inputs`."""

    @abstractmethod
    def summarize(self, job: Job) -> StepResult:
        """Summarise the finished runs as a sentence, a table and a plot."""

    def controlled_settings(self) -> set[str]:
        """Return the settings of `train` that the study controls, and that a user may not set."""
        return set()

    def scores_base(self) -> bool:
        """Return whether all variants have one base model, which is then also scored untrained."""
        return "base" in self.train

    def variant_names(self) -> list[str]:
        """Return the names of the variants, in order."""
        return [variant.name for variant in self.variants(StudyInputs("", list(self.test)))]

    def train_step(self, variant: Variant) -> Train:
        """Return the `train` step of a variant, before its seed is set."""
        return validate_variant_step(Train, variant.name, self.train | variant.settings)

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if reserved := {"seed", *self.controlled_settings()} & self.train.keys():
            name = min(reserved)
            raise ValueError(f"this study sets {name} itself, so leave train.{name} out.")
        if self.runs:
            raise ValueError("runs is filled in by the recipe, so leave it out.")
        self.expand("study")
        return self

    def expand(self, name: str) -> Expansion:
        """Return the input steps, a `train` and an `eval` for each run, and the summary step."""
        inputs = StudyInputs(name, self._held_out_inputs())
        variants = [
            (_slug(variant.name), self.train_step(variant)) for variant in self.variants(inputs)
        ]
        names = [slug.casefold() for slug, _ in variants]
        if len(names) < 2 or len(set(names)) < len(names):
            raise ValueError(
                f"a study needs two variants (arms) or more, with different names, but has {names}."
            )
        # A shared setting, such as `rank`, may apply to only some variants. The others treat it as
        # unset, so it is reported as ignored only if every variant ignores it.
        ignored_by_all = set.intersection(*(set(train.unused_settings()) for _, train in variants))
        for _, train in variants:
            train.model_fields_set.difference_update(
                train.unused_settings().keys() - ignored_by_all
            )
        contexts = [
            train.context
            for _, train in variants
            if train.size or "context" in train.model_fields_set
        ]
        context = min(contexts, default=None)

        runs: dict[str, Step] = {}
        for slug, train in variants:
            corpus = tuple(map(inputs.decontaminate, train.corpus))
            for seed in range(self.seeds):
                model = f"{inputs.prefix}{slug}.seed{seed}"
                runs[model] = train.model_copy(update={"corpus": corpus, "seed": seed})
                runs[f"{model}.scores"] = self._eval_step(f"@{model}", train, context)
        if self.scores_base():
            runs[f"{inputs.prefix}base.scores"] = self._eval_step(
                self.train["base"], train, context
            )
        summary = self.model_copy(update={"runs": tuple(f"@{run}" for run in runs)})
        return Expansion(inputs.steps, runs, summary)

    def _held_out_inputs(self) -> list[str]:
        """Return the files of every test text and benchmark, to keep them out of training."""
        from endonym.evaluate.task.registry import benchmark_files

        paths: list[str] = []
        for spec in (*self.test, *self.english, *self.task):
            path = parse_task_spec(spec, Path()).path
            paths += [path] if path else benchmark_files(spec)
        return paths

    def _eval_step(self, model: str, train: Train, shortest_context: int | None) -> Eval:
        """Return the step that scores one model.

        For a fair comparison, every variant is scored with the shortest context that any was
        trained with. But benchmark prompts may be longer, so with those a base keeps its own.
        """
        context = None if self.task and train.base else shortest_context
        tasks = (*self.test, *self.english, *self.task)
        sizes = {"max_bytes": self.max_bytes, "limit": self.limit, "context": context}
        return Eval(model=model, task=tasks, control=False, **sizes)

    def input_path(self, field: str, spec: str, base: Path) -> str:
        return spec if field == "runs" else parse_task_spec(spec, base).path

    def settings(self, *, defaults: bool = True) -> Fields:
        """Return the settings without nested tables, such as `train`, which may hold paths.

        Each run records those settings in its own manifest.
        """
        settings = super().settings(defaults=defaults)
        return {name: value for name, value in settings.items() if not isinstance(value, dict)}

    def depends_on(self, sources: list[Source]) -> list[str]:
        return self.variant_names()

    def run(self, job: Job) -> StepResult:
        result = self.summarize(job)
        study_json = result.model_dump_json(indent=1, include={"summary", "tables", "results"})
        (job.out / "study.json").write_text(study_json, encoding="utf-8")
        return result

    def required_extra(self) -> str:
        return "train"

    def worker_slots(self, runs: list[Step]) -> list[WorkerSlot]:
        from endonym.study.parallel import plan_worker_slots

        return plan_worker_slots([run for run in runs if isinstance(run, Train)], self)


def validate_variant_step(step_class: type[StepT], variant: str, fields: Fields) -> StepT:
    """Build a step from its settings, or raise a `ValueError` that names the variant at fault."""
    try:
        return step_class.model_validate(fields)
    except ValidationError as error:
        setting, problem = next(validation_errors(step_class, error))
        raise ValueError(
            f"in the variant '{variant}', {setting or step_class.kind}: {problem}"
        ) from None


def _slug(name: str) -> str:
    """Turn a name into one that is safe for a folder."""
    return re.sub(r"[^\w.+]+", "-", name.replace(" + ", "+")).strip("-.")
