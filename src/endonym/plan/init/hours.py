"""Shrinks the recipe that `init` writes until its plan fits the user's hours."""

from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from endonym.forecast.context import InputCache, PlanContext
from endonym.forecast.units import format_duration
from endonym.plan.plan import forecast_recipe
from endonym.plan.render import total_seconds
from endonym.steps import open_recipe

_MIN_SCALE = 0.1  # with less, the model would learn too little to be worth scoring
_MARGIN = 0.98
_MAX_SHRINK_FACTOR = 0.96  # every round shrinks the recipe at least this much


def fit_to_hours(
    render: Callable[[float], str], folder: Path, hours: float, workers: int | None = None
) -> tuple[float, list[str]]:
    """Return the scale at which `render` gives a recipe that fits, and a warning if none does.

    Loading, scoring and a teacher's requests do not shrink in proportion to training, so each
    candidate is forecast as `plan` would forecast it. The recipe's paths are relative to `folder`.
    """
    cache: InputCache = {}
    scale, allowed_seconds = 1.0, hours * 3600
    while True:
        context = forecast_candidate(render(scale), folder, cache, workers)
        seconds = total_seconds(context)
        if seconds <= allowed_seconds:
            return scale, []
        if scale == _MIN_SCALE:
            return scale, [_overrun_warning(context, seconds, allowed_seconds)]
        factor = min(_MARGIN * allowed_seconds / seconds, _MAX_SHRINK_FACTOR)
        scale = max(scale * factor, _MIN_SCALE)


def forecast_candidate(
    recipe_text: str, folder: Path, cache: InputCache, workers: int | None
) -> PlanContext:
    """Forecast a recipe as if none of it had run."""
    folder.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=folder, prefix=".") as file, TemporaryDirectory() as out:
        file.write(recipe_text.encode())
        file.flush()
        return forecast_recipe(open_recipe(file.name, out, workers=workers), cache)


def _overrun_warning(context: PlanContext, seconds: float, allowed_seconds: float) -> str:
    times = {name: forecast.seconds or 0 for name, forecast in context.forecasts.items()}
    slowest = sorted(times, key=lambda name: -times[name])[:3]
    listed = ", ".join(f"{name} ({format_duration(times[name])})" for name in slowest)
    return (
        f"This recipe takes about {format_duration(seconds)}, not "
        f"{format_duration(allowed_seconds)}, even with its steps at their smallest useful size. "
        f"The slowest are {listed}. Give more --hours, or a smaller --base."
    )
