"""The steps that led to some artifacts, found through their manifests."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import Folder
from endonym.pipeline.manifest import Input, Manifest
from endonym.pipeline.sources import Source, part_of_artifact
from endonym.pipeline.step import RUNS


class Entry(NamedTuple):
    """A finished step."""

    name: str
    manifest: Manifest
    stale: list[str]
    """Its inputs that have been made again since, and no longer tell its story."""
    in_study: bool = False


def lineage_keys(sources: list[Source]) -> list[str]:
    """What a page drawn from these artifacts' history depends on."""
    return [f"{entry.name} {entry.manifest.key}" for entry in lineage(sources)]


def lineage(sources: list[Source], without: Sequence[str] = ()) -> list[Entry]:
    """These artifacts and their ancestors, each after its inputs. Reports are left out.

    Inputs in the fields `without` are not followed.
    """
    entries: dict[Path, Entry] = {}

    def visit(path: Path) -> None:
        manifest = Folder(path).manifest()
        if path in entries or not manifest or manifest.kind == "report":
            return
        stale = []
        for record in (one for one in manifest.inputs if one.field not in without):
            if (parent := _parent(record, path)) and parent.artifact:
                if parent.digest == record.digest:
                    visit(parent.artifact)
                else:
                    stale.append(record.name)
        entries[path] = Entry(path.name, manifest, stale, path.parent.name.endswith(RUNS))

    for source in sources:
        for path in [source.artifact] if source.artifact else _steps_in(source.path):
            visit(path.resolve())
    return list(entries.values())


def _steps_in(folder: Path) -> list[Path]:
    steps = [(m.finished, path) for path in folder.glob("*/") if (m := Folder(path).manifest())]
    if not steps:
        raise UserError(f"{folder} is not the --out folder of a step or a recipe.")
    return [path for _, path in sorted(steps)]


def _parent(record: Input, child: Path) -> Source | None:
    """An input that is an artifact. It may be gone: big corpora get deleted."""
    try:
        return part_of_artifact((child / record.path).resolve()) if record.path else None
    except UserError:
        return None
