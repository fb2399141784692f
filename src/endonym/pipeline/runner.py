"""Runs one step: skips it, resumes it or does it, and commits the artifact."""

import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from endonym.pipeline import environment
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import Folder
from endonym.pipeline.job import Job, usable_cores
from endonym.pipeline.manifest import FORMAT_VERSION, Manifest
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source, find_source
from endonym.pipeline.step import Step
from endonym.pipeline.version import __version__


@dataclass(frozen=True)
class Artifact:
    """A finished step's folder. It serves as an input, and so does a part: `split / "train"`."""

    path: Path
    manifest: Manifest
    skipped: bool = False
    """Whether it was already there, unchanged."""

    def __fspath__(self) -> str:
        return str(self.path)

    def __truediv__(self, part: str) -> Path:
        return self.path / part


def run(step: Step, out: str | os.PathLike[str], *, overwrite: bool = False) -> Artifact:
    """Make `step`'s artifact in the folder `out`, unless it is already there.

    `overwrite` allows a training run with other settings or inputs to be replaced.
    """
    folder = Folder(Path(os.path.abspath(Path(out).expanduser())))  # noqa: PTH100
    environment.check_installed(step)
    folder.check_ours()
    sources: dict[str, list[Source]] = {field: [] for field in step.input_fields()}
    for field, given in step.inputs():
        sources[field].append(source := find_source(given, step.role(field)))
        if source.path.resolve().is_relative_to(folder.path.resolve()):
            raise UserError(f"{given} is both an input and the output. Choose another folder.")
    key = _key(step, sources)
    stamp = f"{key} {__version__}"

    with folder.locked():
        before = folder.manifest()
        if before and before.key == key and not folder.damage(before):
            return Artifact(Path(out), before, skipped=True)
        if folder.resumes(stamp):
            say(f"Resuming {out}")
        elif not overwrite:
            _protect(step, folder, before)
        folder.begin(stamp)
        manifest = _work(step, key, sources, folder)
        folder.commit(manifest)
    return Artifact(Path(out), manifest)


def _key(step: Step, sources: dict[str, list[Source]]) -> str:
    inputs = {field: [s.digest for s in group] for field, group in sources.items() if group}
    more = step.depends_on([source for group in sources.values() for source in group])
    return digest([step.kind, step.version, step.settings(defaults=False), inputs, more])


def _protect(step: Step, folder: Folder, before: Manifest | None) -> None:
    """Refuse to replace another kind of artifact, or what took long to make."""
    if before and before.kind != step.kind:
        held = f"the result of '{before.kind}'"
    elif before and step.costly:
        changed = [
            f"{name} was {before.settings.get(name)}"
            for name, value in step.settings().items()
            if value != before.settings.get(name)
        ]
        held = f"a finished training run that differs ({', '.join(changed) or 'in its files'})"
    elif folder.checkpoint.exists():
        held = "the checkpoint of a training run with other settings or inputs"
    else:
        return
    raise UserError(
        f"{folder.path} holds {held}. Pass --overwrite to replace it, or choose another folder."
    )


def _work(step: Step, key: str, sources: dict[str, list[Source]], folder: Folder) -> Manifest:
    started = time.monotonic()
    workers = step.workers or usable_cores()
    # Once a block this large has been freed, glibc keeps freed memory for reuse. Until then it
    # gives each megabyte back, and the page faults take a tenth of a corpus step's time.
    bytes(2**24)
    outcome = step.run(Job(sources, folder.out, folder.scratch, folder.checkpoint, workers))
    return Manifest(
        **dict(outcome),
        endonym=__version__,
        format_version=FORMAT_VERSION,
        kind=step.kind,
        version=step.version,
        key=key,
        settings=step.settings(),
        inputs=[s.record(field, folder.path) for field, group in sources.items() for s in group],
        outputs=folder.outputs(),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - started, 2),
        libraries=environment.libraries(),
        hardware=environment.hardware(workers),
    )
