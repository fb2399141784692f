"""Resolves the tasks that a user names to their definitions and their data files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import TemplateError, UndefinedError

from endonym.data.benchmark_items import read_field_names
from endonym.data.corpus import is_corpus
from endonym.data.pairs import ENGLISH
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.configurations import find_configuration, variety_configurations
from endonym.evaluate.task.schema import PATH_KEYS, TaskDefinition, read_definitions
from endonym.evaluate.task.spec import (
    SHIPPED_TASKS_DIR,
    TaskSpec,
    parse_task_spec,
    shipped_task_names,
)
from endonym.evaluate.task.templates import TaskLanguage, render_template
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.hub import hub_splits, require_access
from endonym.pipeline.sources import Source, distinct_names, find_source


class LanguageNotInBenchmark(UserError):
    """The benchmark's list of languages was read, and this language is not on it."""


@dataclass(frozen=True)
class Task:
    """A task definition, bound to a name, a language and data files."""

    name: str
    definition: TaskDefinition
    lang: TaskLanguage | None
    data: list[Source]
    examples: list[Source] = field(default_factory=list)
    """The pool of few-shot examples. If it is empty, they are drawn from `data`."""
    answers: list[Source] = field(default_factory=list)
    """Files of answers, whose rows are joined to those of `data` by id."""
    control_for: str | None = None
    """If this task is an English control, the name of the task that it is the control for."""
    is_implicit: bool = False
    """Whether this control was added automatically, rather than named by the user."""
    english_side: list[Source] = field(default_factory=list)
    """Files of the English sentences that the rows of `data` translate, joined to them by id."""

    def with_definition(self, changes: dict[str, Any]) -> "Task":
        """Return a copy of the task with some keys of its definition replaced."""
        return replace(self, definition=self.definition.model_copy(update=changes))

    def num_fewshot(self, step: Eval) -> int:
        """Return the number of few-shot examples: `--shots`, or else the task's default."""
        return self.definition.shots if step.shots is None else step.shots

    def definition_digest(self) -> str:
        """Hash how the task is prompted and graded, but not its language, files or description."""
        # An unset `chat_shots` is left out, so that tasks from before it existed keep their hash.
        unset = ["chat_shots"] if self.definition.chat_shots is None else []
        return digest(self.definition.model_dump(exclude={*PATH_KEYS, "language", "about", *unset}))

    def content_digest(self) -> str:
        """Hash the task's definition, language and file contents, for the step's cache key."""
        files = [
            [source.digest for source in sources]
            for sources in (self.data, self.examples, self.answers)
        ]
        english = [source.digest for source in self.english_side]
        return digest([self.definition_digest(), self.lang, files, *english])


def find_tasks(step: Eval, sources: Sequence[Source]) -> list[Task]:
    """Resolve each entry of `step.task` to its tasks, including their English controls.

    `sources` has one element for each entry that contains a path. Nothing is read from the data
    yet, except a file's first rows where they are needed to infer its kind of task.
    """
    named_sources = iter(zip(sources, distinct_names(sources), strict=True))
    tasks = []
    for argument in step.task:
        spec = parse_task_spec(argument, Path())
        source, source_name = next(named_sources) if spec.path else (None, "")
        for name, definition, data in _load_definitions(spec, source, source_name):
            tasks += _build_tasks(name, definition, data, step)
    names = [task.name for task in tasks]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"Two tasks are called {name}. Put NAME= before one of them.")
    return _link_english_controls(tasks)


@cache
def benchmark_files(spec: str) -> tuple[str, ...]:
    """Return the data files of a shipped task such as `belebele:hye`, for decontamination.

    Raises `LanguageNotInBenchmark` if the benchmark does not have the language. Any other
    `UserError`, such as a Hub that does not answer, says nothing about the language.
    """
    tasks = find_tasks(Eval(model="", task=spec, control=False), [])
    sources = (source for task in tasks for source in task.data)
    return tuple(dict.fromkeys(s.name if s.on_hub else str(s.path) for s in sources))


def _load_definitions(
    spec: TaskSpec, source: Source | None, source_name: str
) -> Iterator[tuple[str, TaskDefinition, list[Source]]]:
    """Yield (name, definition, the data that the user gave) for each task that `spec` names."""
    data = [source] if source else []
    if spec.task:
        detail = spec.language or Path(source_name).name.partition(".")[0]
        default_name = f"{spec.task}-{detail}" if detail else spec.task
        files = {spec.name or default_name: SHIPPED_TASKS_DIR / f"{spec.task}.toml"}
    elif source and (task_files := _task_files(source, spec.name)):
        files, data = task_files, []
    else:
        files = {spec.name or source_name: SHIPPED_TASKS_DIR / f"{_infer_task(data[0])}.toml"}
    overrides = {"language": spec.language} if spec.language else {}
    for name, path in files.items():
        for suffix, definition in read_definitions(path).items():
            yield name + suffix, definition.model_copy(update=overrides), data


def _task_files(source: Source, name: str) -> dict[str, Path]:
    """Return the TOML file that `source` is, or the TOML files in it, keyed by task name."""
    if source.path.is_file():
        return {name or source.path.stem: source.path} if source.path.suffix == ".toml" else {}
    paths = (source.path / file for file in source.files if file.endswith(".toml"))
    return {f"{name}-{path.stem}" if name else path.stem: path for path in paths}


def _infer_task(source: Source) -> str:
    """Choose the shipped task for data that was given without one, from the names of its fields."""
    fields = set() if is_corpus(source) else read_field_names(source)
    if "choices" in fields or {"context", "answer"} <= fields:
        return "choice"
    if {"prompt", "answer"} <= fields:
        return "exact"
    if fields & {"answer", "answerKey", "ideal", "labels", "correct_answer_num"}:
        raise UserError(
            f"{source.name} looks like questions, with the fields {', '.join(sorted(fields))}. "
            f"Name its task, as in TASK:LANGUAGE:{source.name}. {suggest('', shipped_task_names())}"
        )
    return "text"


def _build_tasks(
    name: str, definition: TaskDefinition, user_data: list[Source], step: Eval
) -> list[Task]:
    """Find a definition's files. Return its task, and then its English control if it has one."""
    try:
        lang = TaskLanguage.of(definition.language) if definition.language else None
        data = user_data or [find_source(path) for path in definition.data]
        task = Task(name, definition, lang, data, list(map(find_source, definition.examples)))
        control = Task(
            f"{name}-english",
            definition,
            TaskLanguage.of(ENGLISH),
            data=[],
            control_for=name,
            is_implicit=True,
        )
        if data:
            tasks = [task]
            if step.control and not user_data and (english := _local_control_data(task)):
                tasks.append(replace(control, data=english))
            return [replace(local, answers=_answer_files(local)) for local in tasks]
        if not definition.hub or not lang:
            usage = "TASK:LANGUAGE" if definition.hub else "TASK:LANGUAGE:FILE"
            raise UserError(f"it needs data. Name it as {usage}, or set data in its file.")
        has_control = step.control and render_template(definition.hub.has_english, {"lang": lang})
        tasks = [task, control] if has_control and lang.code != ENGLISH else [task]
        return [_with_hub_files(remote, task.num_fewshot(step)) for remote in tasks]
    except LanguageNotInBenchmark as error:
        raise LanguageNotInBenchmark(f"Task {name}: {error}") from None
    except (UserError, ValueError, TemplateError) as error:
        raise UserError(f"Task {name}: {error}") from None


def _local_control_data(task: Task) -> list[Source]:
    """Return the files that a task's `english` key names, unless the task needs no control."""
    if task.lang and task.lang.code == ENGLISH:
        return []
    if not task.lang and task.definition.english == task.definition.data:
        return []  # One file holds all the languages, so English is being scored already.
    return list(map(find_source, task.definition.english))


def _answer_files(task: Task) -> list[Source]:
    """Find the answers of a benchmark that keeps them in separate files, as BFCL does."""
    template = task.definition.answers
    if not template:
        return []
    files = [Path(str(file)) for source in task.data for file in source.files.values()]
    paths = (file.parent / render_template(template, {"file": file.name}) for file in files)
    return [find_source(str(path)) for path in paths]


def _with_hub_files(task: Task, num_fewshot: int) -> Task:
    """Return the task with the Hub's files for its language as its data and its examples."""
    assert task.definition.hub and task.lang
    try:
        hub = render_template(task.definition.hub.model_dump(), {"lang": task.lang})
    except UndefinedError as error:  # The task's table of repositories lacks the language.
        raise LanguageNotInBenchmark(
            f"no dataset on the Hub is listed for {task.lang.name} ({error}). "
            "Name your own data as TASK:LANGUAGE:FILE."
        ) from None
    repository = hub["repository"]
    configs = hub_splits(repository)
    if not configs:
        raise UserError(
            f"The dataset card of {repository} lists no configurations, so its languages are "
            "unknown. Download the data, and name it as TASK:LANGUAGE:FILE."
        )
    config = hub["config"] or find_configuration(task.lang.given, configs) or ""
    if config not in configs:
        missing = config or f"{task.lang.name} ({task.lang.given})"
        if task.control_for:
            raise UserError(f"{repository} has no {missing}. Pass --no-control.")
        available = variety_configurations(task.lang.code, configs) or configs
        raise LanguageNotInBenchmark(
            f"{repository} has no {missing}. It has: {', '.join(available)}."
        )

    if hub["gated"]:
        require_access(repository)

    def split_files(split: str, config: str = config) -> list[Source]:
        splits = configs.get(config, {})
        if split not in splits:
            raise UserError(f"{repository} has no {split} split. {suggest(split, splits)}")
        return [find_source(address) for address in splits[split]]

    if hub["joins_english"]:
        english_config = find_configuration(ENGLISH, configs) or ""
        task = replace(task, english_side=split_files(hub["split"], english_config))
    examples = split_files(hub["examples"]) if num_fewshot and hub["examples"] else []
    return replace(task, data=split_files(hub["split"]), examples=task.examples or examples)


def _link_english_controls(tasks: list[Task]) -> list[Task]:
    """If a parallel benchmark is given in English and one other language, link the two tasks."""
    linked = list(tasks)
    for i, task in enumerate(tasks):
        is_parallel = task.definition.hub and task.definition.hub.has_english
        if not is_parallel or not task.lang or task.lang.code != ENGLISH:
            continue
        languages = {
            other.name: other.lang.code
            for other in tasks
            if other.lang and other.definition_digest() == task.definition_digest()
        }
        non_english = [name for name, code in languages.items() if code != ENGLISH]
        if len(languages) == 2 and len(non_english) == 1:
            linked[i] = replace(task, control_for=non_english[0])
    return linked
