"""Parses an argument of `--task`: `[NAME=][TASK:[LANGUAGE:]]PATH` or `[NAME=]TASK[:LANGUAGE]`."""

import re
from pathlib import Path
from typing import NamedTuple

from endonym.pipeline.errors import UserError, suggest

SHIPPED_TASKS_DIR = Path(__file__).parents[1] / "tasks"


class TaskSpec(NamedTuple):
    """The parts of one argument of `--task`. Any of them may be empty."""

    name: str
    """The name to report the scores under."""
    task: str
    """The name of a shipped task."""
    language: str
    path: str


def shipped_task_names() -> list[str]:
    """Return the names of the tasks that come with endonym."""
    return sorted(path.stem for path in SHIPPED_TASKS_DIR.glob("*.toml"))


def parse_task_spec(argument: str, base: Path) -> TaskSpec:
    """Split an argument of `--task` into its parts. Paths are relative to `base`.

    An argument that is an existing path is always a path, even if it looks like a task's name.
    """
    if (base / argument).exists():
        return TaskSpec("", "", "", argument)
    named = re.fullmatch(r"([\w-]+)=(.+)", argument, re.DOTALL)
    name, unnamed = named.groups() if named else ("", argument)
    task, _, rest = unnamed.partition(":")
    if task not in shipped_task_names():
        is_url = rest.startswith("//")
        if rest and re.fullmatch(r"[a-z][\w-]+", task) and not is_url:
            raise UserError(f"There is no task '{task}'. {suggest(task, shipped_task_names())}")
        return TaskSpec(name, "", "", unnamed)
    language, _, path = rest.partition(":")
    if not re.fullmatch(r"([a-z]{2,3}([_-][A-Za-z]{2,4})?)?", language):
        if language.isalpha() and len(language) > 1 and not (base / rest).exists():
            raise UserError(
                f"{argument}: '{language}' is neither a file nor a language code. "
                "Use an ISO 639 code, such as cym or hye."
            )
        return TaskSpec(name, task, "", rest)
    return TaskSpec(name, task, language, path)
