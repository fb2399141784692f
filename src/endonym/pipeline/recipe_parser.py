"""A recipe as it was written, with its overrides. It can say where each mistake stands."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.sources import check_exists
from endonym.pipeline.step import Role, Step, complaints

Kinds = Mapping[str, type[Step]]


@dataclass
class Draft:
    path: Path
    text: str
    tables: dict[str, Any] = field(default_factory=dict)
    overridden: set[tuple[str, str]] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path) -> "Draft":
        check_exists(str(path), Role.DATA)
        try:
            draft = cls(path, path.read_text(encoding="utf-8-sig"))
            document = tomllib.loads(draft.text)
        except ValueError as error:
            raise UserError(f"{path} is not TOML in UTF-8: {error}") from None
        for key in document.keys() - {"steps"}:
            line = draft._line(rf"\[*\s*{re.escape(key)}\b", 0)
            raise UserError(f"{path}:{line}: a recipe has no '{key}'. {suggest(key, ['steps'])}")
        draft.tables = document.get("steps", {})
        if not draft.tables or not isinstance(draft.tables, dict):
            raise UserError(f"{path} has no steps. Each is a table such as [steps.corpus].")
        for name, table in draft.tables.items():
            if not isinstance(table, dict) or not re.fullmatch(r"\w[\w-]*", name):
                raise draft.fault(name, "", "a step is a table, named in letters, digits, _ and -.")
        return draft

    def override(self, assignment: str, kinds: Kinds) -> None:
        if not (parts := re.fullmatch(r"([^.=]+)\.([^=]+)=(.*)", assignment, re.DOTALL)):
            raise UserError(f"--set {assignment}: write it as step.field=value.")
        name, key, value = parts.groups()
        self.overridden.add((name, key))
        if name not in self.tables:
            raise self.fault(name, key, f"there is no such step. {suggest(name, self.tables)}")
        table, (*above, last) = self.tables[name], key.split(".")
        kind = kinds.get(str(table.get("use")))
        for part in above:
            if not isinstance(table := table.setdefault(part, {}), dict):
                raise self.fault(name, key, f"{part} is not a table.")
        if not value:
            table.pop(last, None)
            return
        # Pydantic reads one value from its text, so that `2024` can be a folder. Lists are TOML.
        holds = str(kind.model_fields[key].annotation) if kind and key in kind.model_fields else ""
        several = above or "tuple" in holds or "dict" in holds
        try:
            is_toml = value[0] in ("[{\"'" if several else "\"'")
            table[last] = tomllib.loads(f"value = {value}")["value"] if is_toml else value
        except tomllib.TOMLDecodeError:
            raise self.fault(name, key, 'a list is written as ["a", "b"] or [0.7, 0.3].') from None

    def declare(self, name: str, kinds: Kinds) -> Step:
        table = dict(self.tables[name])
        if not isinstance(use := table.pop("use", None), str):
            raise self.fault(name, "use", f"say which kind of step this is. {suggest('', kinds)}")
        if use not in kinds:
            raise self.fault(name, "use", f"there is no step '{use}'. {suggest(use, kinds)}")
        try:
            return kinds[use].model_validate(table)
        except ValidationError as error:
            faults = [self.fault(name, *complaint) for complaint in complaints(kinds[use], error)]
            raise UserError("\n".join(map(str, faults))) from None

    def key_of(self, name: str, given: str, likely: str) -> str:
        """The key under which a step's table has this input. A study's are in inner tables."""
        keys = [key for key, value in _values(self.tables[name]) if value == given]
        return likely if likely in keys or not keys else keys[0]

    def folder_for(self, name: str, key: str) -> Path:
        """Where a relative path under that key starts."""
        typed = (own for step, own in self.overridden if step == name)
        is_typed = any(f"{key}.".startswith(f"{own}.") for own in typed)
        return (Path() if is_typed else self.path.parent).resolve()

    def fault(self, step: str, key: str, message: str) -> UserError:
        name = f"{step}.{key}".rstrip(".")
        if (step, key) in self.overridden:
            return UserError(f"--set {name}: {message}")
        line = self._line(rf"\[\s*steps\.[\"']?{re.escape(step)}[\"']?\s*]", 0)
        line = self._line(rf"[\"']?{re.escape(key)}[\"']?\s*=", line) if line else line
        return UserError(f"{self.path}{f':{line}' if line else ''}: steps.{name}: {message}")

    def _line(self, pattern: str, table: int) -> int:
        """The line that starts with `pattern` in the table at line `table`, or else that line."""
        for number, line in enumerate(self.text.split("\n")[table:], table + 1):
            if re.match(pattern, line.strip()):
                return number
            if table and line.strip().startswith("["):
                break
        return table


def _values(found: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(found, dict):
        for name, value in found.items():
            yield from _values(value, f"{key}.{name}".lstrip("."))
    elif isinstance(found, list):
        for value in found:
            yield from _values(value, key)
    else:
        yield key, found
