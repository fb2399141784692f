"""Writes reference.md from the steps' own classes: `make reference`."""

import json
from pathlib import Path

from pydantic.fields import FieldInfo

from endonym.pipeline.step import Role, ShardedStep, Step
from endonym.steps import STEPS, STUDIES

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# Reference

Generated from the steps by `make reference`. A step's name is its command, and its `use` in a
recipe. A setting such as `max_bytes` is the option `--max-bytes`, and the first one is the
command's argument. Those marked ° change how the work is done and never its result. Every step also
takes `workers`°, the cores to use; those that a [cluster](clusters.md) can run take `scheduler`°
and `memory`° too. Studies are tables of a recipe only.
"""


def page() -> str:
    return "\n".join([OPENING, *map(section, (*STEPS, *STUDIES))])


def section(kind: type[Step]) -> str:
    inputs = kind.input_fields()
    names = [name for name in (*inputs, *kind.model_fields) if name not in ShardedStep.model_fields]
    rows = [row(kind, name) for name in dict.fromkeys(names)]
    call = f" In Python: `endonym.{kind.__name__}`." if kind in STEPS else ""
    cluster = " A cluster can run it." if issubclass(kind, ShardedStep) else ""
    head = [
        f"## {kind.kind}\n",
        f"{kind.__doc__}{call}{cluster}\n",
        "| Setting | Default | Meaning |",
    ]
    return "\n".join([*head, "|---|---|---|", *rows, ""])


def row(kind: type[Step], name: str) -> str:
    field, mark = kind.model_fields[name], "°" * (kind.role(name) is Role.RUNTIME)
    meaning = " ".join((field.description or "").split()).replace("|", r"\|")
    return f"| `{name}`{mark} | {default(field)} | {meaning} |"


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, (), {}) else f"`{json.dumps(value)}`"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
