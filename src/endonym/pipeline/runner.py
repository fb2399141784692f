"""Runs one step: skips it, resumes it or does it, and commits the artifact."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from endonym.pipeline import environment
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import Unfinished, UserError
from endonym.pipeline.folder import Folder, write_manifest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import FORMAT_VERSION, Input, Manifest, Outcome
from endonym.pipeline.paths import absolute_path, user_path
from endonym.pipeline.progress import say
from endonym.pipeline.sources import Source, find_source, printable
from endonym.pipeline.step import MEMORY, Role, ShardedStep, Step
from endonym.pipeline.version import __version__
from endonym.pipeline.workers import cluster, keep_freed_memory, usable_cores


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


def run(
    step: Step,
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    underlies: Sequence[str] = (),
) -> Artifact:
    """Make `step`'s artifact in the folder `out`, unless it is already there.

    `overwrite` allows a training run with other settings or inputs to be replaced. It is also
    needed to change a step that `underlies` the training runs of those names.
    """
    folder = Folder(absolute_path(out))
    _check_installed(step)
    if (shown := printable(str(folder.path))) != str(folder.path):
        raise UserError(f"The name of {shown} is not valid UTF-8. Choose another folder.")
    folder.check_ours()
    sources = _sources(step)
    for source in _all(sources):
        if source.path.resolve().is_relative_to(folder.path.resolve()):
            raise UserError(
                f"{source.path} is both an input and the output. Choose another folder."
            )
    key = (key_at := _keys(step, sources))(step.version)
    stamp = _stamp(key)

    with folder.locked():
        if before := _unchanged(step, key_at, folder, underlies, overwrite):
            return Artifact(user_path(out), _with_moves(before, sources, folder), skipped=True)
        if lacking := step.lacks():
            raise UserError("\n".join(lacking))
        if folder.resumes(stamp):
            say(f"Resuming {out}")
        elif not overwrite:
            _protect(step, key, folder, underlies)
        folder.begin(stamp, digest([list(source.stats.values()) for source in _all(sources)]))
        try:
            manifest = _work(step, key, sources, folder)
            _check_inputs_unmodified(step, sources)
        except Unfinished:
            raise
        except UserError:
            if not folder.checkpoint.exists():  # mending the mistake will change the key
                folder.clear_work()
            raise
        folder.commit(manifest)
    if manifest.hardware.get("gpu"):
        environment.release_memory()
    return Artifact(user_path(out), manifest)


def estimate(step: Step) -> Outcome:
    """What a step would ask of its teacher, or train on. No server is contacted."""
    if not step.estimates:
        raise UserError(f"'{step.kind}' has no dry run.")
    _check_installed(step)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Folder(Path(scratch))).begin("estimate")
        return step.run(_job(step, _sources(step), folder, None, dry=True))


def finished(step: Step, out: Path, underlies: Sequence[str]) -> Manifest | None:
    """The manifest in `out`, if running the step there would change nothing."""
    folder = Folder(out)
    return folder.manifest() and _unchanged(step, _keys(step, _sources(step)), folder, underlies)


def check_replaceable(step: Step, out: Path, underlies: Sequence[str]) -> None:
    """Raise the error that `run` would, without `overwrite`, for what `out` already holds."""
    folder = Folder(out)
    if not folder.manifest() and not folder.checkpoint.exists():
        return
    key = (key_at := _keys(step, _sources(step)))(step.version)
    if not _unchanged(step, key_at, folder, underlies) and not folder.resumes(_stamp(key)):
        _protect(step, key, folder, underlies)


def _stamp(key: str) -> str:
    """Identify unfinished work, which resumes only under the release that began it."""
    return f"{key} {__version__}"


def _unchanged(
    step: Step,
    key_at: Callable[[int], str],
    folder: Folder,
    underlies: Sequence[str],
    overwrite: bool = False,
) -> Manifest | None:
    """Better defaults are no reason to repeat what took long to make, or what that rests on."""
    if not (before := folder.manifest()):
        return None
    is_protected = (step.costly or underlies) and not overwrite
    if not is_protected and not step.costly and _has_renamed_file(step, before):
        return None
    version = before.version if is_protected else step.version
    return before if before.key == key_at(version) and not folder.damage(before) else None


def _has_renamed_file(step: Step, before: Manifest) -> bool:
    """Whether an input file has a new name. Its documents' ids and source come from the name."""
    recorded = {record.name for record in before.inputs}
    paths = (user_path(given) for field, given in step.inputs() if step.role(field) is Role.DATA)
    return any(path.is_file() and printable(path.name) not in recorded for path in paths)


def _check_installed(step: Step) -> None:
    for remedy in environment.not_installed(step):
        raise UserError(remedy)


def _sources(step: Step) -> dict[str, list[Source]]:
    sources: dict[str, list[Source]] = {field: [] for field in step.input_fields()}
    for field, given in step.inputs():
        sources[field].append(find_source(given, step.role(field)))
    return sources


def _all(sources: dict[str, list[Source]]) -> list[Source]:
    return [source for group in sources.values() for source in group]


def _check_inputs_unmodified(step: Step, sources: dict[str, list[Source]]) -> None:
    """Refuse a result if an input changed after it was hashed: its key would be wrong.

    A training run is too costly to lose over a file that was only touched, so there the content
    is compared again.
    """
    modified = next(filter(None, (source.modified_file() for source in _all(sources))), None)
    if not modified:
        return
    if step.costly and [s.digest for s in _all(_sources(step))] == [
        s.digest for s in _all(sources)
    ]:
        return
    remedy = "Put the earlier file back" if step.costly else "Wait until it is complete"
    raise UserError(
        f"{modified} changed while '{step.kind}' was running, so the result was not saved. "
        f"{remedy}, then run the same command again."
    )


def _job(
    step: Step,
    sources: dict[str, list[Source]],
    folder: Folder,
    executor: Executor | None,
    dry: bool = False,
) -> Job:
    places = folder.out, folder.scratch, folder.checkpoint, folder.cache, folder.logs
    memory = step.memory if isinstance(step, ShardedStep) else MEMORY
    return Job(sources, *places, step.workers or usable_cores(), memory, executor, dry)


def _keys(step: Step, sources: dict[str, list[Source]]) -> Callable[[int], str]:
    """The key under each version of the step."""
    inputs = {field: [s.digest for s in group] for field, group in sources.items() if group}
    more = step.depends_on(_all(sources))

    def key_at(version: int) -> str:
        settings, every = step.settings(defaults=False), step.settings()
        for name, former in step.former_defaults.get(version, {}).items():
            settings.pop(name, None)
            if name in step.model_fields_set and every[name] != former:
                settings[name] = every[name]
        return digest([step.kind, version, settings, inputs, more])

    return key_at


def _records(sources: dict[str, list[Source]], folder: Folder) -> list[Input]:
    return [s.record(field, folder.path) for field, group in sources.items() for s in group]


def _with_moves(manifest: Manifest, sources: dict[str, list[Source]], folder: Folder) -> Manifest:
    """Remember where inputs are, if they have left their old place: an adapter needs its base."""
    if any(record.path and not (folder.path / record.path).exists() for record in manifest.inputs):
        manifest.inputs = _records(sources, folder)
        write_manifest(manifest, folder.path)
    return manifest


def _protect(step: Step, key: str, folder: Folder, underlies: Sequence[str]) -> None:
    """Refuse to replace another kind of artifact, or what took long to make."""
    before = folder.manifest()
    if before and before.kind != step.kind:
        held = f"the result of '{before.kind}'"
    elif before and step.costly:
        changed = [
            f"{name} was {before.settings.get(name)}"
            for name, value in step.settings().items()
            if value != before.settings.get(name)
        ]
        held = f"a finished run that differs ({', '.join(changed) or 'in its files'})"
    elif before and before.key != key and underlies:
        held = f"what '{underlies[0]}' was trained with, so that would be trained again too"
    elif folder.checkpoint.exists():
        held = "the checkpoint of a training run with other settings or inputs"
    else:
        return
    raise UserError(
        f"{folder.path} holds {held}. Pass --overwrite to replace it, or choose another folder."
    )


@contextmanager
def _system_errors() -> Iterator[None]:
    """Libraries in Rust tell of a full disk in an exception of no kind."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | UserError) or "(os error " not in str(error):
            raise
        raise OSError(str(error)) from error


def _work(step: Step, key: str, sources: dict[str, list[Source]], folder: Folder) -> Manifest:
    started = time.monotonic()
    keep_freed_memory()
    scheduler = step.scheduler if isinstance(step, ShardedStep) else None
    pool = cluster(scheduler, folder.scratch) if scheduler else nullcontext()
    with _system_errors(), pool as executor:
        outcome = step.run(job := _job(step, sources, folder, executor))
    return Manifest(
        **dict(outcome.masked()),
        endonym=__version__,
        format_version=FORMAT_VERSION,
        kind=step.kind,
        version=step.version,
        key=key,
        settings=step.settings(),
        inputs=_records(sources, folder),
        outputs=folder.outputs(),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - started, 2),
        libraries=environment.libraries(),
        hardware=environment.hardware(job.workers),
    )
