"""What a model was trained on: the training runs behind it, and where their inputs are now.

The contamination check and the model card both start here.
"""

import glob
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import WORK, Folder
from endonym.pipeline.manifest import Input
from endonym.pipeline.sources import Source, find_source, part_of_artifact

RUN_RECORD = "state/run.json"
"""In a checkpoint, which has no manifest yet: its `TrainingRun`."""

TRAINED_FIELDS = {"train": ("corpus",), "sft": ("conversations", "replay"), "ftpo": ("loops",)}
"""For each kind of training step, the inputs whose text changes the weights."""
_PARENT_FIELDS = ("base", "model", "models")


class TrainingRun(BaseModel):
    """A step behind a model, as its manifest or its checkpoint records it."""

    model_config = ConfigDict(defer_build=True)

    folder: Path
    kind: str
    settings: dict[str, Any]
    inputs: list[Input]
    results: dict[str, Any] = {}

    def trained_inputs(self) -> list[Input]:
        """The inputs that were trained on, without validation text and tokenizers."""
        return [one for one in self.inputs if one.field in TRAINED_FIELDS.get(self.kind, ())]

    def find(self, record: Input) -> Source:
        """Return an input with the content that it had then. `Unavailable` says why it cannot."""
        if record.path is None:
            raise Unavailable("was streamed from the Hugging Face Hub")
        if not Path(given := os.path.normpath(self.folder / record.path)).exists():
            raise Unavailable("has been deleted or moved")
        if pattern := self.results.get("globs", {}).get(record.digest):
            given = str(Path(glob.escape(given), pattern))
        with suppress(UserError, OSError):
            if (source := find_source(given)).digest == record.digest:
                return source
        raise Unavailable("has changed since")


class Unavailable(Exception):
    """An input cannot be read as it was. The message goes on from the input's name."""


class Ancestry(NamedTuple):
    """The training that endonym did on a model. It knows nothing of a published base's."""

    runs: list[TrainingRun]
    """Oldest first."""
    lost: list[str]
    """The names of earlier models whose history can no longer be read."""


def ancestry(*models: Source) -> Ancestry:
    """Follow models back through adapters, merges, exports, checkpoints and added tokens."""
    found, visited = Ancestry([], []), set()

    def visit(path: Path) -> None:
        step = _step_behind(path)
        if (place := step.folder if step else path) in visited:
            return
        visited.add(place)
        if not step:
            if WORK in path.parts or (path / "state/history.json").exists():  # a bare checkpoint
                found.lost.append(path.name)
            if base := _adapter_base(path):
                visit(base)
            return
        for record in step.inputs:
            if record.field in _PARENT_FIELDS and record.path:
                if _is_same_model(parent := (step.folder / record.path).resolve(), record):
                    visit(parent)
                else:
                    found.lost.append(record.name)
        if step.kind in TRAINED_FIELDS and not _was_undone(step):
            found.runs.append(step)

    for model in models:
        if not model.on_hub:
            visit(model.path.resolve())
    return found


def _step_behind(model: Path) -> TrainingRun | None:
    """The step that wrote a model's folder, or the GGUF file or kept checkpoint inside one."""
    with suppress(OSError, ValueError):
        return TrainingRun.model_validate_json((model / RUN_RECORD).read_bytes())
    for folder in (model, *model.parents[:2]):
        if manifest := Folder(folder).manifest():
            if any((folder / name).is_relative_to(model) for name in manifest.outputs):
                return TrainingRun(folder=folder, **dict(manifest))
            break
    return None


def _is_same_model(path: Path, record: Input) -> bool:
    """A model that no step wrote has no history to mistake, so its weights are not hashed."""
    try:
        source = part_of_artifact(path)
    except UserError:
        return (path / RUN_RECORD).exists()
    return source.digest == record.digest if source else path.exists()


def _adapter_base(folder: Path) -> Path | None:
    """The local model under an adapter that another program trained."""
    with suppress(OSError, ValueError, KeyError):
        named = json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        if named and Path(named).is_dir():
            return Path(named).resolve()
    return None


def _was_undone(run: TrainingRun) -> bool:
    """FTPO empties its adapter when loops did not lessen."""
    loops = run.results.get("loops")
    return bool(loops and loops["after"] >= loops["before"])
