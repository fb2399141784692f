"""Judge whether a data set or a model holds the documents that a request names."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from endonym.checks.removal.record import RECORD_FILE, Removal
from endonym.checks.removal.request import Request
from endonym.corpus.removal.provenance import Missing, data_parents, find_input
from endonym.corpus.removal.search import Dataset, open_dataset, search
from endonym.data.corpus import GENERATED_ROWS_FILE
from endonym.pipeline.ancestry import PARENT_MODEL_FIELDS
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import ArtifactFolder
from endonym.pipeline.job import Job
from endonym.pipeline.sources import Source, artifact_source, recorded_model
from endonym.pipeline.step import DEFAULT_WORKER_MEMORY, OutputType, step_class
from endonym.pipeline.workers import usable_cores

_WEIGHT_FILES = (".gguf", ".safetensors")


class Status(IntEnum):
    """What is known of an artifact. A higher value outweighs a lower one."""

    CLEAN = 0
    UNKNOWN = 1
    CONTAINS = 2


class Verdict(NamedTuple):
    """A status, and the phrase that gives its reason."""

    status: Status = Status.CLEAN
    reason: str = ""


class Tracer:
    """Searches some artifacts and all their ancestors, and then judges each of them.

    `earlier` is a removal whose text is looked for too.
    """

    def __init__(
        self, job: Job, roots: Sequence[Source], request: Request, earlier: Removal | None = None
    ) -> None:
        self._job, self._request = job, request
        self.sources: dict[Path, Source] = {}
        self._datasets: dict[Path, Dataset | Missing] = {}
        self._inputs: dict[Path, list[Source | Missing]] = {}
        self._verdicts: dict[Path, Verdict] = {}
        for root in roots:
            self._visit(root)
        self.found = search(request, [d for d in self._datasets.values() if isinstance(d, Dataset)])
        self.removal = self.found.removal | (earlier or Removal())

    def _visit(self, source: Source) -> None:
        if source.path in self.sources:
            return
        self.sources[source.path] = source
        if is_data(source):
            try:
                self._datasets[source.path] = open_dataset(self._job, source)
            except UserError:
                self._datasets[source.path] = Missing("it cannot be read")
        self._inputs[source.path] = _inputs_of(source)
        for parent in self._inputs[source.path]:
            if isinstance(parent, Source):
                self._visit(parent)

    def verdict(self, source: Source) -> Verdict:
        """Say whether a source holds the documents, or was made from one that does."""
        if source.path not in self._verdicts:
            self._verdicts[source.path] = self._judge(source)
        return self._verdicts[source.path]

    def _judge(self, source: Source) -> Verdict:
        dataset = self._datasets.get(source.path)
        if isinstance(dataset, Missing):
            return Verdict(Status.UNKNOWN, dataset)
        if dataset:
            drops = (
                self.removal.drops(t, self._request.id, dataset.unmarked_chunks)
                for t in dataset.tables()
            )
            if count := sum(map(len, drops)):
                return Verdict(Status.CONTAINS, f"{count:,} of its records")
            if not dataset.is_complete:
                return Verdict(Status.UNKNOWN, "some of its records cannot be read")
        inputs = self._inputs[source.path]
        if dataset and self._was_removed_by(source):
            inputs = []
        verdicts = [Verdict()]
        for parent in inputs:
            if isinstance(parent, Missing):
                verdicts.append(Verdict(Status.UNKNOWN, parent))
            elif (inherited := self.verdict(parent)).status is Status.UNKNOWN:
                verdicts.append(inherited)
            # Data that was searched is clean even if its input is not. A model's own words are not.
            elif inherited.status and not (dataset and parent.path in self._datasets):
                verdicts.append(Verdict(Status.CONTAINS, f"made from {parent.name}"))
        return max(verdicts, key=lambda verdict: verdict.status)

    def _was_removed_by(self, source: Source) -> bool:
        """Return whether this very request was applied to a source, so its inputs do not matter."""
        return not self._request.not_in(applied_removal(source).request) and bool(self._request)

    def earlier_requests(self) -> Request:
        """Return all that the searched artifacts had removed."""
        request = Request()
        for source in self.sources.values():
            request |= applied_removal(source).request
        return request


def applied_removal(source: Source) -> Removal:
    """Return the removal that the step which wrote a source applied."""
    if source.artifact and (source.artifact / RECORD_FILE).exists():
        return Removal.load(source.artifact)
    return Removal()


def is_data(source: Source) -> bool:
    """Return whether a source holds documents or rows, and not a model or a result."""
    if not source.manifest:
        return not any(name.endswith((*_WEIGHT_FILES, "config.json")) for name in source.files)
    if source.manifest.kind == "rehearse":  # Its text is a model's own, and is judged as that is.
        return False
    has_records = any(
        name == GENERATED_ROWS_FILE or name.startswith("data/") for name in source.files
    )
    return has_records or source.manifest.kind == "suite" or source.is_empty


def _inputs_of(source: Source) -> list[Source | Missing]:
    """Return the inputs whose text can be in a source: not test sets, nor references."""
    if not (source.manifest and source.artifact):
        return []
    step = step_class(source.manifest.kind)
    fields = {*step.trained_fields, *PARENT_MODEL_FIELDS, "teacher", "tokenizer"}
    if step.output_type is OutputType.EVALUATION:
        fields = {"task"}
    is_model = step.trained_fields or step.output_type is OutputType.MERGED_MODEL
    inputs = [] if is_model else data_parents(source)
    for record in source.manifest.inputs:
        names_model = record.field in (*PARENT_MODEL_FIELDS, "teacher", "tokenizer")
        if record.field not in fields or (names_model and not record.path):
            continue  # What a model on the Hub was trained on is not known here.
        if names_model:
            model = recorded_model(record, source.artifact)
            inputs.append(model or Missing(f"{record.name} has been deleted, moved or changed"))
        else:
            inputs.append(find_input(source.artifact, source.manifest, record))
    return inputs


@contextmanager
def scratch_job(workers: int | None = None) -> Iterator[Job]:
    """Yield a job whose folders are temporary, for reading raw files outside a step."""
    with TemporaryDirectory() as folder:
        path = Path(folder)
        yield Job(
            sources={},
            out=path,
            scratch=path,
            checkpoint=path,
            cache=path,
            logs=path,
            workers=workers or usable_cores(),
            memory=DEFAULT_WORKER_MEMORY,
            cluster=None,
        )


def find_artifacts(folder: Path) -> tuple[list[Source], dict[Path, str]]:
    """Return every artifact or part of one under a folder, and what cannot be traced, with why."""
    sources, untraceable, seen = [], {}, set()
    for root, subfolders, files in os.walk(folder, followlinks=True):
        path, subfolders[:] = Path(root).resolve(), sorted(s for s in subfolders if s[0] != ".")
        if path in seen:
            subfolders.clear()
            continue
        seen.add(path)
        try:
            if ArtifactFolder(path).is_in_progress():
                untraceable[path] = "its step has not finished"
            if whole := ArtifactFolder(path).manifest() and artifact_source(path):
                names = {name.partition("/")[0] for name in whole.files if "/" in name}
                parts = [
                    p for n in sorted(names) if (p := artifact_source(path / n)) and is_data(p)
                ]
                sources += parts + [whole] * (is_data(whole) or not parts)
                subfolders.clear()
            elif any(name.endswith(_WEIGHT_FILES) for name in files):
                untraceable[path] = "it has no manifest.json to say what it was trained on"
            elif "data" in subfolders and "rejected" in subfolders:
                untraceable[path] = "it has no manifest.json"
        except UserError:
            untraceable[path] = "its files are missing or changed"
    return sources, untraceable
