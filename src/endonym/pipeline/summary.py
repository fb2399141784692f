"""A finished step, told on standard output."""

from endonym.pipeline.manifest import Table
from endonym.pipeline.runner import Artifact


def show(artifact: Artifact) -> None:
    """Print what the step found, and where its artifact is."""
    manifest = artifact.manifest
    when = "unchanged, skipped" if artifact.skipped else f"{manifest.seconds:.1f} s"
    print(f"{artifact.path} ({when}): {manifest.summary}")
    for table in manifest.tables:
        print(f"\n{_lay_out(table)}\n")
    for warning in manifest.warnings:
        print(f"  Warning: {warning}")
    print(end="", flush=True)


def _lay_out(table: Table) -> str:
    rows = [table.columns, *table.cells()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for name, *values in rows:
        cells = map(str.rjust, values, widths[1:])
        lines.append("  ".join([name.ljust(widths[0]), *cells]).rstrip())
    return "\n".join(f"  {line}" for line in lines)
