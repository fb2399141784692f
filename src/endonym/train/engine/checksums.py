"""Tells a whole checkpoint from one that was cut off or damaged after it was saved."""

import json
import pickle
from pathlib import Path

import torch.distributed.checkpoint as distributed

from endonym.pipeline.ancestry import RUN_RECORD
from endonym.pipeline.digests import file_digest
from endonym.pipeline.folder import written_whole

_CHECKSUMS = "state/checksums.json"


def seal(checkpoint: Path) -> None:
    """Record the hash of each file that resuming reads."""
    with written_whole(checkpoint / _CHECKSUMS, durable=True) as file:
        file.write(json.dumps(_checksums(checkpoint)).encode())


def is_whole(checkpoint: Path) -> bool:
    """Return whether a run can safely resume from this checkpoint."""
    try:
        if (checkpoint / _CHECKSUMS).exists() or (checkpoint / RUN_RECORD).exists():
            return bool(
                json.loads((checkpoint / _CHECKSUMS).read_bytes()) == _checksums(checkpoint)
            )
        return _has_full_length(checkpoint / "state")
    except (OSError, ValueError, EOFError, pickle.UnpicklingError):
        return False


def _checksums(checkpoint: Path) -> dict[str, str]:
    """Files that a file manager adds do not count."""
    paths = [*checkpoint.glob("state/*.distcp"), checkpoint / "state/.metadata"]
    return {path.name: file_digest(path) for path in [*paths, checkpoint / "state/history.json"]}


def _has_full_length(state: Path) -> bool:
    """All that can be checked in an older checkpoint, which has no checksums."""
    json.loads((state / "history.json").read_bytes())
    parts = distributed.FileSystemReader(state).read_metadata().storage_data.values()
    return all((state / p.relative_path).stat().st_size >= p.offset + p.length for p in parts)
