"""The steps that train an update's model, export it, and compare it with the last one."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from endonym.data.corpus import GENERATED_ROWS_FILE, is_corpus
from endonym.evaluate.task.spec import parse_task_spec
from endonym.forecast.measure import measure_text
from endonym.forecast.text_stats import TextStats
from endonym.pipeline.sources import find_source
from endonym.plan.init.budget import EPOCHS, Base, epoch_tokens, make_budget
from endonym.plan.init.inventory import LanguageInventory
from endonym.plan.init.run import render_recipe
from endonym.plan.update.data_steps import DataSteps
from endonym.plan.update.learning_rate import update_learning_rate
from endonym.plan.update.tables import RecipeTables, Table, as_list, chosen_settings, parse_tables
from endonym.plan.update.version import (
    CONVERSATIONS,
    CORRECTIONS,
    PAIRS,
    PREFERENCES,
    REPLAY_GROUPS,
    TEXT,
    FinishedRun,
    Version,
    relative_path,
)
from endonym.text.languages import language_name

_FIELDS = {"corpus": (TEXT,), "pairs": (PAIRS,), "conversations": (CONVERSATIONS, CORRECTIONS)}
_MIN_SEQUENCES = 3  # of each input, so that rounding leaves it at least one
_FIRST_RUN_SETTINGS = (
    "kind_weights",
    "batch_tokens",
    "replay_share",
    "rank",
    "learning_rate",
    "unlikelihood",
)
"""What `init` may set for learning a language quickly. A small change uses the defaults."""
_STAGE_SHARE = 0.25
"""Each of two stages gets this part of the KL budget. The KL grows with the square of a change, so
two changes in the same direction then stay within it."""


def trained_inputs(groups: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the data that `train` learns from, by the name of its field."""
    return {
        field: [
            step
            for group, steps in groups.items()
            for step in steps
            if group.endswith(kinds) and group not in REPLAY_GROUPS
        ]
        for field, kinds in _FIELDS.items()
    }


def add_training(
    recipe: RecipeTables, data: DataSteps, version: Version, base: Base, hours: float | None
) -> dict[str, Table]:
    """Add `rehearse`, `train`, `dpo` and `merge`. Return `init`'s recipe for the same data."""
    everything, restarts = data.all_data(), bool(version.restart_reason)
    inputs, new = trained_inputs(everything), list(chain(*trained_inputs(data.new).values()))
    sizes = {
        step: _measure(recipe.location(step), field, version)
        for field in inputs
        for step in inputs[field]
    }
    budget = make_budget(list(sizes.values()), base, hours, has_english=True)
    tokens = {step: epoch_tokens(size, base.model) for step, size in sizes.items()}
    context = min(max(budget.context, version.context), budget.max_context)
    weights = _mix(tokens, new, budget.tokens, _MIN_SEQUENCES * context)
    if not restarts:
        budget = replace(budget, tokens=max(sum(weights), 20 * context))
    language = LanguageInventory(version.languages[0])
    template = parse_tables(
        render_recipe(recipe.folder, [language], budget, version.kept_languages)
    )

    recipe.section("The model" + (", trained again from the base" if restarts else ""))
    replay = as_list(template["adapted"]["replay"])
    replay += [step for group in REPLAY_GROUPS for step in everything.get(group, [])]
    # The last model has learned the old votes. DPO on them again would only widen their margins.
    preferences = (everything if restarts else data.new).get(PREFERENCES, [])
    trains, prefers = restarts or bool(new), bool(preferences)
    max_kl = version.max_kl * (_STAGE_SHARE if trains and prefers else 1)
    model = base.name
    if trains or prefers:
        recipe.add("rehearsed", template["rehearsed"] | {"model": model})
    if trains:
        table = template["adapted"] | inputs | {"base": model, "replay": replay, "context": context}
        # From the base, it needs the whole budget to learn the language, as the first version did.
        table["max_kl"] = version.max_kl if restarts else max_kl
        if not restarts:
            table |= dict.fromkeys(_FIRST_RUN_SETTINGS)
            # Held-out text cannot show what the corrections teach, so it must not end the run.
            table |= {
                "epochs": None,
                "tokens": sum(weights),
                "weights": weights,
                "early_stopping": False,
                "learning_rate": update_learning_rate(base, sum(weights), context),
            }
        model = recipe.add("adapted", table)
    if prefers:
        table = {"use": "dpo", "preferences": preferences, "base": model}
        table["test"] = list(filter(data.has_records, data.feedback_test or data.held_back[-1:]))
        table["test_fraction"] = 0  # `feedback` holds prompts back. The others were corrected too.
        table |= {key: template["adapted"].get(key) for key in ("eight_bit", "four_bit")}
        model = recipe.add("preferred", table | {"replay": replay, "max_kl": max_kl})
    # Rounding can erase a small change, so the merge is always checked on text.
    recipe.add("merged", {"use": "merge", "models": model, "validation": _test_texts(recipe, data)})
    return template


def _measure(path: str, field: str, version: Version) -> LanguageInventory:
    """Describe one input as `init` describes a language's data."""
    size, source = LanguageInventory(version.languages[0], tests=[path]), find_source(path)
    if field == "conversations":
        file_bytes = (source.path / GENERATED_ROWS_FILE).stat().st_size
        size.conversation_bytes = file_bytes / 2  # The rest is labels.
    elif field == "pairs":
        one_side = measure_text(source)
        size.pairs = TextStats(2 * one_side.bytes, one_side.rows, one_side.sample)
    else:
        size.text = measure_text(source)
    return size


def _mix(tokens: dict[str, float], new: list[str], most: float, least: int) -> list[int]:
    """Return the tokens to train on from each input.

    The new data is read `EPOCHS` times. As many tokens again are replayed from the old data, but
    none of it more than once, since the model has already learned it.
    """
    new_tokens = EPOCHS * sum(tokens[step] for step in new)
    old_tokens = sum(count for step, count in tokens.items() if step not in new)
    old_epochs = min(1, new_tokens / max(old_tokens, 1))
    scale = min(1, most / max(new_tokens + old_epochs * old_tokens, 1))
    return [
        max(least, round(scale * count * (EPOCHS if step in new else old_epochs)))
        for step, count in tokens.items()
    ]


def _test_texts(recipe: RecipeTables, data: DataSteps) -> list[str]:
    """Return the held-out corpora that are not pairs."""
    local = (step for step in data.held_out if Path(recipe.location(step)).is_absolute())
    sources = {step: find_source(recipe.location(step)) for step in local}
    return [
        step for step, source in sources.items() if is_corpus(source) and PAIRS not in source.name
    ]


def add_release(
    recipe: RecipeTables,
    data: DataSteps,
    previous: FinishedRun,
    version: Version,
    template: dict[str, Table],
) -> None:
    """Add the export, the scores of both versions on the old test sets, and the report."""
    recipe.section("The export, and the old version against the new")
    export = next(map(chosen_settings, previous.of_kind("export").values()), template["gguf"])
    if export.get("name") == "model":  # The first release gave every export this name.
        del export["name"]
    recipe.add(
        "gguf", export | {"model": "@merged", "corpus": trained_inputs(data.all_data())["corpus"]}
    )

    scores = []
    for number, table in enumerate(_evaluations(recipe, data, previous), 1):
        name = "scores" if number == 1 else f"scores_{number}"
        scores.append(recipe.add(f"old_{name}", table | {"model": str(previous.model)}))
        scores.append(recipe.add(f"new_{name}", table | {"model": "@merged"}))
    recipe.add("change", template["change"] | {"evaluations": scores})
    title = f"{', '.join(map(language_name, version.languages))}: the new version against the old"
    title += " (trained again from the base)" * bool(version.restart_reason)
    recipe.add("report", template["report"] | {"title": title})


def _evaluations(recipe: RecipeTables, data: DataSteps, previous: FinishedRun) -> list[Table]:
    """Return one evaluation for each list of tasks that the last version was scored on.

    Where there is none, or a task is gone, the held-out text is scored.
    """
    by_tasks: dict[tuple[str, ...], Table] = {}
    for table in previous.tables.values():
        if table.get("use") == "eval":
            by_tasks.setdefault(tuple(as_list(table["task"])), table)
    evaluations = []
    for old_specs, table in by_tasks.items():
        specs = [_kept_task(recipe, data, previous, spec) for spec in old_specs]
        texts = _test_texts(recipe, data) if None in specs else []
        evaluations.append(table | {"task": list(dict.fromkeys([*texts, *filter(None, specs)]))})
    return evaluations or [{"use": "eval", "task": [*_test_texts(recipe, data), "english-prose"]}]


def _kept_task(
    recipe: RecipeTables, data: DataSteps, previous: FinishedRun, spec: str
) -> str | None:
    """Return an old task as this recipe names it, or None if it is gone.

    A suite is made again, with its old settings, if a removal may have changed its test sets.
    """
    path = parse_task_spec(spec, previous.folder).path
    if not path or path.startswith("hf://"):
        return spec
    prefix, folder = spec.removesuffix(path), (previous.folder / path.removeprefix("@")).resolve()
    if not folder.exists():
        return None
    source, kept = find_source(str(folder)), data.kept.get(str(folder), str(folder))
    if source.manifest and source.manifest.kind == "suite":
        inputs: dict[str, list[str]] = {}
        for record in source.manifest.inputs:
            old = str((folder / record.path).resolve()) if record.path else record.name
            inputs.setdefault(record.field, []).append(data.kept.get(old, old))
        if any(step.startswith("@") for steps in inputs.values() for step in steps):
            inputs = {
                field: list(filter(data.has_records, steps)) for field, steps in inputs.items()
            }
            table = chosen_settings(source.manifest) | inputs
            return prefix + recipe.add(folder.name, table) if inputs["corpus"] else None
    return prefix + relative_path(kept, recipe.folder) if data.has_records(kept) else None
