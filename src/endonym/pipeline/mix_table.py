"""Read the data mix of a training run from its manifest.

A manifest records the mix only as its first table. The headings may be reworded, but the table's
position and the order of its columns are a stored format, which `MixRow` names.
"""

from typing import Any, NamedTuple

from endonym.pipeline.manifest import StepResult


class MixRow(NamedTuple):
    """One data source of a training run."""

    name: str
    unique_tokens: int
    trained_tokens: int
    """The tokens that were trained on, counting every repeat."""
    fraction: float
    """This source's fraction of all the trained tokens."""
    epochs: float


def read_mix_table(result: StepResult) -> list[MixRow]:
    """Return the data sources of a training run, in the order in which they were given."""
    rows: list[list[Any]] = result.tables[0].rows
    return [MixRow(*row) for row in rows]
