"""A finished step, told on standard output."""

from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.runner import Artifact


def show(artifact: Artifact, briefly: bool = False) -> None:
    """Print what the step found, and where its artifact is."""
    manifest = artifact.manifest
    when = "unchanged, skipped" if artifact.skipped else f"{manifest.seconds:.1f} s"
    tell(Outcome(summary=manifest.summary) if briefly else manifest, f"{artifact.path} ({when}): ")


def tell(outcome: Outcome, lead: str = "") -> None:
    print(lead + outcome.summary)
    for table in outcome.tables:
        print(f"\n{lay_out(table)}\n")
    for warning in outcome.warnings:
        print(f"  Warning: {warning}")
    print(end="", flush=True)


def lay_out(table: Table) -> str:
    rows = [table.columns, *table.cells()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [table.title]
    for name, *values in rows:
        cells = map(str.rjust, values, widths[1:])
        lines.append("  ".join([name.ljust(widths[0]), *cells]).rstrip())
    return "\n".join(f"  {line}" for line in lines)
