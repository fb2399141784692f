"""A recipe's forecasts, added up and laid out."""

import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from endonym.pipeline.folder import Folder
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.recipe import Recipe, table_of
from endonym.pipeline.schedule import missing_from, refusal
from endonym.plan.context import Forecast, Outlook
from endonym.plan.downloads import fetches
from endonym.plan.units import duration, size

_STARTING = 8  # seconds, to import torch and transformers
_FIGURES: dict[str, tuple[Callable[..., float], Callable[[float], str]]] = {
    "seconds": (sum, duration),
    "memory": (max, size),
    "disk": (sum, size),
}


def total_seconds(outlook: Outlook) -> float:
    """Return the time that the unfinished steps will take, as far as it is known."""
    left = outlook.unfinished()
    starting = _STARTING * any(outlook.recipe.steps[name].needs() for name in left)
    return starting + sum(forecast.seconds or 0 for forecast in left.values())


def told(outlook: Outlook) -> Outcome:
    recipe = outlook.recipe
    left = outlook.unfinished()
    steps = {n: {key: getattr(one, key) for key in (*_FIGURES, "cost")} for n, one in left.items()}
    totals = {
        key: joined([0, *(one[key] or 0 for one in steps.values())])
        for key, (joined, _) in _FIGURES.items()
    }
    totals["seconds"] = total_seconds(outlook)
    totals["cost"] = sum(one.cost or 0 for one in left.values())

    summary = f"{len(outlook.finished)} of {len(recipe.steps)} steps are finished."
    if unknown := sum(one.seconds is None for one in left.values()):
        summary += f" {unknown} cannot be foreseen until their inputs are there."
    if len(left) > unknown:
        summary += (
            f" The {'others' if unknown else 'rest'} take about {duration(totals['seconds'])}, "
            f"{size(totals['memory'])} of memory and {size(totals['disk'])} of disk"
        )
        summary += f", and cost {totals['cost']:,.2f}." if totals["cost"] else "."
    missing = [*missing_from(recipe), *_faults(recipe, left, totals["disk"])]
    tables = [_steps(outlook, left), _mix(left), fetches(recipe, left)]
    return Outcome(
        summary=summary,
        warnings=list(dict.fromkeys(warning for one in left.values() for warning in one.warnings)),
        tables=[table for table in tables if table.rows],
        results={"ready": not missing, "missing": missing, **totals, "steps": steps},
    )


def _faults(recipe: Recipe, left: dict[str, Forecast], disk: float) -> Iterator[str]:
    first: dict[str, str] = {}
    for name, one in left.items():
        if one.fault:
            first.setdefault(one.fault, name)
    for name in left:  # the run stops at the first of these
        inputs_finished = not recipe.uses(name).intersection(left)
        if reason := refusal(recipe, name, inputs_finished):
            first.setdefault(reason, name)
            break
    yield from (f"{name}: {fault}" for fault, name in first.items())
    place = next(path for path in (recipe.out, *recipe.out.parents) if path.exists())
    if disk > (free := shutil.disk_usage(place).free):
        yield f"This needs {size(disk)} of disk, and {place} has {size(free)} free."


def _steps(outlook: Outlook, left: dict[str, Forecast]) -> Table:
    """A study has one row, for all that it stands for, as if its runs took turns."""
    recipe, rows = outlook.recipe, list[list[Any]]()
    for table in dict.fromkeys(map(table_of, recipe.steps)):
        names = [name for name in recipe.steps if table_of(name) == table]
        some = [left[name] for name in names if name in left]
        begun = Folder(recipe.out / table).begun() or len(some) < len(names)
        state = "finished" if not some else "begun" if begun else "to do"
        rows.append([table, recipe.steps[names[-1]].kind, state])
        for key, (joined, said) in _FIGURES.items():
            values = [getattr(one, key) for one in some]
            rows[-1].append("?" if None in values else said(joined(values)) if some else "")
        rows[-1].append("".join(one.asks for one in some))
    columns = ["step", "kind", "state", "time", "memory", "disk", "teacher"]
    wanted = len(columns) - (not any(row[-1] for row in rows))
    return Table(title="Steps", columns=columns[:wanted], rows=[row[:wanted] for row in rows])


def _mix(left: dict[str, Forecast]) -> Table:
    """Of a study's runs, only the first seed's."""
    rows: list[list[Any]] = [
        [name, stream, unique, trained, share, trained / unique if unique else None]
        for name, one in left.items()
        for stream, unique, trained, share in one.streams
        if not re.search(r"\.seed[1-9]\d*$", name)
    ]
    columns = ["step", "stream", "tokens", "trained on", "share", "epochs"]
    return Table(
        title="Tokens, counting any copies that are yet to be removed", columns=columns, rows=rows
    )
