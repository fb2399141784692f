"""`plan`: what a recipe has done, what it lacks, and what the rest will take. Nothing is run."""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, suppress
from io import StringIO
from typing import Any

from endonym.evaluate.steps import Eval, Suite
from endonym.pipeline.environment import is_installed, not_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import Folder
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.recipe import Recipe
from endonym.pipeline.runner import finished
from endonym.pipeline.schedule import missing_from
from endonym.pipeline.step import ShardedStep, Step
from endonym.plan import data_forecasts
from endonym.plan.fetches import fetches
from endonym.plan.outlook import Forecast, Outlook, Unknown
from endonym.plan.units import duration, size
from endonym.quality.steps import Quality
from endonym.release.steps import Export, Merge
from endonym.steps import open_recipe
from endonym.synth.steps import MixRows, Taught
from endonym.tokenizer.steps import ExtendTokenizer, TrainTokenizer
from endonym.train.steps import Ftpo, MineLoops, Rehearse, Sft, Train

Forecaster = Callable[[Any, Outlook], Forecast]
_MIX = ["step", "stream", "tokens", "trained on", "share", "epochs"]
_STARTING = 8  # seconds, to import torch and transformers


def plan_recipe(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    until: str | None = None,
) -> Outcome:
    """Its `results` hold `ready`, `missing`, the totals, and the figures of each of the `steps`."""
    found = open_recipe(recipe, out, overrides, until)
    outlook = Outlook(found)
    for name, step in found.steps.items():
        with suppress(UserError):
            if found.uses(name) <= outlook.finished and finished(step, found.out / name):
                outlook.finished.add(name)
        outlook.forecasts[name] = _forecast(step, outlook)
    return _told(found, outlook)


def _forecast(step: Step, outlook: Outlook) -> Forecast:
    if not_installed(step):
        return Forecast()
    try:
        with redirect_stderr(StringIO()):
            return _forecaster(step)(step, outlook)
    except Unknown:
        return Forecast()
    except UserError as error:
        return Forecast(faults=[str(error)])


def _forecaster(step: Step) -> Forecaster:
    """A kind of step that is not listed only reads results, and takes a moment."""
    known: dict[Any, Forecaster] = {
        Suite: data_forecasts.of_suite,
        MixRows: data_forecasts.of_mix,
        Taught | Quality: data_forecasts.of_teaching,
        ShardedStep: data_forecasts.of_corpus,
    }
    if step.needs() or (isinstance(step, TrainTokenizer) and is_installed("train")):
        from endonym.plan import model_forecasts, training_forecasts

        known |= {
            TrainTokenizer: model_forecasts.of_tokenizer,
            ExtendTokenizer: model_forecasts.of_extension,
            Rehearse: model_forecasts.of_rehearsal,
            Train: training_forecasts.of_train,
            Sft: training_forecasts.of_sft,
            MineLoops: model_forecasts.of_mining,
            Ftpo: training_forecasts.of_ftpo,
            Merge: model_forecasts.of_merge,
            Export: model_forecasts.of_export,
            Eval: model_forecasts.of_eval,
        }
    fitting = (forecaster for kind, forecaster in known.items() if isinstance(step, kind))
    return next(fitting, lambda *_: Forecast() if isinstance(step, Eval) else Forecast(1, 4e8, 1e5))


def _told(recipe: Recipe, outlook: Outlook) -> Outcome:
    left = {name: one for name, one in outlook.forecasts.items() if name not in outlook.finished}
    seconds = sum(one.seconds or 0 for one in left.values())
    seconds += _STARTING * any(recipe.steps[name].needs() for name in left)
    memory = max((one.memory or 0 for one in left.values()), default=0)
    disk = sum(one.disk or 0 for one in left.values())
    costs = [one.cost for one in left.values() if one.cost is not None]

    faults = {
        fault: f"{name}: {fault}" for name, one in reversed(left.items()) for fault in one.faults
    }
    missing = [*missing_from(recipe), *reversed(faults.values())]
    place = next(path for path in (recipe.out, *recipe.out.parents) if path.exists())
    if disk > (free := shutil.disk_usage(place).free):
        missing.append(f"This needs {size(disk)} of disk, and {place} has {size(free)} free.")

    summary = f"{len(outlook.finished)} of {len(recipe.steps)} steps are finished."
    if unknown := sum(one.seconds is None for one in left.values()):
        summary += f" {unknown} cannot be foreseen until their inputs are there."
    if len(left) > unknown:
        summary += f" The {'others' if unknown else 'rest'} take about {duration(seconds)}, "
        summary += f"{size(memory)} of memory and {size(disk)} of disk"
        summary += f", and cost {sum(costs):,.2f}." if costs else "."
    mix = [[name, *row] for name, one in left.items() for t in one.tables for row in t.rows]
    tables = [
        _steps(recipe, outlook),
        Table(
            title="Tokens, if the steps before keep all their text",
            columns=_MIX,
            rows=[row for row in mix if not re.search(r"seed[1-9]\d*$", str(row[0]))],
        ),
        fetches(recipe, left),
    ]
    figures = ("seconds", "memory", "disk", "cost")
    totals = dict(zip(figures, (seconds, memory, disk, sum(costs)), strict=True))
    steps = {name: {key: getattr(one, key) for key in figures} for name, one in left.items()}
    return Outcome(
        summary=summary,
        tables=[table for table in tables if table.rows],
        results={"ready": not missing, "missing": missing, **totals, "steps": steps},
    )


def _steps(recipe: Recipe, outlook: Outlook) -> Table:
    """A study has one row, for all that it stands for."""
    tables: dict[str, list[str]] = {}
    for name in recipe.steps:
        tables.setdefault(name.partition(".")[0], []).append(name)
    rows: list[list[Any]] = []
    for table, names in tables.items():
        left = [outlook.forecasts[name] for name in names if name not in outlook.finished]
        state = "begun" if Folder(recipe.out / table).begun() or len(left) < len(names) else "to do"
        rows.append([table, recipe.steps[table].kind, state if left else "finished"])
        for figure, joined, said in (
            ("seconds", sum, duration),
            ("memory", max, size),
            ("disk", sum, size),
        ):
            values = [getattr(one, figure) for one in left]
            rows[-1].append("?" if None in values else said(joined(values)) if left else "")
        rows[-1].append(
            " ".join(
                f"{one.note}{'' if one.cost is None else f': {one.cost:,.2f}'}" for one in left
            ).strip()
        )
    columns = ["step", "kind", "state", "time", "memory", "disk", "teacher"]
    wanted = len(columns) - (not any(row[-1] for row in rows))
    return Table(title="Steps", columns=columns[:wanted], rows=[row[:wanted] for row in rows])
