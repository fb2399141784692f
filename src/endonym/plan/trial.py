"""A trial: every step of a recipe, with its real models and servers, on a sliver of the data."""

import math
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from endonym.corpus.steps import Ingest, Sample, Split
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.recipe import Recipe
from endonym.pipeline.schedule import missing_from, run_one
from endonym.pipeline.step import Step
from endonym.plan.units import duration
from endonym.steps import open_recipe
from endonym.train.steps import Sft, Train, Training, read_phase

FOLDER = "trial.work"
_BYTES = 1_000_000  # of each corpus
# The most that a setting of this name may be, in each kind of step.
_MOST: dict[str, dict[str, Any]] = {
    "ingest": {"max_bytes": _BYTES},
    "tokenizer train": {"vocab_size": 1000},
    "tokenizer extend": {"add": 64},
    "quality": {"sample": 50, "epochs": 1, "min_spearman": -1},
    "translate": {"limit": 4},
    "write passages": {"count": 2},
    "write precision": {"count": 2},
    "write tools": {"count": 2},
    "rehearse": {"count": 8},
    "loops": {"limit": 40, "max_tokens": 96},
    "ftpo": {"epochs": 1},
    "export": {"chunks": 1},
    "suite": {"items": 4, "replies": 4, "max_bytes": 1000},
    "eval": {"limit": 2, "max_bytes": 1000, "max_tokens": 16},
}


def try_recipe(
    recipe: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Iterable[str] = (),
    until: str | None = None,
) -> Outcome:
    """It works in a folder of its own below `out`. Its `results` say which steps `failed`."""
    trial = _slivers(open_recipe(recipe, os.path.join(out, FOLDER), overrides, until))  # noqa: PTH118
    if missing := missing_from(trial):
        raise UserError("\n".join(missing))
    rows: list[list[Any]] = []
    failed, untried = dict[str, str](), set[str]()
    for name, step in trial.steps.items():
        if trial.uses(name) & {*failed, *untried}:
            untried.add(name)
            rows.append([name, step.kind, "not tried", ""])
            continue
        try:
            rows.append(
                [name, step.kind, "ran", duration(run_one(trial, name, True).manifest.seconds)]
            )
        except UserError as error:
            failed[name] = str(error)
            rows.append([name, step.kind, "failed", ""])
    ran = len(rows) - len(failed) - len(untried)
    return Outcome(
        summary=f"{ran} of {len(rows)} steps ran on a sliver, in {trial.out}. "
        "Their scores mean nothing.",
        tables=[Table(title="Trial", columns=["step", "kind", "result", "time"], rows=rows)],
        results={"failed": failed},
    )


def _slivers(recipe: Recipe) -> Recipe:
    """A raw corpus goes through an ingest of its own, which reads only a little of it."""
    steps: dict[str, Step] = {}
    for name, step in recipe.steps.items():
        changes = _changes(step)
        if not isinstance(step, Ingest) and "corpus" in step.input_fields():
            changes["corpus"] = ()
            for number, path in enumerate(getattr(step, "corpus")):  # noqa: B009
                if not recipe.maker_of(path):
                    steps[own := f"{name}.input{number}"] = Ingest(corpus=path, max_bytes=_BYTES)
                    path = str(recipe.out / own)
                changes["corpus"] += (path,)
        steps[name] = step.model_copy(update=changes)
    return replace(recipe, steps=steps)


def _changes(step: Step) -> dict[str, Any]:
    limits = _MOST.get(step.kind, {})
    changes = {name: min(getattr(step, name) or most, most) for name, most in limits.items()}
    if isinstance(step, Split):
        changes = {name: max(getattr(step, name), 0.1) for name in step.parts()[1:]}
    if isinstance(step, Sample):
        changes = {"size": None, "like": step.like or step.corpus}
    if isinstance(step, Training):
        changes |= {"batch_tokens": step.context, "warmup": 1, "keep_checkpoints": 0}
    if isinstance(step, Train):  # enough rows for the rarest stream to get one
        lists = [step.weights or [1], *(read_phase(phase)[1] for phase in step.phases)]
        rarest = min(weight / sum(some) for some in lists for weight in some if weight)
        rows = max(4, math.ceil(1.5 / rarest) * len(lists))
        changes |= {
            "tokens": rows * step.context,
            "epochs": None,
            "flops": None,
            "max_epochs": None,
        }
    if isinstance(step, Sft):
        changes |= {"epochs": min(step.epochs, 1), "limit": 8}
    return changes
