"""Turns an input as the user named it (file, folder, glob, artifact, Hub model) into its files."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from endonym.pipeline.digests import digest, file_digest
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.folder import EDITABLE, Folder, latest_checkpoint
from endonym.pipeline.hub import SCHEME, HubFile, hub_config, hub_file, hub_files, is_hub_name
from endonym.pipeline.manifest import Input, Manifest
from endonym.pipeline.paths import absolute_path, user_path
from endonym.pipeline.step import Role

RECIPE = "recipe.toml"
"""What `init` writes, perhaps among the text."""

FileStat = tuple[int, int, int] | None


@dataclass(frozen=True)
class Source:
    """An input, found and fingerprinted."""

    name: str
    path: Path
    """The file or folder; for a glob, the folder above it; for a Hub model, its cached snapshot."""
    files: Mapping[str, Path | HubFile]
    """By their names below `path`, in order."""
    digest: str
    artifact: Path | None = None
    """The artifact that `path` is, or is a part of."""
    manifest: Manifest | None = None
    on_hub: bool = False
    """A model's `digest` is then its revision. Other files have theirs in `name`."""
    stats: Mapping[Path, FileStat] = field(default_factory=dict, compare=False)
    """Each local file's size and times, taken before it was hashed."""

    def modified_file(self) -> Path | None:
        """Return a file that was written, replaced or deleted after it was hashed, if any."""
        return next((path for path, stat in self.stats.items() if _stat(path) != stat), None)

    def record(self, field: str, artifact: Path) -> Input:
        """How the manifest of `artifact` remembers this input."""
        path = None if self.on_hub else Path(os.path.relpath(self.path, artifact.resolve()))
        return Input(
            field=field,
            name=self.name,
            digest=self.digest,
            path=path and printable(path.as_posix()),
        )


def check_exists(given: str, role: Role | None) -> None:
    """Refuse an input that is not there, without reading any of it."""
    given = _after_replacement(given, role)
    if role is Role.MODEL and is_hub_name(given):
        hub_config(given)
    elif given.startswith(SCHEME):
        hub_files(given)
    elif not (path := user_path(given)).exists() and not _matches(str(path)):
        beside = [entry.name for entry in path.parent.glob("[!.]*")]
        hint = suggest(path.name, beside) if beside else ""
        raise UserError(f"{given} does not exist. {hint if hint.endswith('?') else ''}".strip())


def find_source(given: str, role: Role | None = Role.DATA, hashed: bool = True) -> Source:
    """Find what `given` names, and hash it unless it is only to be looked at."""
    given = _after_replacement(given, role)
    content_of = file_digest if hashed else str
    if role is Role.MODEL and is_hub_name(given):
        snapshot = hub_config(given).parent
        return Source(given, snapshot, {}, snapshot.name, on_hub=True)
    if given.startswith(SCHEME):
        pinned, found = hub_files(given)
        # The files count, not the commit: a change to the card reruns nothing.
        content = digest([(file.name, file.blob, file.license) for file in found])
        return Source(
            pinned, Path(pinned), {file.name: file for file in found}, content, on_hub=True
        )
    check_exists(given, role)
    path = absolute_path(given)
    if path.is_file():
        name, stats = printable(path.name), _stats([path])
        return Source(name, path, {name: path}, _of_a_file(path, content_of(path)), stats=stats)
    if path.is_dir():
        if source := part_of_artifact(path.resolve()):
            return source
        files = list(_model_files(path) if role is Role.MODEL else _walk(path, set()))
    else:
        matches = _matches(str(path))
        files = [file for match in matches for file in _walk(match, set())]
        path = Path(os.path.commonpath([match.parent for match in matches]))
    named = dict(sorted((printable(file.relative_to(path).as_posix()), file) for file in files))
    stats = _stats(named.values())
    digests = {name: content_of(file) for name, file in named.items()}
    return Source(printable(path.name), path, named, digest(digests), stats=stats)


def recorded_model(record: Input, artifact: Path) -> Source | None:
    """The model that `artifact` was made from, if it is still there and still the same."""
    if record.path is None:
        snapshot = hub_file(record.name, "config.json", record.digest).parent
        return Source(record.name, snapshot, {}, record.digest, on_hub=True)
    try:
        source = find_source(str(artifact / record.path), Role.MODEL)
    except UserError:
        return None
    return source if source.digest == record.digest else None


def distinct_names(sources: Sequence[Source]) -> list[str]:
    """A name for each source. Those that would share one get as much of their paths as differs."""
    names = [source.name for source in sources]
    for name in {name for name in names if names.count(name) > 1}:
        sharing = [at for at, source in enumerate(sources) if source.name == name]
        above = os.path.commonpath([sources[at].path.parent for at in sharing])
        for at in sharing:
            names[at] = sources[at].path.relative_to(above).as_posix()
    return names


def printable(name: str) -> str:
    """A file's name as valid Unicode. Old archives hold names in other encodings."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _stats(paths: Iterable[Path]) -> dict[Path, FileStat]:
    return {path: _stat(path) for path in paths}


def _stat(path: Path) -> FileStat:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _after_replacement(given: str, role: Role | None) -> str:
    """Return the file that `export` wrote in place of this one, if its type lost too much."""
    if role is not Role.MODEL or not given.endswith(".gguf"):
        return given
    path = user_path(given)
    manifest = None if path.exists() else Folder(path.parent).manifest()
    name = manifest.results.get("replaced", {}).get(path.name) if manifest else None
    return str(path.with_name(name)) if name else given


def _model_files(folder: Path) -> Iterator[Path]:
    """What defines a model. Notes and checkpoints beside it do not."""
    for path in folder.iterdir():
        kinds = (".json", ".safetensors", ".bin", ".model", ".jinja", "merges.txt")
        if path.is_file() and path.name.endswith(kinds) and path.name not in EDITABLE:
            yield path


def _matches(pattern: str) -> list[Path]:
    return [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207


def _walk(path: Path, above: set[Path]) -> Iterator[Path]:
    """Files at any depth, without hidden ones and without what endonym itself has written."""
    if not path.is_dir():
        if not path.exists():
            raise UserError(f"{path} is a link to nothing. Mend it or remove it.")
        if path.is_file():
            yield path
    elif (real := path.resolve()) not in above:
        for entry in path.iterdir():
            ours = entry.is_dir() and (Folder(entry).begun() or Folder(entry).manifest())
            if not ours and not entry.name.startswith(".") and entry.name != RECIPE:
                yield from _walk(entry, above | {real})


def part_of_artifact(path: Path) -> Source | None:
    """The artifact at `path`, or the part of one. An unfinished or damaged one is refused."""
    for root in (path, *path.parents[:2]):
        folder = Folder(root)
        if manifest := folder.manifest():
            break
        if folder.begun():
            latest = latest_checkpoint(folder.checkpoint)
            so_far = f" Its model so far is {latest}." if latest else ""
            raise UserError(f"{root} is unfinished. Run the step that writes it again.{so_far}")
    else:
        return None
    if damaged := folder.damage(manifest):
        raise UserError(
            f"{damaged} is missing, cut off or changed since '{manifest.kind}' wrote it. "
            "If you edited the file and want to use your version, give the file itself as the "
            "input, in place of its folder. Otherwise run that step again."
        )
    outputs = {
        (root / name).relative_to(path).as_posix(): output.digest
        for name, output in manifest.outputs.items()
        if (root / name).is_relative_to(path)
    }
    if not outputs:  # a folder that the user added
        return None
    files = {name: path / name for name in outputs}
    name = path.relative_to(root.parent).as_posix()
    whole = _of_a_file(path, outputs["."]) if path.is_file() else digest(outputs)
    stats = _stats(file for name, file in files.items() if name not in EDITABLE)
    return Source(name, path, files, whole, root, manifest, stats=stats)


def _of_a_file(path: Path, content: str) -> str:
    """A file's name is no part of its identity, but its ending says how it is read."""
    return digest([path.suffixes[-2:], content])
