"""Print a step's result on standard output."""

import re
from pathlib import Path

from endonym.pipeline.manifest import StepResult, Table
from endonym.pipeline.privacy import map_strings, mask_private
from endonym.pipeline.runner import Artifact


def print_artifact(artifact: Artifact, summary_only: bool = False) -> None:
    """Print an artifact's path, running time and result, or only the result's summary line."""
    manifest = artifact.manifest
    status = "unchanged, skipped" if artifact.skipped else f"{manifest.seconds:.1f} s"
    cwd = Path.cwd()
    path = artifact.path.relative_to(cwd) if artifact.path.is_relative_to(cwd) else artifact.path
    result = StepResult(summary=manifest.summary) if summary_only else manifest
    print_result(result, f"{path} ({status}): ")


def print_result(result: StepResult, prefix: str = "") -> None:
    """Print a result's summary, tables and warnings.

    Keys and contact details are masked, because the first release stored them in manifests.
    """
    print(mask_private(prefix) + mask_private(result.summary))
    for table in result.tables:
        print(f"\n{format_table(table)}\n")
    for warning in result.warnings:
        print(f"  Warning: {mask_private(warning)}")
    print(end="", flush=True)


def format_table(table: Table) -> str:
    """Format a table for the terminal, with text aligned left and numbers aligned right."""
    table = map_strings(table, mask_private)
    columns = []
    for index, (heading, *cells) in enumerate(zip(table.columns, *table.cells(), strict=True)):
        is_numeric = index > 0 and all(re.match(r"[-+?\d]|$", cell) for cell in cells)
        align = str.rjust if is_numeric else str.ljust
        width = max(map(len, [heading, *cells]))
        columns.append([align(cell, width) for cell in (heading, *cells)])
    lines = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return "\n".join(f"  {line}" for line in (table.title, *lines))
