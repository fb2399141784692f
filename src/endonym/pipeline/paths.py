"""Expand the paths that users type."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` expanded.

    `Path.expanduser` raises on a name such as `~$report.docx`, which Office leaves in folders.
    """
    return Path(os.path.expanduser(path))  # noqa: PTH111


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute path without `..`. Symbolic links are not resolved."""
    return Path(os.path.abspath(user_path(path)))  # noqa: PTH100
