"""Search the folders of `serve`, which hold what raters typed and have no manifest."""

import os
from collections.abc import Iterator
from pathlib import Path

from endonym.checks.removal.record import Removal
from endonym.checks.removal.votes import search_store
from endonym.corpus.removal.tracer import Status, Tracer, Verdict, applied_removal
from endonym.data.feedback_store import STORE_FILE, FeedbackStore, store_path
from endonym.pipeline.errors import UserError


def judge_vote_folders(tracer: Tracer, top: Path) -> dict[Path, Verdict]:
    """Judge each folder of votes that is under `top`, or that a traced `feedback` read."""
    request, removal = tracer.found.removal.request, tracer.removal
    # Once the documents are deleted, only the record of their removal can recognise their text.
    for record in map(applied_removal, tracer.sources.values()):
        if len(request.not_in(record.request)) < len(request.entries()):
            removal |= record
    stores = {path.resolve() for path in _stores(tracer, top) if path.is_file()}
    return {s.parent if s.name == STORE_FILE else s: _judge(removal, s) for s in stores}


def _stores(tracer: Tracer, top: Path) -> Iterator[Path]:
    yield from top.rglob(STORE_FILE)
    for source in tracer.sources.values():
        for record in source.manifest.inputs if source.manifest else ():
            if record.field == "votes" and record.path and source.artifact:
                yield store_path(Path(os.path.normpath(source.artifact / record.path)))


def _judge(removal: Removal, path: Path) -> Verdict:
    try:
        with FeedbackStore(path, create=False) as store:
            found = search_store(removal, store).describe()
    except UserError:
        return Verdict(Status.UNKNOWN, "it cannot be read")
    return Verdict(Status.CONTAINS, found) if found else Verdict()
