"""How a task is named on the command line: `[NAME=][TASK:LANGUAGE:]PATH`, or `TASK[:LANGUAGE]`."""

import re
from pathlib import Path
from typing import NamedTuple

from endonym.pipeline.errors import UserError, suggest

SHIPPED = Path(__file__).parents[1] / "tasks"


class Naming(NamedTuple):
    """Each part may be empty."""

    name: str
    task: str
    language: str
    path: str


def shipped() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def parse(given: str, base: Path) -> Naming:
    """A file that exists is a file, whatever its name looks like."""
    if (base / given).exists():
        return Naming("", "", "", given)
    named = re.fullmatch(r"([\w-]+)=(.+)", given, re.DOTALL)
    name, rest = named.groups() if named else ("", given)
    task, _, after = rest.partition(":")
    if task not in shipped():
        if after and re.fullmatch(r"[a-z][\w-]+", task) and not after.startswith("//"):
            raise UserError(f"There is no task '{task}'. {suggest(task, shipped())}")
        return Naming(name, "", "", rest)
    language, _, path = after.partition(":")
    if not re.fullmatch(r"([a-z]{2,3}([_-][A-Za-z]{2,4})?)?", language):
        if language.isalpha() and len(language) > 1 and not (base / after).exists():
            raise UserError(f"{given}: '{language}' is not a file, or a code such as cym or hye.")
        return Naming(name, task, "", after)
    return Naming(name, task, language, path)
