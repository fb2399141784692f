"""Shrinks the recipe that `init` writes until its plan fits the user's hours."""

from collections.abc import Callable
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from endonym.plan.context import Outlook, Surveys
from endonym.plan.plan import forecast_recipe
from endonym.plan.render import total_seconds
from endonym.plan.units import duration
from endonym.steps import open_recipe

_SMALLEST_SCALE = 0.1  # with less, the model would learn too little to be worth scoring
_MARGIN = 0.95


def fit_to_hours(
    render: Callable[[float], str], folder: Path, hours: float
) -> tuple[float, list[str]]:
    """Return the scale at which `render` gives a recipe that fits, and a warning if none does.

    Loading, scoring and a teacher's requests do not shrink in proportion to training, so each
    candidate is forecast as `plan` would forecast it. The recipe's paths start from `folder`.
    """
    surveys: Surveys = {}
    scale, allowed = 1.0, hours * 3600
    while True:
        outlook = _forecast(render(scale), folder, surveys)
        if (seconds := total_seconds(outlook)) <= allowed:
            return scale, []
        if scale == _SMALLEST_SCALE:
            return scale, [_overrun(outlook, seconds, allowed)]
        scale = max(scale * min(_MARGIN * allowed / seconds, 0.85), _SMALLEST_SCALE)


def _forecast(text: str, folder: Path, surveys: Surveys) -> Outlook:
    """Forecast a recipe as if none of it had run."""
    folder.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=folder, prefix=".") as file, TemporaryDirectory() as out:
        file.write(text.encode())
        file.flush()
        return forecast_recipe(open_recipe(file.name, out), surveys)


def _overrun(outlook: Outlook, seconds: float, allowed: float) -> str:
    times = {name: forecast.seconds or 0 for name, forecast in outlook.forecasts.items()}
    longest = sorted(times, key=lambda name: -times[name])[:3]
    return (
        f"This recipe takes about {duration(seconds)}, not {duration(allowed)}, although its "
        "steps are as small as is useful. The longest are "
        f"{', '.join(f'{name} ({duration(times[name])})' for name in longest)}. "
        "Give more --hours, or a smaller --base."
    )
