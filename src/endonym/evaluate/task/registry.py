"""From the tasks as a user named them to their definitions and their files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import TemplateError, UndefinedError

from endonym.data.benchmark_items import fields_of
from endonym.data.corpus import is_corpus
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.configurations import configuration_for, varieties_of
from endonym.evaluate.task.schema import PATHS, Definition, read_definitions
from endonym.evaluate.task.spec import SHIPPED, Naming, parse, shipped
from endonym.evaluate.task.templates import Lang, fill
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.hub import hub_splits
from endonym.pipeline.sources import Source, distinct_names, find_source

ENGLISH = "eng"


class NotInBenchmark(UserError):
    """The benchmark's list of languages was read, and this language is not on it."""


@dataclass(frozen=True)
class Task:
    name: str
    definition: Definition
    lang: Lang | None
    data: list[Source]
    examples: list[Source] = field(default_factory=list)
    answers: list[Source] = field(default_factory=list)
    controls: str | None = None
    """The task whose English this is."""
    is_added: bool = False
    """Whether it is here only as that control."""

    def asked_as(self, changes: dict[str, Any]) -> "Task":
        return replace(self, definition=self.definition.model_copy(update=changes))

    def shots_in(self, step: Eval) -> int:
        return self.definition.shots if step.shots is None else step.shots

    def recipe(self) -> str:
        """How it is asked and marked, whatever its language and its files."""
        return digest(self.definition.model_dump(exclude={*PATHS, "language", "about"}))

    def identity(self) -> str:
        files = [[s.digest for s in some] for some in (self.data, self.examples, self.answers)]
        return digest([self.recipe(), self.lang, files])


def find_tasks(step: Eval, sources: Sequence[Source]) -> list[Task]:
    """`sources` are the paths among `step.task`. Nothing is read yet but a file's first rows."""
    named = iter(zip(sources, distinct_names(sources), strict=True))
    tasks = []
    for given in step.task:
        naming = parse(given, Path())
        source, name = next(named) if naming.path else (None, "")
        for one, definition, data in _defined(naming, source, name):
            tasks += _with_files(one, definition, data, step)
    names = [task.name for task in tasks]
    for name in {name for name in names if names.count(name) > 1}:
        raise UserError(f"Two tasks are called {name}. Put NAME= before one of them.")
    return _paired(tasks)


@cache
def items_of(named: str) -> tuple[str, ...]:
    """The files of a shipped task such as belebele:hye, to keep out of a training set.

    Raises `NotInBenchmark` if the benchmark lacks the language. Any other `UserError`, such as a
    Hub that does not answer, says nothing about the language.
    """
    tasks = find_tasks(Eval(model="", task=named, control=False), [])
    sources = (source for task in tasks for source in task.data)
    return tuple(dict.fromkeys(one.name if one.on_hub else str(one.path) for one in sources))


def _defined(
    naming: Naming, source: Source | None, name: str
) -> Iterator[tuple[str, Definition, list[Source]]]:
    """Each definition after its name, and the data that the user gave for it."""
    data = [source] if source else []
    if naming.task:
        detail = naming.language or Path(name).name.partition(".")[0]
        name = f"{naming.task}-{detail}" if detail else naming.task
        files = {naming.name or name: SHIPPED / f"{naming.task}.toml"}
    elif source and (own := _task_files(source, naming.name)):
        files, data = own, []
    else:
        files = {naming.name or name: SHIPPED / f"{_plain_kind(data[0])}.toml"}
    language = {"language": naming.language} if naming.language else {}
    for stem, path in files.items():
        for suffix, definition in read_definitions(path).items():
            yield stem + suffix, definition.model_copy(update=language), data


def _task_files(source: Source, name: str) -> dict[str, Path]:
    """The TOML file that `source` is, or those in it, by their tasks' names."""
    if source.path.is_file():
        return {name or source.path.stem: source.path} if source.path.suffix == ".toml" else {}
    paths = (source.path / file for file in source.files if file.endswith(".toml"))
    return {f"{name}-{path.stem}" if name else path.stem: path for path in paths}


def _plain_kind(source: Source) -> str:
    fields = set() if is_corpus(source) else fields_of(source)
    if "choices" in fields or {"context", "answer"} <= fields:
        return "choice"
    if {"prompt", "answer"} <= fields:
        return "exact"
    if fields & {"answer", "answerKey", "ideal", "labels", "correct_answer_num"}:
        raise UserError(
            f"{source.name} looks like questions, with the fields {', '.join(sorted(fields))}. "
            f"Name its task, as in TASK:LANGUAGE:{source.name}. {suggest('', shipped())}"
        )
    return "text"


def _with_files(name: str, definition: Definition, data: list[Source], step: Eval) -> list[Task]:
    """The task, and its English control if it has one."""
    try:
        lang = Lang.of(definition.language) if definition.language else None
        own = data or [find_source(path) for path in definition.data]
        task = Task(name, definition, lang, own, list(map(find_source, definition.examples)))
        control = Task(
            f"{name}-english", definition, Lang.of(ENGLISH), [], controls=name, is_added=True
        )
        if own:
            wanted = step.control and not data and not (lang and lang.code == ENGLISH)
            english = list(map(find_source, definition.english)) if wanted else []
            if english and not lang and definition.english == definition.data:
                english = []  # one file for all languages, and all are being scored
            tasks = [task, replace(control, data=english)] if english else [task]
            return [replace(one, answers=_answers(one)) for one in tasks]
        if not definition.hub or not lang:
            ending = "LANGUAGE" if definition.hub else "LANGUAGE:FILE"
            raise UserError(f"it needs data. Name it as TASK:{ending}, or set data in its file.")
        paired = step.control and fill(definition.hub.has_english, {"lang": lang})
        tasks = [task, control] if paired and lang.code != ENGLISH else [task]
        return [_from_hub(one, task.shots_in(step)) for one in tasks]
    except NotInBenchmark as error:
        raise NotInBenchmark(f"Task {name}: {error}") from None
    except (UserError, ValueError, TemplateError) as error:
        raise UserError(f"Task {name}: {error}") from None


def _answers(task: Task) -> list[Source]:
    """Files that hold the answers apart, as BFCL's do."""
    if not task.definition.answers:
        return []
    files = [Path(str(file)) for source in task.data for file in source.files.values()]
    places = (f.parent / fill(task.definition.answers, {"file": f.name}) for f in files)
    return [find_source(str(place)) for place in places]


def _from_hub(task: Task, shots: int) -> Task:
    assert task.definition.hub and task.lang
    try:
        hub = fill(task.definition.hub.model_dump(), {"lang": task.lang})
    except UndefinedError as error:  # its table of repositories lacks the language
        raise NotInBenchmark(
            f"no data set on the Hub is listed for {task.lang.name} ({error}). "
            "Name your own data as TASK:LANGUAGE:FILE."
        ) from None
    if not (configs := hub_splits(hub["repository"])):
        raise UserError(
            f"The card of {hub['repository']} lists no configurations, so its languages are "
            "unknown. Download the data, and name it as TASK:LANGUAGE:FILE."
        )
    config = hub["config"] or configuration_for(task.lang.given, configs) or ""
    if config not in configs:
        lacking = f"{hub['repository']} has no {config or f'{task.lang.name} ({task.lang.given})'}."
        if task.controls:
            raise UserError(f"{lacking} Pass --no-control.")
        choices = varieties_of(task.lang.code, configs) or configs
        raise NotInBenchmark(f"{lacking} It has: {', '.join(choices)}.")

    def files(split: str) -> list[Source]:
        if split not in configs[config]:
            raise UserError(
                f"{hub['repository']} has no {split}. {suggest(split, configs[config])}"
            )
        return [find_source(address) for address in configs[config][split]]

    examples = files(hub["examples"]) if shots and hub["examples"] else []
    return replace(task, data=files(hub["split"]), examples=task.examples or examples)


def _paired(tasks: list[Task]) -> list[Task]:
    """A parallel benchmark that is given in English and one other language has its control."""
    found = list(tasks)
    for at, task in enumerate(tasks):
        if not task.definition.hub or not task.definition.hub.has_english:
            continue
        alike = [other for other in tasks if other.lang and other.recipe() == task.recipe()]
        others = [other.name for other in alike if other.lang and other.lang.code != ENGLISH]
        if task.lang and task.lang.code == ENGLISH and len(alike) == 2 and len(others) == 1:
            found[at] = replace(task, controls=others[0])
    return found
