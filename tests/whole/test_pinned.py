"""Every step's output is pinned, so its behaviour cannot change without a new version."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from endonym.steps import STEPS, STUDIES

HERE = Path(__file__).parent


def test_the_pinned_recipe_has_every_kind_of_step():
    tables = tomllib.loads((HERE / "pinned.toml").read_text("utf-8"))["steps"].values()
    missing = {kind.kind for kind in (*STEPS, *STUDIES)} - {table["use"] for table in tables}
    assert not missing, "Add a table for each of these to pinned.toml, and then pin it."


def test_no_output_changes_without_a_new_version(tmp_path):
    argv = [sys.executable, HERE / "pinned_recipe.py", tmp_path / "run"]
    process = subprocess.run(argv, capture_output=True, text=True)
    if process.returncode:
        pytest.fail(process.stdout or process.stderr[-3000:], pytrace=False)
    if "left out" in process.stdout:
        pytest.skip(process.stdout)
