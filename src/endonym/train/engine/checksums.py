"""Detect a checkpoint that was truncated or corrupted after it was saved."""

import json
import pickle
from pathlib import Path

import torch.distributed.checkpoint as dcp

from endonym.pipeline.ancestry import RUN_RECORD
from endonym.pipeline.digests import file_digest
from endonym.pipeline.folder import atomic_write

_CHECKSUMS_FILE = "state/checksums.json"


def write_checksums(checkpoint: Path) -> None:
    """Record the hash of each file that resuming reads."""
    with atomic_write(checkpoint / _CHECKSUMS_FILE, durable=True) as file:
        file.write(json.dumps(_checksums(checkpoint)).encode())


def is_intact(checkpoint: Path) -> bool:
    """Return whether a run can safely resume from this checkpoint."""
    try:
        if (checkpoint / _CHECKSUMS_FILE).exists() or (checkpoint / RUN_RECORD).exists():
            recorded = json.loads((checkpoint / _CHECKSUMS_FILE).read_bytes())
            return bool(recorded == _checksums(checkpoint))
        return _has_full_length(checkpoint / "state")
    except (OSError, ValueError, EOFError, pickle.UnpicklingError):
        return False


def _checksums(checkpoint: Path) -> dict[str, str]:
    """Hash only our own files, and not those that a file manager may add."""
    state = checkpoint / "state"
    paths = [*state.glob("*.distcp"), state / ".metadata", state / "history.json"]
    return {path.name: file_digest(path) for path in paths}


def _has_full_length(state: Path) -> bool:
    """Check that no file is truncated, in a first-release checkpoint, which has no checksums."""
    json.loads((state / "history.json").read_bytes())
    parts = dcp.FileSystemReader(state).read_metadata().storage_data.values()
    return all((state / p.relative_path).stat().st_size >= p.offset + p.length for p in parts)
