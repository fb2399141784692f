"""An artifact's folder, and the order of writes that makes a kill at any moment safe.

A step works in `.work/`. When it is done its manifest is staged there, and from that moment the
commit can be finished by anyone: old outputs go, new ones move up, the manifest moves last.
"""

import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from endonym.pipeline.digests import file_digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import MANIFEST, Manifest, Output, read_manifest
from endonym.pipeline.progress import say

WORK = ".work"
CACHE = ".endonym.cache"
LOGS = "logs"
LOCK = ".endonym.lock"
STAMP = "endonym.key"
EDITED = "edited"
EDITABLE = ("README.md", "generation_config.json", "sheet.csv")
"""Outputs that are the user's to edit. They are no part of what a later step is given."""


@contextmanager
def written_whole(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A file to write, which takes the name `path` only once it is complete.

    Two writers may race, as when a cluster repeats a task. If `durable`, it survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def latest_checkpoint(home: Path) -> Path | None:
    """The newest of the folders `step-N`, each of which is a whole model."""
    return max(home.glob("step-*"), key=lambda path: int(path.name[5:]), default=None)


def write_manifest(manifest: Manifest, folder: Path) -> None:
    """Write `folder`'s manifest in one move."""
    with written_whole(folder / MANIFEST, durable=True) as file:
        file.write(manifest.model_dump_json(indent=1).encode())


class Folder:
    """The folder of one step's artifact, finished or not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / WORK
        self.out = self.work / "out"
        self.scratch = self.work / "scratch"
        self.checkpoint = self.work / "checkpoint"
        self.logs = path / LOGS
        self.cache = path / CACHE / "replies.sqlite"

    def manifest(self) -> Manifest | None:
        """The manifest, if the artifact is finished."""
        path = self.path / MANIFEST
        manifest = read_manifest(path)
        if not manifest and path.is_file() and self._wrote(path) and not self.begun():
            raise UserError(
                f"{path} is cut off or damaged, so the files beside it cannot be checked. Restore "
                "it from a copy, or rename its folder and run that step again."
            )
        return manifest

    def _wrote(self, manifest: Path) -> bool:
        """Whether endonym wrote this manifest. A copied folder may have lost its lock file."""
        with manifest.open("rb") as file:
            return (self.path / LOCK).exists() or file.read(13) == b'{\n "summary":'

    def begun(self) -> bool:
        """Whether a step has started here and not yet ended."""
        return (self.work / STAMP).exists()

    def damage(self, manifest: Manifest) -> Path | None:
        """An output that is no longer as it was written. Only touched files are hashed again."""
        sealed = (self.path / MANIFEST).stat().st_mtime_ns
        for name, output in manifest.outputs.items():
            if name in EDITABLE:
                continue
            path = self.path / name
            if not path.is_file() or (stat := path.stat()).st_size != output.size:
                return path
            if stat.st_mtime_ns > sealed and file_digest(path) != output.digest:
                return path
        return None

    def check_ours(self) -> None:
        """Refuse a place that holds somebody else's files."""
        if not self.path.exists() or self.begun() or self.manifest():
            return
        held = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else None
        if held is None or (held and not {LOCK} <= held <= {LOCK, WORK, CACHE, LOGS}):
            raise UserError(
                f"{self.path} exists and is not an artifact of endonym's, so it is left alone. "
                "Choose a new or empty folder."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder, after any other process that has it, and finish its cut-off commit."""
        self.check_ours()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another endonym that is writing {self.path}")
            lock.acquire()
        try:
            self._publish()
            yield
        finally:
            lock.release()

    def resumes(self, stamp: str) -> bool:
        """Whether the unfinished work here is that of `stamp`."""
        return self.begun() and (self.work / STAMP).read_text() == stamp

    def begin(self, stamp: str, input_stats: str = "") -> None:
        """Make the working folders, emptied unless they hold the same work.

        `input_stats` is a hash of the input files' sizes and times. If it differs, an input may
        have changed under the interrupted run and been put back, so only a checkpoint is kept.
        """
        if not self.resumes(stamp):
            self.clear_work()
            self.work.mkdir()
            (self.work / STAMP).write_text(stamp)
        recorded = self.work / "inputs.key"
        if recorded.exists() and recorded.read_text() != input_stats:
            for partial in filter(Path.exists, (self.scratch, self.out)):
                shutil.rmtree(partial)
        recorded.write_text(input_stats)
        self.out.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)

    def outputs(self) -> dict[str, Output]:
        """What the step has written."""
        return {
            path.relative_to(self.out).as_posix(): Output(
                size=path.stat().st_size, digest=file_digest(path)
            )
            for path in sorted(self.out.rglob("[!.]*"))
            if path.is_file()
        }

    def commit(self, manifest: Manifest) -> None:
        """Turn the finished work into the artifact."""
        write_manifest(manifest, self.work)
        self._publish()

    def _publish(self) -> None:
        staged, replaced = self.work / MANIFEST, self.work / "replaced.json"
        if not (manifest := read_manifest(staged)):
            return
        if (self.path / MANIFEST).exists():
            (self.path / MANIFEST).replace(replaced)
        if old := read_manifest(replaced):
            self._remove(old)
            replaced.unlink()
        for name in manifest.outputs:
            if (self.out / name).exists():
                (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
                if path.exists():
                    path.replace(aside := path.with_name(f"{path.name}.{uuid.uuid4().hex[:6]}"))
                    say(f"Your own {path.name} is now {aside}")
                (self.out / name).replace(path)
        staged.replace(self.path / MANIFEST)
        self.clear_work()

    def _remove(self, old: Manifest) -> None:
        """Delete an earlier run's outputs. What the user added or edited is kept."""
        for name, output in old.outputs.items():
            path = self.path / name
            if path.is_file() and file_digest(path) == output.digest:
                path.unlink()
            elif path.is_file() and name not in EDITABLE:
                self._keep_edit(name)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.path / parent).rmdir()

    def _keep_edit(self, name: str) -> None:
        """Move a changed output to `edited/N/`, under its own name, and say how to use it."""
        places = (self.path / EDITED / str(number) / name for number in itertools.count(1))
        kept = next(place for place in places if not place.exists())
        kept.parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).replace(kept)
        say(
            f"Warning: {self.path / name} was changed after endonym wrote it, and is now written "
            f"again. Your version is kept as {kept}. Later steps do not read it: to use it, give "
            "that file as their input, in place of this step."
        )

    def clear_work(self) -> None:
        """Delete unfinished work. The stamp goes first, so that half of it is never resumed."""
        (self.work / STAMP).unlink(missing_ok=True)
        if self.work.exists():
            shutil.rmtree(self.work)
