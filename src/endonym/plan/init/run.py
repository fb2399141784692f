"""The `init` command: inspects the text and the machine, and writes a whole recipe."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from endonym.corpus.sort.steps import KINDS
from endonym.data.pairs import ENGLISH
from endonym.forecast.measure import measure_text
from endonym.forecast.units import format_bytes, format_count, format_duration
from endonym.pipeline.environment import how_to_install, is_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import atomic_write
from endonym.pipeline.hub import HUB_SCHEME, is_hub_name
from endonym.pipeline.manifest import Table
from endonym.pipeline.paths import user_path
from endonym.pipeline.progress import print_status
from endonym.pipeline.recipe_parser import RawRecipe
from endonym.pipeline.sources import RECIPE_FILE, find_source
from endonym.pipeline.workers import check_workers
from endonym.plan.init.hours import fit_to_hours, forecast_candidate
from endonym.plan.init.intake import MAX_CHARS, check_enough_text, list_collections, take_inventory
from endonym.plan.init.inventory import LanguageInventory
from endonym.plan.init.inventory_table import inventory_table
from endonym.plan.init.teacher import TeacherPlan, plan_teacher
from endonym.text.english import built_in_english
from endonym.text.languages import language_name, resolve_language

if TYPE_CHECKING:
    from endonym.plan.init.budget import Budget

StrPath = str | os.PathLike[str]
_GATHERED_BYTES_PER_TOKEN = 4  # that there is time to train on; filtering drops much of it
_MIN_GATHERED_BYTES, _MAX_GATHERED_BYTES = 20e6, 2e9


def init(
    languages: str | Sequence[str],
    text: StrPath | Sequence[StrPath] = (),
    out: StrPath | None = None,
    *,
    other_language: str | None = None,
    test: Sequence[StrPath] = (),
    english: Sequence[StrPath] = (),
    keep: str | Sequence[str] = (),
    base: StrPath | None = None,
    hours: float | None = None,
    teacher: StrPath | None = None,
    endpoint: str | None = None,
    model: str | None = None,
    key_variable: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    show: Callable[[Table], None] = lambda _: None,
) -> Path:
    """Write `out/recipe.toml` and return its path. `endonym init --help` explains each setting.

    `show` is called with each language's inventory.
    """
    if out is None:
        raise UserError("Give `out`, the folder to write the recipe in.")
    check_workers(workers)
    path = user_path(out) / RECIPE_FILE
    if path.exists() and not overwrite:
        raise UserError(f"{path} exists, and may hold your edits. Pass --overwrite to replace it.")
    if not is_installed("train"):
        raise UserError(how_to_install("init", "train"))
    from endonym.plan.init.budget import choose_base, make_budget  # this imports torch

    teacher_plan = plan_teacher(teacher, endpoint, model, key_variable, path.parent)
    for name in path_list(english):  # refuse what cannot be read
        measure_text(find_source(name, hashed=False))
    findings = take_inventory(
        path_list(languages), path_list(text), path_list(test), other_language
    )
    inventories = [found.language for found in findings]
    needs_long_context = bool(teacher_plan and teacher_plan.writes_replies)
    base_model = choose_base(os.fspath(base) if base else None, workers, needs_long_context)
    if not text and all(language.text.bytes for language in inventories):
        seconds = make_budget(inventories, base_model, hours, bool(english)).hours * 3600
        for found in findings:
            list_collections(found, _gather_limit(seconds / base_model.seconds_per_token))
    for found in findings:
        show(inventory_table(found))
        check_enough_text(found.language)
    _keep_test_fractions(inventories, path)
    warnings = [warning for language in inventories for warning in language.find_benchmarks()]
    kept_languages = _languages_to_keep(path_list(keep), inventories)

    def render(scale: float, notes: Sequence[str] = ()) -> str:
        budget = make_budget(inventories, base_model, hours, bool(english), scale)
        return render_recipe(
            path.parent,
            inventories,
            budget,
            kept_languages,
            path_list(english),
            teacher_plan and teacher_plan.within(scale * budget.hours * 3600),
            notes,
        )

    allowed_hours = make_budget(inventories, base_model, hours, bool(english)).hours
    if teacher_plan:  # Until it is timed, its steps have their full size.
        teacher_plan = teacher_plan.timed(forecast_candidate(render(1), path.parent, {}, workers))
    scale, overrun_warnings = fit_to_hours(render, path.parent, allowed_hours, workers)
    warnings += overrun_warnings
    with atomic_write(path) as file:
        file.write(render(scale, warnings).encode())
    for warning in warnings:
        print_status(f"Warning: {warning}")
    return path


def render_recipe(
    folder: Path,
    languages: list[LanguageInventory],
    budget: "Budget",
    kept_languages: Sequence[str],
    english: Sequence[str] = (),
    teacher: TeacherPlan | None = None,
    warnings: Sequence[str] = (),
) -> str:
    """Return the text of a recipe that will be written in `folder`."""
    english_passages = built_in_english(None)
    models = [budget.base, teacher.settings.get("teacher", "") if teacher else ""]
    return _load_template(folder, models).render(
        languages=languages,
        kinds=KINDS,
        max_chars=MAX_CHARS,
        budget=budget,
        english=english,
        kept_languages=kept_languages,
        english_passages=len(english_passages),
        english_bytes=len("".join(english_passages).encode()),
        teacher=teacher,
        warnings=[" ".join(warning.split()) for warning in warnings],
    )


def _languages_to_keep(names: list[str], languages: list[LanguageInventory]) -> list[str]:
    """Return what the base must not forget: English, the pairs' other language, and `names`."""
    from endonym.train.data.replay_prompts import common_words

    try:
        named = list(map(resolve_language, names))
    except ValueError as error:
        raise UserError(f"--keep: {error}") from None
    for code in named:
        if not common_words(code):
            raise UserError(
                f"The base cannot be prompted to write {language_name(code)}. Leave it out of "
                "--keep, and add real text in it to `replay` in the recipe."
            )
    others = [each.other_language for each in languages if common_words(each.other_language)]
    return list(dict.fromkeys([ENGLISH, *others, *named]))


def _gather_limit(tokens: float) -> int:
    """Return how many bytes to gather, if there is time to train on this many tokens."""
    size = min(max(_GATHERED_BYTES_PER_TOKEN * tokens, _MIN_GATHERED_BYTES), _MAX_GATHERED_BYTES)
    return int(float(f"{size:.1g}"))


def _keep_test_fractions(languages: list[LanguageInventory], recipe: Path) -> None:
    """Take each language's test fraction from the recipe that is being replaced, if it has one."""
    try:
        tables = RawRecipe.read(recipe).tables
    except UserError:
        return
    for language in languages:
        names = (f"{language.code}_split", "split", f"{language.step_prefix}split_pairs")
        split: dict[str, Any] = next((tables[name] for name in names if name in tables), {})
        if isinstance(fraction := split.get("test"), float):
            language.previous_test_fraction = fraction


def _load_template(folder: Path, models: list[str]) -> Template:
    """Load the template of a recipe that will be written in `folder`."""

    def recipe_path(path: str) -> str:
        """Make a path relative to the recipe, so that the two can be moved together."""
        if path.startswith(HUB_SCHEME) or (path in models and is_hub_name(path)):
            return path
        absolute = user_path(path).absolute()
        if Path.cwd() not in absolute.parents and user_path(path).is_absolute():
            return absolute.as_posix()
        relative = Path(os.path.relpath(absolute, folder.resolve())).as_posix()
        return relative if relative.startswith(".") else f"./{relative}"

    environment = Environment(
        loader=PackageLoader("endonym.plan.init", ""),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "toml": to_toml,
        "path": recipe_path,
        "count": format_count,
        "size": format_bytes,
        "duration": format_duration,
    }
    return environment.get_template("recipe.jinja")


def path_list(paths: StrPath | Sequence[StrPath]) -> list[str]:
    """Return one path or several as a list of strings."""
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def to_toml(value: Any) -> str:
    """Format a string, number or list as JSON, which is valid TOML. One name needs no list."""
    if not isinstance(value, str | int | float):
        value = list(value)
        if len(value) == 1 and isinstance(value[0], str):
            value = value[0]
    return json.dumps(value, ensure_ascii=False)
