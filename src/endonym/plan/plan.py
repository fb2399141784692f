"""`plan`: what a recipe has done, what it lacks, and what the rest will take. Nothing is run."""

import os
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, suppress
from io import StringIO
from typing import Any

from endonym.evaluate.steps import Eval, Suite
from endonym.pipeline.environment import is_installed, not_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.recipe import Recipe
from endonym.pipeline.schedule import is_finished
from endonym.pipeline.step import ShardedStep, Step
from endonym.plan import data_forecasts
from endonym.plan.context import Forecast, Outlook, Surveys, Unknown
from endonym.plan.render import told
from endonym.quality.steps import Quality
from endonym.release.steps import Export, Merge
from endonym.steps import open_recipe
from endonym.synth.steps import MixRows, Taught
from endonym.tokenizer.steps import ExtendTokenizer, TrainTokenizer
from endonym.train.steps import Ftpo, MineLoops, Rehearse, Sft, Train

Forecaster = Callable[[Any, Outlook], Forecast]


def plan_recipe(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    until: str | None = None,
) -> Outcome:
    """Forecast a recipe without running it. Each teacher is sent one small request.

    The `warnings` name unreadable files and doubtful licences. The `results` hold `ready`,
    `missing`, the totals, and the figures of each of the `steps`.
    """
    return told(forecast_recipe(open_recipe(recipe, out, overrides, until)))


def forecast_recipe(recipe: Recipe, surveys: Surveys | None = None) -> Outlook:
    """Find which steps are finished, and forecast each step from the forecasts before it."""
    outlook = Outlook(recipe, surveys)
    for name, step in recipe.steps.items():
        with suppress(UserError):
            if recipe.uses(name) <= outlook.finished and is_finished(recipe, name):
                outlook.finished.add(name)
        outlook.warnings = []
        outlook.forecasts[name] = forecast = _forecast(step, outlook)
        forecast.warnings[:0] = outlook.warnings
    return outlook


def _forecast(step: Step, outlook: Outlook) -> Forecast:
    if not_installed(step):
        return Forecast()
    try:
        with redirect_stderr(StringIO()):
            return _forecaster(step)(step, outlook)
    except Unknown:
        return Forecast()
    except UserError as error:
        return Forecast(fault=str(error))


def _forecaster(step: Step) -> Forecaster:
    """A kind of step that is not listed only reads results, and takes a moment."""
    known: dict[Any, Forecaster] = {
        Suite: data_forecasts.of_suite,
        MixRows: data_forecasts.of_mix,
        Taught | Quality: data_forecasts.of_teaching,
        ShardedStep: data_forecasts.of_corpus,
        Eval: lambda *_: Forecast(),  # of a server, whose pace is unknown
    }
    if step.needs() or isinstance(step, TrainTokenizer):
        if not is_installed("train"):
            raise Unknown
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
    return next(fitting, lambda *_: Forecast(1, 4e8, 1e5))
