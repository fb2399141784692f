"""A recipe: named steps in a TOML file, all checked before any of them runs."""

import glob
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from endonym.pipeline.environment import check_installed
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.folder import Folder
from endonym.pipeline.hub import SCHEME, is_hub_name
from endonym.pipeline.progress import say
from endonym.pipeline.runner import Artifact, run
from endonym.pipeline.sources import check_exists
from endonym.pipeline.step import Role, ShardedStep, Step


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


@dataclass
class _Draft:
    """A recipe as it was written, which can say where each key stands."""

    path: Path
    text: str
    tables: dict[str, Any] = field(default_factory=dict)
    overridden: set[tuple[str, str]] = field(default_factory=set)

    def fault(self, step: str, key: str, message: str) -> UserError:
        name = f"{step}.{key}".rstrip(".")
        if (step, key) in self.overridden:
            return UserError(f"--set {name}: {message}")
        line = self.line(rf"\[\s*steps\.[\"']?{re.escape(step)}[\"']?\s*]", 0)
        line = self.line(rf"[\"']?{re.escape(key)}[\"']?\s*=", line) if line else line
        return UserError(f"{self.path}{f':{line}' if line else ''}: steps.{name}: {message}")

    def line(self, pattern: str, table: int) -> int:
        """The line that starts with `pattern` in the table at line `table`, or else that line."""
        for number, line in enumerate(self.text.split("\n")[table:], table + 1):
            if re.match(pattern, line.strip()):
                return number
            if table and line.strip().startswith("["):
                break
        return table


def _read(path: Path) -> _Draft:
    check_exists(str(path), Role.DATA)
    try:
        draft = _Draft(path, path.read_text(encoding="utf-8-sig"))
        document = tomllib.loads(draft.text)
    except ValueError as error:
        raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
    for key in document.keys() - {"steps"}:
        line = draft.line(rf"\[*\s*{re.escape(key)}\b", 0)
        raise UserError(f"{path}:{line}: a recipe has no '{key}'. {suggest(key, ['steps'])}")
    draft.tables = document.get("steps", {})
    if not draft.tables or not isinstance(draft.tables, dict):
        raise UserError(f"{path} has no steps. Each is a table such as [steps.corpus].")
    for name, table in draft.tables.items():
        if not isinstance(table, dict) or not re.fullmatch(r"\w[\w-]*", name):
            raise draft.fault(name, "", "a step is a table, named in letters, digits, _ and -.")
    return draft


def _override(draft: _Draft, assignment: str, kinds: dict[str, type[Step]]) -> None:
    if not (parts := re.fullmatch(r"([^.=]+)\.([^=]+)=(.*)", assignment, re.DOTALL)):
        raise UserError(f"--set {assignment}: write it as step.field=value.")
    name, key, value = parts.groups()
    draft.overridden.add((name, key))
    if name not in draft.tables:
        raise draft.fault(name, key, f"there is no such step. {suggest(name, draft.tables)}")
    kind = kinds.get(str(draft.tables[name].get("use")))
    several = (
        kind and key in kind.model_fields and "tuple" in str(kind.model_fields[key].annotation)
    )
    # Pydantic reads one value from its text, so that `2024` can be a folder. Lists are TOML.
    try:
        quoted = value.startswith(("[", '"', "'")) if several else value.startswith(('"', "'"))
        draft.tables[name][key] = tomllib.loads(f"value = {value}")["value"] if quoted else value
    except tomllib.TOMLDecodeError:
        raise draft.fault(name, key, 'a list is written as ["a", "b"] or [0.7, 0.3].') from None


def _declare(draft: _Draft, name: str, kinds: dict[str, type[Step]]) -> Step:
    table = dict(draft.tables[name])
    if not isinstance(use := table.pop("use", None), str):
        raise draft.fault(name, "use", f"say which kind of step this is. {suggest('', kinds)}")
    if use not in kinds:
        raise draft.fault(name, "use", f"there is no step '{use}'. {suggest(use, kinds)}")
    try:
        step = kinds[use].model_validate(table)
    except ValidationError as error:
        faults = [draft.fault(name, *complaint) for complaint in complaints(kinds[use], error)]
        raise UserError("\n".join(map(str, faults))) from None
    check_installed(step)
    return step


def _locate(
    given: str, user: Step, role: Role | None, base: Path, steps: dict[str, Step], out: Path
) -> str:
    """Where an input is, or will be once its step has run."""
    if given.startswith("@"):
        name, _, part = given[1:].partition("/")
        if name not in steps:
            raise UserError(f"there is no step '{name}'. {suggest(name, steps)}")
        parts = steps[name].parts()
        if parts and not part and not user.takes_whole_steps:
            raise UserError(f"name one part of '{name}', as in @{name}/{parts[0]}.")
        if part and part not in parts:
            raise UserError(f"'{name}' has no part '{part}'. {suggest(part, parts)}")
        return str(out / name / part)
    path = Path(given).expanduser()
    if (base / path).exists():
        return str(base / path)
    if not (given.startswith(SCHEME) or (role is Role.MODEL and is_hub_name(given))):
        given = str(glob.escape(str(base)) / path)
    check_exists(given, role)
    return given


def _in_order(draft: _Draft, steps: dict[str, Step]) -> list[str]:
    """The steps as written, except that each comes after those that it uses."""
    order: list[str] = []

    def visit(name: str, users: list[str]) -> None:
        if name in users:
            raise draft.fault(name, "", f"steps use each other: {' -> '.join([*users, name])}.")
        if name not in order:
            for _, given in steps[name].inputs():
                if given.startswith("@"):
                    visit(given[1:].partition("/")[0], [*users, name])
            order.append(name)

    for name in steps:
        visit(name, [])
    return order


def load_recipe(
    path: Path,
    out: Path,
    known: Sequence[type[Step]],
    overrides: Iterable[str] = (),
    scheduler: str | None = None,
) -> dict[str, Step]:
    """The recipe's steps in running order, each with the real paths of its inputs."""
    kinds = {kind.kind: kind for kind in known}
    path, out = path.expanduser(), out.expanduser().absolute()
    draft = _read(path)
    for assignment in overrides:
        _override(draft, assignment, kinds)
    steps = {name: _declare(draft, name, kinds) for name in draft.tables}
    located = {}
    for name, step in steps.items():
        paths: dict[str, Any] = {}
        for key, given in step.given():
            base = (Path() if (name, key) in draft.overridden else path.parent).absolute()
            try:
                found = given
                if (files := step.path_in(key, given, base)) or not given:
                    where = _locate(files, step, step.role(key), base, steps, out)
                    found = given.removesuffix(files) + where
            except UserError as error:
                raise draft.fault(name, key, str(error)) from None
            single = isinstance(getattr(step, key), str)
            paths[key] = found if single else (*paths.get(key, ()), found)
        cluster = {"scheduler": scheduler} if scheduler and isinstance(step, ShardedStep) else {}
        located[name] = step.model_copy(update=paths | cluster)
    return {name: located[name] for name in _in_order(draft, steps)}


def run_steps(steps: dict[str, Step], out: Path, overwrite: bool) -> Iterator[tuple[str, Artifact]]:
    """Run each step into the subfolder of `out` that has its name."""
    out = out.expanduser()
    for name in steps:
        Folder(out / name).check_ours()
    for number, (name, step) in enumerate(steps.items(), 1):
        say(f"[{number}/{len(steps)}] {name} ({step.kind})")
        try:
            trained = _trained_on(name, steps, out)
            yield name, run(step, out / name, overwrite=overwrite, underlies=trained)
        except UserError as error:
            raise UserError(f"step '{name}': {error}") from None


def _trained_on(name: str, steps: dict[str, Step], out: Path) -> list[str]:
    """The training runs that stand on this step. A new split would put their test set in doubt."""
    below = [name]
    for later, step in steps.items():
        paths = [Path(given) for _, given in step.inputs()]
        if any(path.is_relative_to(out.absolute() / used) for path in paths for used in below):
            below.append(later)
    folders = {later: Folder(out / later) for later in below[1:] if steps[later].costly}
    return [later for later, f in folders.items() if f.manifest() or f.checkpoint.exists()]
