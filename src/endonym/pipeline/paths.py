"""Paths as users type them."""

import os
from pathlib import Path


def user_path(given: str | os.PathLike[str]) -> Path:
    """Return `given` with a leading `~` expanded.

    `Path.expanduser` raises on a name such as `~$report.docx`, which Office leaves in folders.
    """
    return Path(os.path.expanduser(given))  # noqa: PTH111


def absolute_path(given: str | os.PathLike[str]) -> Path:
    """Return `given` from the root, without `..`. Symbolic links keep their names."""
    return Path(os.path.abspath(user_path(given)))  # noqa: PTH100
