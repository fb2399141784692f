"""Gather the removals that a new version must honour, and decide whether it can go on training."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from endonym.checks.removal.record import RECORD_FILE, Removal
from endonym.checks.removal.request import Request
from endonym.corpus.removal.search import Search, open_dataset, search
from endonym.corpus.removal.trace import make_request
from endonym.corpus.removal.tracer import Status, Tracer, find_artifacts, scratch_job
from endonym.corpus.sort.steps import Sort
from endonym.data.feedback_store import FeedbackStore
from endonym.data.preferences import comparison_ids
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import print_status
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.plan.update.version import FinishedRun


def erased_votes(previous: FinishedRun, votes: Path) -> Request:
    """Return a request for the rows of a version whose raters have since been erased."""
    with FeedbackStore(votes, create=False) as store:
        erased = store.erased_votes()
    paths = previous.version.feedback_rows() + previous.version.held_back if erased else []
    return Request(votes=tuple(sorted(erased & comparison_ids(map(find_source, paths)))))


def resolve_removals(
    previous: FinishedRun, request: Request, text: Sequence[str], out: Path, workers: int | None
) -> tuple[Removal, str]:
    """Return all the removals so far, and the reason to start again from the base, if any."""
    honoured = _stored(previous.folder)
    pending, old_request = _from_steps(previous)
    interrupted = _stored(out)
    if interrupted.request.not_in(request | honoured.request | pending.request | old_request):
        print_status(
            f"An earlier attempt in {out} asked to remove other documents, and they stay removed. "
            "If that request was a mistake, choose a new folder as --out."
        )
    pending |= interrupted
    if not (request or old_request or pending.request.not_in(honoured.request)):
        return honoured, ""

    print_status("Looking for the documents to remove")
    model = find_source(str(previous.model), Role.MODEL)
    with scratch_job(workers) as job:
        tracer = Tracer(job, find_artifacts(previous.folder)[0], request | old_request, pending)
        in_new = _search_new(job, request, tracer.found, text, previous.version.languages[0])
        removal = honoured | tracer.removal | in_new.removal
        found = tracer.found._replace(matches=tracer.found.matches + in_new.matches)
        if mistakes := found.mistakes(honoured.request | pending.request | old_request):
            raise UserError(f"{found.describe_unmatched(mistakes)} Nothing was changed.")
        verdict = tracer.verdict(model)
    reasons = {
        Status.CLEAN: "",
        Status.CONTAINS: "The last model was trained on removed text, and cannot unlearn it.",
        Status.UNKNOWN: f"The last model may have been trained on removed text: {verdict.reason}.",
    }
    return removal, reasons[verdict.status]


def _search_new(
    job: Job, request: Request, in_old: Search, text: Sequence[str], language: str
) -> Search:
    """Search the new documents too, so that their copies are known in later versions.

    An id that names an old document is not looked for, since new files may be numbered alike.
    """
    unused_ids = tuple(name for name in request.id if not in_old.matches["id", name])
    request = replace(request, id=unused_ids, votes=())
    datasets = [
        open_dataset(job, find_source(path), Sort(corpus=path, language=language))
        for path in (text if request else ())
    ]
    return search(request, datasets)


def _stored(folder: Path) -> Removal:
    return Removal.load(folder) if (folder / RECORD_FILE).exists() else Removal()


def _from_steps(previous: FinishedRun) -> tuple[Removal, Request]:
    """Return what a run's own `remove` steps removed, and the requests of those with no record."""
    removal, request = Removal(), Request()
    for name, manifest in previous.of_kind("remove").items():
        if RECORD_FILE in manifest.outputs:
            removal |= Removal.load(previous.folder / name)
        elif manifest.version < 3:
            lists = [previous.location(name, r) for r in manifest.inputs if r.field == "lists"]
            request |= make_request((), (), (), manifest.settings["url"], lists)
    return removal, request


def check_base(base: str | None, removal: Removal, workers: int | None) -> None:
    """Refuse to start again from a base that endonym trained on removed text too."""
    if not (removal.request and base and Path(base).exists()):
        return
    source = find_source(base, Role.MODEL)
    with scratch_job(workers) as job:
        verdict = Tracer(job, [source], Request(), removal).verdict(source)
    if verdict.status is Status.CONTAINS:
        raise UserError(
            f"The base {base} was trained on removed text. Give --base a model that was not, such "
            "as the one that it was made from."
        )
