"""`init`: looks at the text and the machine, and writes a recipe from corpus to GGUF."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from endonym.client.settings import checked_address, variable_name
from endonym.pipeline.environment import how_to_install, is_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import written_whole
from endonym.pipeline.hub import SCHEME, is_hub_name
from endonym.pipeline.paths import user_path
from endonym.pipeline.progress import say
from endonym.pipeline.recipe_parser import Draft
from endonym.pipeline.sources import RECIPE, find_source
from endonym.plan import units
from endonym.plan.init.hours import fit_to_hours
from endonym.plan.init.inventory import Holding, holdings
from endonym.plan.text_stats import Text, survey
from endonym.text.english import built_in_english

Place = str | os.PathLike[str]


def init(
    languages: str | Sequence[str],
    text: Place | Sequence[Place],
    out: Place,
    *,
    test: Sequence[Place] = (),
    english: Sequence[Place] = (),
    base: Place | None = None,
    hours: float | None = None,
    endpoint: str | None = None,
    model: str | None = None,
    key_variable: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write `out/recipe.toml`, and give its path. `endonym init --help` explains each setting."""
    path = user_path(out) / RECIPE
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists, and may hold your edits. Pass --overwrite to replace it.")
    if not is_installed("train"):
        raise UserError(how_to_install("init", "train"))
    from endonym.plan.init.budget import budget_for, choose_base

    teacher = _teacher(endpoint, model, key_variable)
    replays = [survey(find_source(given, hashed=False)) for given in _listed(english)]
    replay = sum(replays, Text()) if replays else None
    found = holdings(_listed(languages), _listed(text), _listed(test))
    _keep_test_fractions(found, path)
    warnings = [warning for holding in found for warning in holding.find_benchmarks()]
    chosen = choose_base(os.fspath(base) if base else None)
    template = _template(path.parent, chosen.name)
    passages = built_in_english(None)

    def render(scale: float, notes: Sequence[str] = ()) -> str:
        return template.render(
            languages=found,
            budget=budget_for(found, chosen, hours, replay, scale),
            english=_listed(english),
            english_passages=len(passages),
            english_bytes=len("".join(passages).encode()),
            teacher=teacher,
            warnings=[" ".join(note.split()) for note in notes],
        )

    scale, overrun = fit_to_hours(
        render, path.parent, budget_for(found, chosen, hours, replay).hours
    )
    with written_whole(path) as file:
        file.write(render(scale, [*warnings, *overrun]).encode())
    for warning in [*warnings, *overrun]:
        say(f"Warning: {warning}")
    return path


def _keep_test_fractions(found: list[Holding], recipe: Path) -> None:
    """Take each language's test fraction from the recipe that is being replaced, if it has one."""
    try:
        tables = Draft.read(recipe).tables
    except UserError:
        return
    for holding in found:
        split = tables.get(f"{holding.code}_split") or tables.get("split", {})
        if isinstance(fraction := split.get("test"), float):
            holding.earlier_held_share = fraction


def _template(folder: Path, base: str) -> Template:
    """Load the template of a recipe that will be written in `folder`."""

    def placed(given: str) -> str:
        """Return the path from the recipe's folder, so that both can move together."""
        if given.startswith(SCHEME) or (given == base and is_hub_name(given)):
            return given
        whole = user_path(given).absolute()
        if Path.cwd() not in whole.parents and user_path(given).is_absolute():
            return whole.as_posix()
        relative = Path(os.path.relpath(whole, folder.resolve())).as_posix()
        return f"./{relative}" if not relative.startswith(".") else relative

    templates = Environment(
        loader=PackageLoader("endonym.plan.init", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        "toml": _toml,
        "placed": placed,
        "count": units.count_of,
        "size": units.size,
        "duration": units.duration,
    }
    return templates.get_template("recipe.jinja")


def _teacher(endpoint: str | None, model: str | None, key_variable: str | None) -> dict[str, str]:
    if not endpoint and (model or key_variable):
        raise UserError("A teacher's model and key need its --endpoint.")
    try:
        named = {
            "endpoint": endpoint and checked_address(endpoint),
            "model": model,
            "key_variable": key_variable and variable_name(key_variable),
        }
    except ValueError as error:
        raise UserError(f"The teacher: {error}") from None
    return {name: value for name, value in named.items() if value}


def _listed(given: Place | Sequence[Place]) -> list[str]:
    places = [given] if isinstance(given, str | os.PathLike) else given
    return [os.fspath(place) for place in places]


def _toml(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's too. A list of one name is just that name."""
    value = value if isinstance(value, str | int | float) else list(value)
    alone = isinstance(value, list) and len(value) == 1 and isinstance(value[0], str)
    return json.dumps(value[0] if alone else value, ensure_ascii=False)
