"""Find the training runs behind a model, and the data that they were trained on.

The contamination check and the model card both use this. Unlike `lineage`, it follows only models,
and it also reads checkpoints and adapters that have no manifest.
"""

import glob
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import WORK_DIR, ArtifactFolder
from endonym.pipeline.manifest import Input
from endonym.pipeline.sources import Source, artifact_source, find_source
from endonym.pipeline.step import step_class

RUN_RECORD = "state/run.json"
"""The file in a checkpoint that holds its `TrainingRun`, since it has no manifest yet."""

PARENT_MODEL_FIELDS = ("base", "model", "models")
"""The input fields that hold the models that another model is made from."""


class TrainingRun(BaseModel):
    """A step that made a model, as its manifest or its checkpoint records it."""

    model_config = ConfigDict(defer_build=True)

    folder: Path
    kind: str
    settings: dict[str, Any]
    inputs: list[Input]
    results: dict[str, Any] = {}

    def trained_inputs(self) -> list[Input]:
        """Return the inputs that were trained on, without validation text and tokenizers."""
        fields = step_class(self.kind).trained_fields
        return [record for record in self.inputs if record.field in fields]

    def find_input(self, record: Input) -> Source:
        """Return one of the run's inputs. Raise `InputUnavailable` if it is gone or has changed."""
        if record.path is None:
            raise InputUnavailable("was streamed from the Hugging Face Hub")
        location = os.path.normpath(self.folder / record.path)
        if not Path(location).exists():
            raise InputUnavailable("has been deleted or moved")
        if pattern := self.results.get("globs", {}).get(record.digest):
            location = str(Path(glob.escape(location), pattern))
        with suppress(UserError, OSError):
            source = find_source(location)
            if source.digest == record.digest:
                return source
        raise InputUnavailable("has changed since")


class InputUnavailable(Exception):
    """A run's input can no longer be read. The message is a phrase that follows its name."""


class Ancestry(NamedTuple):
    """The training that endonym did on a model. How a published base was trained is unknown."""

    runs: list[TrainingRun]
    """The training runs, oldest first."""
    lost: list[str]
    """The names of earlier models whose history can no longer be read."""


def ancestry(*models: Source) -> Ancestry:
    """Follow models back through adapters, merges, exports, checkpoints and added tokens."""
    runs: list[TrainingRun] = []
    lost: list[str] = []
    visited: set[Path] = set()

    def visit(path: Path) -> None:
        step = _producing_step(path)
        folder = step.folder if step else path
        if folder in visited:
            return
        visited.add(folder)
        if not step:
            is_checkpoint = WORK_DIR in path.parts or (path / "state/history.json").exists()
            if is_checkpoint:  # The first release wrote checkpoints without a run record.
                lost.append(path.name)
            if base := _adapter_base(path):
                visit(base)
            return
        for record in step.inputs:
            if record.field in PARENT_MODEL_FIELDS and record.path:
                parent = (step.folder / record.path).resolve()
                if _is_same_model(parent, record):
                    visit(parent)
                else:
                    lost.append(record.name)
        if step_class(step.kind).trained_fields and not _was_discarded(step):
            runs.append(step)

    for model in models:
        if not model.on_hub:
            visit(model.path.resolve())
    return Ancestry(runs, lost)


def _producing_step(model: Path) -> TrainingRun | None:
    """Return the step that wrote a model's folder, a GGUF file or a checkpoint."""
    with suppress(OSError, ValueError):
        return TrainingRun.model_validate_json((model / RUN_RECORD).read_bytes())
    for folder in (model, *model.parents[:2]):
        if manifest := ArtifactFolder(folder).manifest():
            if any((folder / name).is_relative_to(model) for name in manifest.outputs):
                return TrainingRun(folder=folder, **dict(manifest))
            break
    return None


def _is_same_model(path: Path, record: Input) -> bool:
    """Return whether `path` still holds the model that `record` describes.

    A model that no step wrote has no history that could be wrong, so its weights are not hashed.
    """
    try:
        source = artifact_source(path)
    except UserError:
        return (path / RUN_RECORD).exists()
    return source.digest == record.digest if source else path.exists()


def _adapter_base(folder: Path) -> Path | None:
    """Return the local base model of an adapter that another program trained."""
    with suppress(OSError, ValueError, KeyError):
        base = json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        if base and Path(base).is_dir():
            return Path(base).resolve()
    return None


def _was_discarded(run: TrainingRun) -> bool:
    """Return whether FTPO zeroed its adapter, which it does when loops did not become rarer."""
    loops = run.results.get("loops")
    return bool(loops and loops["after"] >= loops["before"])
