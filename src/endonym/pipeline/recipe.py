"""A recipe: named steps in a TOML file, all checked before any of them runs."""

import glob
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.hub import SCHEME, is_hub_name
from endonym.pipeline.paths import user_path
from endonym.pipeline.recipe_parser import Draft
from endonym.pipeline.sources import check_exists
from endonym.pipeline.step import Role, ShardedStep, Step


@dataclass(frozen=True)
class Recipe:
    out: Path
    """Each step is written to the subfolder that has its name."""
    steps: dict[str, Step]
    """In running order, each with the real paths of its inputs."""
    studies: dict[str, str] = field(default_factory=dict)
    """For each step that may run beside others, the study that it belongs to."""
    absent: dict[str, str] = field(default_factory=dict)
    """For each input that is not there, where the recipe names it and what is wrong."""

    def maker_of(self, path: str) -> str | None:
        """The step that writes an input."""
        if not Path(path).is_relative_to(self.out):
            return None
        return _named_by(Path(path).relative_to(self.out).as_posix(), self.steps)

    def uses(self, name: str) -> set[str]:
        return {maker for _, path in self.steps[name].inputs() if (maker := self.maker_of(path))}

    def until(self, last: str) -> "Recipe":
        """That step and those that it stands on."""
        if last not in self.steps:
            raise UserError(f"--until: there is no step '{last}'. {suggest(last, self.steps)}")
        wanted = {last}
        for name in reversed(self.steps):
            wanted |= self.uses(name) if name in wanted else set()
        steps = {name: step for name, step in self.steps.items() if name in wanted}
        paths = {path for step in steps.values() for _, path in step.inputs()}
        return replace(
            self, steps=steps, absent={p: w for p, w in self.absent.items() if p in paths}
        )


def load_recipe(
    path: Path,
    out: Path,
    known: Sequence[type[Step]],
    overrides: Iterable[str] = (),
    scheduler: str | None = None,
) -> Recipe:
    """A mistake is refused. An input that is not there is only noted."""
    kinds, draft = {kind.kind: kind for kind in known}, Draft.read(user_path(path))
    for assignment in overrides:
        draft.override(assignment, kinds)
    expansions = {name: draft.declare(name, kinds).expand(name) for name in draft.tables}
    tables = {name: {**one.first, **one.runs, name: one.last} for name, one in expansions.items()}
    written = {name: step for steps in tables.values() for name, step in steps.items()}
    finder = _Finder(draft, written, user_path(out).absolute())
    found = {
        table: {name: finder.located(table, step) for name, step in steps.items()}
        for table, steps in tables.items()
    }
    steps = {
        name: step for table in _in_order(draft, tables) for name, step in found[table].items()
    }
    for name, step in steps.items():
        if scheduler and isinstance(step, ShardedStep):
            steps[name] = step.model_copy(update={"scheduler": scheduler})
    studies = {run: name for name, one in expansions.items() for run in one.runs}
    return Recipe(finder.out, steps, studies, finder.absent)


def table_of(name: str) -> str:
    """The table of the recipe that a step comes from."""
    return name.partition(".")[0]


def _named_by(path: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if f"{path}/".startswith(f"{name}/")), None)


class _Finder:
    """Works out where each input is, or will be once its step has run."""

    def __init__(self, draft: Draft, steps: dict[str, Step], out: Path) -> None:
        self._draft, self._steps, self.out = draft, steps, out
        self._why_not = cache(_why_not)
        self.absent: dict[str, str] = {}

    def located(self, table: str, step: Step) -> Step:
        paths: dict[str, Any] = {}
        for name, given in step.given():
            key = self._draft.key_of(table, given, name)
            base, found = self._draft.folder_for(table, key), given
            try:
                if (files := step.path_in(name, given, base)).startswith("@"):
                    found = given.removesuffix(files) + self._artifact(files[1:], step)
                elif files or not given:
                    where = _on_disk(files, step.role(name), base)
                    found = given.removesuffix(files) + where
                    if why := self._why_not(where, step.role(name)):
                        self.absent.setdefault(where, str(self._draft.fault(table, key, why)))
            except UserError as error:
                raise self._draft.fault(table, key, str(error)) from None
            single = isinstance(getattr(step, name), str)
            paths[name] = found if single else (*paths.get(name, ()), found)
        return step.model_copy(update=paths)

    def _artifact(self, reference: str, user: Step) -> str:
        if not (name := _named_by(reference, self._steps)):
            name = reference.partition("/")[0]
            raise UserError(f"there is no step '{name}'. {suggest(name, self._draft.tables)}")
        part, parts = reference[len(name) + 1 :], self._steps[name].parts()
        if parts and not part and not user.takes_whole_steps:
            raise UserError(f"name one part of '{name}', as in @{name}/{parts[0]}.")
        if part and part not in parts:
            raise UserError(f"'{name}' has no part '{part}'. {suggest(part, parts)}")
        return str(self.out / name / part)


def _on_disk(given: str, role: Role | None, base: Path) -> str:
    path = user_path(given)
    if (base / path).exists():
        return str(base / path)
    if given.startswith(SCHEME) or (role is Role.MODEL and is_hub_name(given)):
        return given
    return str(glob.escape(str(base)) / path)


def _why_not(given: str, role: Role | None) -> str:
    try:
        check_exists(given, role)
    except UserError as error:
        return str(error)
    return ""


def _in_order(draft: Draft, tables: dict[str, dict[str, Step]]) -> list[str]:
    """The tables as written, except that each comes after those that it uses."""
    owners = {name: table for table, steps in tables.items() for name in steps}
    order: list[str] = []

    def visit(table: str, users: list[str]) -> None:
        if table in users:
            raise draft.fault(table, "", f"steps use each other: {' -> '.join([*users, table])}.")
        if table not in order:
            given = (path for step in tables[table].values() for _, path in step.inputs())
            for used in (_named_by(path[1:], owners) for path in given if path.startswith("@")):
                if used and (used == table or owners[used] != table):
                    visit(owners[used], [*users, table])
            order.append(table)

    for table in tables:
        visit(table, [])
    return order
