"""The `update` command: write the recipe of a model's next version, and run it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from endonym.checks.removal.record import RECORD_FILE
from endonym.checks.removal.request import Request
from endonym.corpus.removal.trace import make_request
from endonym.data.feedback_store import FeedbackStore
from endonym.model.gguf.llama_cpp import missing_llama_programs
from endonym.pipeline.digests import digest
from endonym.pipeline.environment import how_to_install, is_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import atomic_write
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.paths import user_path
from endonym.pipeline.progress import print_status
from endonym.pipeline.runner import Artifact
from endonym.pipeline.schedule import run_steps
from endonym.pipeline.sources import RECIPE_FILE, find_source
from endonym.pipeline.workers import check_workers
from endonym.plan.init.intake import Findings, take_inventory
from endonym.plan.init.inventory_table import inventory_table
from endonym.plan.init.run import StrPath, path_list, render_recipe
from endonym.plan.update.data_steps import FEEDBACK, DataSteps
from endonym.plan.update.removals import check_base, erased_votes, resolve_removals
from endonym.plan.update.tables import RecipeTables, parse_tables
from endonym.plan.update.version import PREFERENCES, VERSION_FILE, FinishedRun, Version
from endonym.steps import open_recipe

Names = str | Sequence[str]
_HEADER = "Written by `endonym update`. After you edit it, run it with `endonym run`."


def update(
    run: StrPath,
    out: StrPath,
    *,
    text: StrPath | Sequence[StrPath] = (),
    feedback: StrPath | None = None,
    source: Names = (),
    id: Names = (),
    where: Names = (),
    url: Names = (),
    lists: StrPath | Sequence[StrPath] = (),
    base: StrPath | None = None,
    max_kl: float | None = None,
    hours: float | None = None,
    until: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    show: Callable[[Artifact | StepResult], None] = lambda _: None,
) -> dict[str, Artifact]:
    """Make the next version of `run` in `out`, and return each step's artifact by name.

    `endonym update --help` explains each setting. `show` is called with each result as it comes.
    """
    check_workers(workers)
    if not is_installed("train"):
        raise UserError(how_to_install("update", "train"))
    previous, folder = FinishedRun(user_path(run).resolve()), user_path(out).resolve()
    request, texts = make_request(source, id, where, url, lists), path_list(text)
    votes = user_path(feedback).resolve() if feedback else None
    _check_folders(previous, folder)
    if votes:
        request |= erased_votes(previous, votes)
    if not until and (missing := missing_llama_programs("llama-quantize", "llama-server")):
        raise UserError(missing[0])
    languages, other = previous.version.languages, previous.version.other_language
    findings = take_inventory(languages, texts, [], other) if texts else []
    inputs = [path for found in findings for path in found.language.inputs]
    contents = [find_source(path).digest for path in (str(previous.model), *inputs)]
    arguments = digest([contents, bool(votes), request.entries(), str(base), max_kl, hours])
    runner = _Runner(folder, workers, overwrite, show)

    version = Version.load(folder)
    if not version or version.arguments != arguments or overwrite:
        if version and not overwrite:
            raise UserError(
                f"{folder} holds an update with other inputs or settings. Choose another --out, or "
                "pass --overwrite to replace it."
            )
        removal, reason = resolve_removals(previous, request, inputs, folder, workers)
        version = replace(previous.version, arguments=arguments, restart_reason=reason)
        version.max_kl = max_kl or version.max_kl
        if base:
            is_local = user_path(base).exists()
            version.base = str(user_path(base).resolve()) if is_local else os.fspath(base)
            version.restart_reason = reason or "Another base was given."
        if not (findings or votes or request or version.restart_reason):
            raise UserError(
                "There is nothing to update with. Give --text, --feedback or a removal request."
            )
        if request.votes:
            print_status(f"Leaving out {len(request.votes):,} votes whose raters were erased.")
        if version.restart_reason:
            check_base(version.base, removal, workers)
            print_status(_restart_message(version))
        if removal.request:
            removal.save(folder / RECORD_FILE)
        _write_recipe(previous, version, findings, votes, bool(request), hours, runner)
    artifacts = runner.run(until)
    if votes and FEEDBACK in artifacts:
        _mention_later_votes(votes, artifacts[FEEDBACK])
    if not until:
        show(_summary(version, previous, request, out))
    return artifacts


def _check_folders(previous: FinishedRun, out: Path) -> None:
    """Refuse an output folder in which an earlier version, or any other run, could be changed."""
    if out.is_relative_to(previous.folder) or previous.folder.is_relative_to(out):
        raise UserError(
            f"--out must be a new folder beside {previous.folder}, and not inside it or above it, "
            "so that the old version stays as it is."
        )
    for parent in out.parents:
        if (parent / VERSION_FILE).exists() or (parent / "adapted/manifest.json").exists():
            raise UserError(f"--out is inside the version {parent}. Choose a new folder beside it.")
    if any(Path(path).is_relative_to(out) for path in previous.inputs()) or not _is_free(out):
        raise UserError(
            f"{out} already holds an earlier version or other files. Choose a new folder as --out."
        )


def _is_free(out: Path) -> bool:
    """Return whether a folder is new, or holds only what `update` wrote."""
    if not out.is_dir():
        return not out.exists()
    if (recipe := out / RECIPE_FILE).is_file():
        return _HEADER.encode() in recipe.read_bytes()
    return all(path.name == RECORD_FILE for path in out.iterdir())


class _Runner:
    """Runs the recipe as far as it has been written, and shows each step's result once."""

    def __init__(
        self,
        folder: Path,
        workers: int | None,
        overwrite: bool,
        show: Callable[[Artifact | StepResult], None],
    ) -> None:
        self.folder, self.workers, self.show = folder, workers, show
        self._overwrite, self._shown = overwrite, set[str]()

    def write(self, recipe: RecipeTables, comments: Sequence[str] = ()) -> None:
        with atomic_write(self.folder / RECIPE_FILE) as file:
            file.write(recipe.text([_HEADER, *comments]).encode())

    def run(self, until: str | None = None) -> dict[str, Artifact]:
        path = self.folder / RECIPE_FILE
        recipe = open_recipe(path, self.folder, until=until, workers=self.workers)
        artifacts = {}
        for name, artifact in run_steps(recipe, self._overwrite):
            artifacts[name] = artifact
            if name not in self._shown:
                self._shown.add(name)
                self.show(artifact)
        return artifacts


def _write_recipe(
    previous: FinishedRun,
    version: Version,
    findings: list[Findings],
    votes: Path | None,
    has_request: bool,
    hours: float | None,
    runner: _Runner,
) -> None:
    """Write the recipe, and then `version`, which marks it as complete.

    The data steps run first, so that training is sized by what is really new.
    """
    from endonym.plan.init.budget import choose_base, make_budget  # this imports torch
    from endonym.plan.update.model_steps import add_release, add_training, trained_inputs

    start = version.base if version.restart_reason else str(previous.model)
    if not start or (Path(start).is_absolute() and not Path(start).exists()):
        raise UserError(
            f"The base to start again from, {start or 'which is unknown'}, cannot be found. "
            "Give it as --base."
        )
    base, folder = choose_base(start, runner.workers), runner.folder
    (folder / VERSION_FILE).unlink(missing_ok=True)
    recipe, record = RecipeTables(folder), folder / RECORD_FILE
    data = DataSteps(recipe, previous.version, str(record) if record.exists() else None)
    if votes:
        data.add_feedback(votes)
        runner.write(recipe)
        runner.run()
        data.hold_back_feedback()
        data.add_new_feedback()
    data.add_old_data()
    for found in (found for found in findings if found.language.inputs):
        found.language.pairs_as_text = False  # With the old text, there is enough.
        runner.show(StepResult(summary="New documents:", tables=[inventory_table(found)]))
        language = replace(found.language, tests=["held out"])  # so that no split is made
        budget = make_budget([language], base, hours, has_english=True)
        template = render_recipe(folder, [language], budget, version.kept_languages)
        data.add_new_documents(language, parse_tables(template))
    runner.write(recipe)
    runner.run()

    data.drop_empty()
    if not trained_inputs(data.all_data())["corpus"] or not data.held_out:
        raise UserError(
            "No training text or no test set is left. Start a new run with `endonym init`."
        )
    is_new = any(trained_inputs(data.new).values()) or PREFERENCES in data.new
    if not (is_new or has_request or version.restart_reason):
        raise UserError(
            "Nothing new is left to train on. The documents and votes are already in the last "
            "version, or were dropped. The results above give the reasons."
        )
    template_tables = add_training(recipe, data, version, base, hours)
    add_release(recipe, data, previous, version, template_tables)
    runner.write(recipe, [_restart_message(version)] if version.restart_reason else [])
    version.data = {g: list(map(recipe.location, steps)) for g, steps in data.all_data().items()}
    version.held_out = list(map(recipe.location, data.held_out))
    version.held_back = list(map(recipe.location, data.held_back))
    version.save(folder)


def _mention_later_votes(votes: Path, feedback: Artifact) -> None:
    with FeedbackStore(votes, create=False) as store:
        total, used = len(store.votes()), feedback.manifest.settings["limit"]
    if used is not None and total > used:
        print_status(
            f"{total - used:,} votes came after this update began. The next one uses them."
        )


def _restart_message(version: Version) -> str:
    return (
        f"{version.restart_reason} So this version starts again from the base, with all the data "
        "that is left."
    )


def _summary(version: Version, previous: FinishedRun, request: Request, out: StrPath) -> StepResult:
    warnings = [_restart_message(version)] if version.restart_reason else []
    if request.votes:
        warnings.append(
            "The earlier versions still hold what the erased raters gave. Delete each one that was "
            "made with their votes."
        )
    if replace(request, votes=()):
        warnings.append(
            f"{previous.folder} was left as it is. `endonym trace` lists what you must delete or "
            "withdraw there."
        )
    folder = user_path(out)
    return StepResult(
        summary=f"The new version is {folder / 'merged'}, and its export is {folder / 'gguf'}. "
        f"{folder / 'report' / 'report.html'} compares it with the old one.",
        warnings=warnings,
    )
