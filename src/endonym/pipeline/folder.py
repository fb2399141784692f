"""An artifact's folder, and the order of writes that makes it safe to kill a step at any moment.

A step works in `.work/`. When it finishes, its manifest is staged there. From then on any later
run can complete the commit: it deletes the old outputs, moves the new ones up, and moves the
manifest last.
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
from endonym.pipeline.progress import print_status

WORK_DIR = ".work"
CACHE_DIR = ".endonym.cache"
LOGS_DIR = "logs"
EDITED_DIR = "edited"
LOCK_FILE = ".endonym.lock"
STAMP_FILE = "endonym.key"
"""In the work folder. It identifies the step, settings and inputs that the work belongs to."""
EDITABLE_FILES = ("README.md", "generation_config.json", "sheet.csv")
"""Outputs that the user may edit. An edit does not count as damage or change any step's key."""


@contextmanager
def atomic_write(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file, and rename it to `path` once it is completely written.

    Two writers can safely race, as when a cluster repeats a task. If `durable`, the file is
    synced to disk before the rename, so that it survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def latest_checkpoint(checkpoints: Path) -> Path | None:
    """Return the subfolder `step-N` with the highest N. Each of them is a loadable model."""
    return max(
        checkpoints.glob("step-*"),
        key=lambda path: int(path.name.removeprefix("step-")),
        default=None,
    )


def write_manifest(manifest: Manifest, folder: Path) -> None:
    """Write a folder's manifest atomically."""
    with atomic_write(folder / MANIFEST, durable=True) as file:
        file.write(manifest.model_dump_json(indent=1).encode())


class ArtifactFolder:
    """The folder of one step's artifact, whether the step has finished or not."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / WORK_DIR
        self.out = self.work / "out"
        self.scratch = self.work / "scratch"
        self.checkpoint = self.work / "checkpoint"
        self.logs = path / LOGS_DIR
        self.cache = path / CACHE_DIR / "replies.sqlite"

    def manifest(self) -> Manifest | None:
        """Return the manifest, or None if the folder holds no finished artifact."""
        path = self.path / MANIFEST
        manifest = read_manifest(path)
        if (
            not manifest
            and path.is_file()
            and self._is_our_manifest(path)
            and not self.is_in_progress()
        ):
            raise UserError(
                f"{path} is cut off or damaged, so the files beside it cannot be checked. Restore "
                "it from a copy, or rename its folder and run that step again."
            )
        return manifest

    def _is_our_manifest(self, path: Path) -> bool:
        """Return whether endonym wrote an unreadable manifest.

        A copied folder may have lost its lock file, so the manifest's first bytes count too.
        """
        with path.open("rb") as file:
            return (self.path / LOCK_FILE).exists() or file.read(13) == b'{\n "summary":'

    def is_in_progress(self) -> bool:
        """Return whether a step has started here and not yet finished."""
        return (self.work / STAMP_FILE).exists()

    def damaged_output(self, manifest: Manifest) -> Path | None:
        """Return an output that is missing or has changed since it was written, if there is one.

        To stay fast, this hashes only the files that are newer than the manifest.
        """
        committed_at = (self.path / MANIFEST).stat().st_mtime_ns
        for name, output in manifest.outputs.items():
            if name in EDITABLE_FILES:
                continue
            path = self.path / name
            if not path.is_file() or (stat := path.stat()).st_size != output.size:
                return path
            if stat.st_mtime_ns > committed_at and file_digest(path) != output.digest:
                return path
        return None

    def check_ownership(self) -> None:
        """Raise a UserError unless the folder is new, empty, or one that endonym made."""
        if not self.path.exists() or self.is_in_progress() or self.manifest():
            return
        if self.path.is_dir():
            names = {entry.name for entry in self.path.iterdir()}
            our_names = {LOCK_FILE, WORK_DIR, CACHE_DIR, LOGS_DIR}
            if not names or (LOCK_FILE in names and names <= our_names):
                return
        raise UserError(
            f"{self.path} already exists and endonym did not make it, so it is left alone. "
            "Choose a new or empty folder."
        )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, waiting for any other process, and complete any interrupted commit."""
        self.check_ownership()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK_FILE)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            print_status(f"Waiting for another endonym process that is writing {self.path}")
            lock.acquire()
        try:
            self._complete_commit()
            yield
        finally:
            lock.release()

    def can_resume(self, stamp: str) -> bool:
        """Return whether the folder holds unfinished work that was started with this stamp."""
        return self.is_in_progress() and (self.work / STAMP_FILE).read_text() == stamp

    def prepare_work(self, stamp: str, input_stats: str = "") -> None:
        """Create the working folders. Earlier work is deleted unless it has the same stamp.

        `input_stats` is a hash of the input files' sizes and times. If it differs from the
        interrupted run's, an input may have changed during that run and been restored since. In
        that case only the checkpoint is kept.
        """
        if not self.can_resume(stamp):
            self.clear_work()
            self.work.mkdir()
            (self.work / STAMP_FILE).write_text(stamp)
        stats_file = self.work / "inputs.key"
        if stats_file.exists() and stats_file.read_text() != input_stats:
            for folder in filter(Path.exists, (self.scratch, self.out)):
                shutil.rmtree(folder)
        stats_file.write_text(input_stats)
        self.out.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)

    def hash_outputs(self) -> dict[str, Output]:
        """Return the size and hash of each file that the step has written, by relative path."""
        return {
            path.relative_to(self.out).as_posix(): Output(
                size=path.stat().st_size, digest=file_digest(path)
            )
            for path in sorted(self.out.rglob("[!.]*"))
            if path.is_file()
        }

    def commit(self, manifest: Manifest) -> None:
        """Turn the finished work into the artifact, replacing any earlier one."""
        write_manifest(manifest, self.work)
        self._complete_commit()

    def _complete_commit(self) -> None:
        """Move staged outputs into place, if there are any. It is safe to interrupt and repeat."""
        staged, replaced = self.work / MANIFEST, self.work / "replaced.json"
        if not (manifest := read_manifest(staged)):
            return
        if (self.path / MANIFEST).exists():
            (self.path / MANIFEST).replace(replaced)
        if previous := read_manifest(replaced):
            self._remove_outputs(previous)
            replaced.unlink()
        for name in manifest.outputs:
            if (self.out / name).exists():
                self._move_output_up(name)
        staged.replace(self.path / MANIFEST)
        self.clear_work()

    def _move_output_up(self, name: str) -> None:
        """Move one output out of the work folder. A user's file of the same name is renamed."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            backup = path.with_name(f"{path.name}.{uuid.uuid4().hex[:6]}")
            path.replace(backup)
            print_status(f"Your own {path.name} has the name of an output, so it is now {backup}")
        (self.out / name).replace(path)

    def _remove_outputs(self, previous: Manifest) -> None:
        """Delete an earlier run's outputs. Files that the user added or edited are kept."""
        for name, output in previous.outputs.items():
            path = self.path / name
            if path.is_file() and file_digest(path) == output.digest:
                path.unlink()
            elif path.is_file() and name not in EDITABLE_FILES:
                self._back_up_edited_output(name)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # Only empty folders are removed.
                    (self.path / parent).rmdir()

    def _back_up_edited_output(self, name: str) -> None:
        """Move a changed output to `edited/N/`, and tell the user how to use it."""
        candidates = (self.path / EDITED_DIR / str(number) / name for number in itertools.count(1))
        backup = next(path for path in candidates if not path.exists())
        backup.parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).replace(backup)
        print_status(
            f"Warning: {self.path / name} was changed after endonym wrote it, and is now written "
            f"again. Your version is kept as {backup}. Later steps do not read it: to use it, give "
            "that file as their input, in place of this step."
        )

    def clear_work(self) -> None:
        """Delete unfinished work.

        The stamp is deleted first, so that half-deleted work is never resumed.
        """
        (self.work / STAMP_FILE).unlink(missing_ok=True)
        if self.work.exists():
            shutil.rmtree(self.work)
