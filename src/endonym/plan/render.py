"""Adds up a recipe's forecasts, and lays them out as a summary and tables."""

import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from endonym.forecast.context import PlanContext
from endonym.forecast.result import Forecast
from endonym.forecast.units import format_bytes, format_duration
from endonym.pipeline.folder import ArtifactFolder
from endonym.pipeline.manifest import StepResult, Table
from endonym.pipeline.recipe import Recipe, table_of
from endonym.pipeline.schedule import overwrite_error, preflight_errors
from endonym.plan.downloads import downloads_table

_IMPORT_SECONDS = 8  # for torch and transformers
_FIGURES: dict[str, tuple[Callable[..., float], Callable[[float], str]]] = {
    "seconds": (sum, format_duration),
    "memory": (max, format_bytes),
    "disk": (sum, format_bytes),
}
"""For each figure of a forecast: how to combine it over several steps, and how to format it."""
_LATER_SEED = re.compile(r"\.seed[1-9]\d*$")


def total_seconds(context: PlanContext) -> float:
    """Return the time that the unfinished steps will take, as far as it is known."""
    remaining = context.unfinished()
    imports_torch = any(context.recipe.steps[name].required_extra() for name in remaining)
    step_seconds = sum(forecast.seconds or 0 for forecast in remaining.values())
    return step_seconds + (_IMPORT_SECONDS if imports_torch else 0)


def render_plan(context: PlanContext) -> StepResult:
    """Summarise the forecasts of the unfinished steps, and list all that would stop the run."""
    recipe, remaining = context.recipe, context.unfinished()
    forecasts = remaining.values()
    totals = {
        "seconds": total_seconds(context),
        "memory": max((forecast.memory or 0 for forecast in forecasts), default=0),
        "disk": sum(forecast.disk or 0 for forecast in forecasts),
        "cost": sum(forecast.cost or 0 for forecast in forecasts),
    }
    steps = {
        name: {key: getattr(forecast, key) for key in totals}
        for name, forecast in remaining.items()
    }
    missing = [*preflight_errors(recipe), *_errors(recipe, remaining, totals["disk"])]
    warnings = (warning for forecast in forecasts for warning in forecast.warnings)
    tables = [
        _steps_table(recipe, remaining),
        _mix_table(remaining),
        downloads_table(recipe, remaining),
    ]
    return StepResult(
        summary=_summary(context, totals),
        warnings=list(dict.fromkeys(warnings)),
        tables=[table for table in tables if table.rows],
        results={"ready": not missing, "missing": missing, **totals, "steps": steps},
    )


def _summary(context: PlanContext, totals: dict[str, float]) -> str:
    remaining = context.unfinished()
    summary = f"{len(context.finished)} of {len(context.recipe.steps)} steps are finished."
    if unknown := sum(forecast.seconds is None for forecast in remaining.values()):
        summary += f" {unknown} cannot be estimated until their inputs are available."
    if len(remaining) > unknown:
        summary += (
            f" The {'others' if unknown else 'rest'} take about "
            f"{format_duration(totals['seconds'])}, {format_bytes(totals['memory'])} of memory "
            f"and {format_bytes(totals['disk'])} of disk"
        )
        summary += f", and cost {totals['cost']:,.2f}." if totals["cost"] else "."
    return summary


def _errors(recipe: Recipe, remaining: dict[str, Forecast], disk: float) -> Iterator[str]:
    """Yield each error that the run would meet, once, under the first step that would meet it."""
    first_step: dict[str, str] = {}
    for name, forecast in remaining.items():
        if forecast.error:
            first_step.setdefault(forecast.error, name)
    for name in remaining:  # the run stops at the first step that may not replace its folder
        inputs_finished = not recipe.dependencies(name).intersection(remaining)
        if reason := overwrite_error(recipe, name, inputs_finished):
            first_step.setdefault(reason, name)
            break
    yield from (f"{name}: {error}" for error, name in first_step.items())
    folder = next(path for path in (recipe.out, *recipe.out.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if disk > free:
        yield (
            f"This needs {format_bytes(disk)} of disk, but {folder} has {format_bytes(free)} "
            "free. Free some space, or choose another --out."
        )


def _steps_table(recipe: Recipe, remaining: dict[str, Forecast]) -> Table:
    """Give each table of the recipe a row. A study's runs are counted as if they ran in turn."""
    rows: list[list[Any]] = []
    for table in dict.fromkeys(map(table_of, recipe.steps)):
        names = [name for name in recipe.steps if table_of(name) == table]
        forecasts = [remaining[name] for name in names if name in remaining]
        if not forecasts:
            state = "finished"
        elif len(forecasts) < len(names) or ArtifactFolder(recipe.out / table).is_in_progress():
            state = "started"
        else:
            state = "to do"
        figures = [_format_figure(key, forecasts) for key in _FIGURES]
        teacher_usage = "".join(forecast.teacher_usage for forecast in forecasts)
        rows.append([table, recipe.steps[names[-1]].kind, state, *figures, teacher_usage])
    columns = ["step", "kind", "state", "time", "memory", "disk", "teacher"]
    if not any(row[-1] for row in rows):
        columns, rows = columns[:-1], [row[:-1] for row in rows]
    return Table(title="Steps", columns=columns, rows=rows)


def _format_figure(key: str, forecasts: list[Forecast]) -> str:
    values = [getattr(forecast, key) for forecast in forecasts]
    if None in values:
        return "?"
    combine, format_value = _FIGURES[key]
    return format_value(combine(values)) if values else ""


def _mix_table(remaining: dict[str, Forecast]) -> Table:
    """List each training run's data sources. For a study, only the first seed's runs are listed."""
    rows: list[list[Any]] = [
        [name, source, unique, trained, fraction, trained / unique if unique else None]
        for name, forecast in remaining.items()
        for source, unique, trained, fraction in forecast.streams
        if not _LATER_SEED.search(name)
    ]
    return Table(
        title="Training tokens, including any duplicates that are yet to be removed",
        columns=["step", "data source", "tokens", "trained on", "fraction", "epochs"],
        rows=rows,
    )
