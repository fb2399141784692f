"""Runs a recipe's steps in order, and a study's side by side."""

import io
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager, redirect_stderr
from itertools import groupby
from pathlib import Path

from endonym.pipeline.environment import not_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import Folder
from endonym.pipeline.hub import SCHEME, is_hub_name
from endonym.pipeline.progress import progress, say
from endonym.pipeline.recipe import Recipe
from endonym.pipeline.runner import Artifact, check_replaceable, finished, run
from endonym.pipeline.step import Seat, Step
from endonym.pipeline.workers import processes

Done = Iterator[tuple[str, Artifact]]


def missing_from(recipe: Recipe) -> list[str]:
    """Describe each file, extra, program, key and server that the recipe needs and lacks.

    Each server gets one real request, so that a wrong key or model shows before hours of
    training. A step that already has a result may not need these again, and is not checked.
    """
    remote = [path for path in recipe.absent if path.startswith(SCHEME) or is_hub_name(path)]
    found = [fault for path, fault in recipe.absent.items() if path not in remote[1:]]
    found += [f"The Hub did not give these either: {', '.join(remote[1:])}."] if remote[1:] else []
    found += next(filter(None, map(not_installed, recipe.steps.values())), [])
    for name, step in recipe.steps.items():
        if not Folder(recipe.out / name).manifest():
            found += step.lacks() or step.check_servers()
    return list(dict.fromkeys(found))


def run_steps(recipe: Recipe, overwrite: bool) -> Done:
    """Each step's artifact, as it is finished. All that is missing is told before the first."""
    if missing := missing_from(recipe):
        raise UserError("\n".join(missing))
    for name in recipe.steps:
        Folder(recipe.out / name).check_ours()
    for study, some in groupby(recipe.steps, recipe.studies.get):
        names, seats = list(some), []
        if study in recipe.steps:
            with _as_step(study):
                seats = recipe.steps[study].seats(_ready(recipe, names))
        if len(seats) > 1:
            yield from _side_by_side(recipe, names, seats, overwrite)
        else:
            yield from ((name, run_one(recipe, name, overwrite)) for name in names)


def run_one(recipe: Recipe, name: str, overwrite: bool) -> Artifact:
    step, number = recipe.steps[name], list(recipe.steps).index(name) + 1
    say(f"[{number}/{len(recipe.steps)}] {name} ({step.kind})")
    with _as_step(name):
        underlies = _trained_on(recipe, name)
        return run(step, recipe.out / name, overwrite=overwrite, underlies=underlies)


def refusal(recipe: Recipe, name: str, inputs_finished: bool) -> str | None:
    """Say why `run` would refuse to write this step's folder, or return None if it would not."""
    step, folder = recipe.steps[name], Folder(recipe.out / name)
    try:
        folder.check_ours()
        if inputs_finished:
            check_replaceable(step, folder.path, _trained_on(recipe, name))
        elif step.costly and (folder.manifest() or folder.checkpoint.exists()):
            return (
                f"{folder.path} holds a training run, and its inputs will be made again. If they "
                "differ, pass --overwrite to train again, or choose another folder."
            )
    except UserError as error:
        return str(error)
    return None


def is_finished(recipe: Recipe, name: str) -> bool:
    folder = recipe.out / name
    return folder.exists() and bool(finished(recipe.steps[name], folder, _trained_on(recipe, name)))


@contextmanager
def _as_step(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"step '{name}': {error}") from None


def _trained_on(recipe: Recipe, name: str) -> list[str]:
    """The training runs that stand on this step. A new split would put their test set in doubt."""
    below = [name]
    for later in list(recipe.steps)[list(recipe.steps).index(name) :]:
        below += [later] if recipe.uses(later).intersection(below) else []
    folders = {n: Folder(recipe.out / n) for n in below[1:] if recipe.steps[n].costly}
    return [later for later, f in folders.items() if f.manifest() or f.checkpoint.exists()]


def _ready(recipe: Recipe, names: list[str]) -> list[Step]:
    """Those that are still to run, and that wait for none of the others."""
    free = (name for name in names if not recipe.uses(name).intersection(names))
    return [recipe.steps[n] for n in free if not is_finished(recipe, n)]


def _side_by_side(recipe: Recipe, names: list[str], seats: list[Seat], overwrite: bool) -> Done:
    """Each seat is a process that stays, so it imports and compiles once."""
    say(f"{len(names)} steps of {recipe.studies[names[0]]}, {len(seats)} at a time")
    waiting = {name: recipe.uses(name).intersection(names) for name in names}
    running: dict[Future[Artifact], tuple[str, tuple[Seat, Executor]]] = {}
    done: dict[str, Artifact] = {}
    with ExitStack() as stack:
        free = [(seat, stack.enter_context(processes(1, seat.environment))) for seat in seats]
        advance = stack.enter_context(progress("Runs", len(names)))
        while waiting or running:
            for name in [name for name in waiting if waiting[name] <= done.keys()][: len(free)]:
                del waiting[name]
                seat, pool = free.pop()
                own = {k: v for k, v in seat.fields.items() if hasattr(recipe.steps[name], k)}
                step = recipe.steps[name].model_copy(update=own)
                work = pool.submit(_run_quietly, step, recipe.out / name, overwrite)
                running[work] = name, (seat, pool)
            for work in wait(running, return_when=FIRST_COMPLETED).done:
                name, place = running.pop(work)
                with _as_step(name):
                    done[name] = work.result()
                free.append(place)
                advance()
    return ((name, done[name]) for name in names)


def _run_quietly(step: Step, out: Path, overwrite: bool) -> Artifact:
    """Its progress is in its own logs."""
    with redirect_stderr(io.StringIO()):
        return run(step, out, overwrite=overwrite)
