"""A finished step, told on standard output."""

import re
from pathlib import Path

from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.privacy import map_strings, mask_private
from endonym.pipeline.runner import Artifact


def show(artifact: Artifact, briefly: bool = False) -> None:
    """Print what the step found, and where its artifact is."""
    manifest = artifact.manifest
    when = "unchanged, skipped" if artifact.skipped else f"{manifest.seconds:.1f} s"
    here = Path.cwd()
    path = artifact.path.relative_to(here) if artifact.path.is_relative_to(here) else artifact.path
    tell(Outcome(summary=manifest.summary) if briefly else manifest, f"{path} ({when}): ")


def tell(outcome: Outcome, lead: str = "") -> None:
    """Print an outcome. Keys and contacts are masked, since an old manifest may hold some."""
    print(mask_private(lead) + mask_private(outcome.summary))
    for table in outcome.tables:
        print(f"\n{lay_out(table)}\n")
    for warning in outcome.warnings:
        print(f"  Warning: {mask_private(warning)}")
    print(end="", flush=True)


def lay_out(table: Table) -> str:
    """Columns of words stand to the left, and those of figures to the right."""
    table = map_strings(table, mask_private)
    columns = []
    for number, (heading, *cells) in enumerate(zip(table.columns, *table.cells(), strict=True)):
        has_figures = number and all(re.match(r"[-+?\d]|$", cell) for cell in cells)
        width = max(map(len, [heading, *cells]))
        columns.append(
            [(cell.rjust if has_figures else cell.ljust)(width) for cell in (heading, *cells)]
        )
    lines = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return "\n".join(f"  {line}" for line in (table.title, *lines))
