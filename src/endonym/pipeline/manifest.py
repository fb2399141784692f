"""The schema of `manifest.json`: a step's settings, inputs, outputs and results.

The field names in this module are stored keys, so renaming one changes the format.
"""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, computed_field

from endonym.pipeline.errors import UserError
from endonym.pipeline.licenses import share_alike
from endonym.pipeline.privacy import excerpt, map_strings, mask_private

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
KEPT = "kept"
"""The key that counts kept documents, beside the keys that count each reason for dropping one."""
MAX_EXAMPLES = 5
MAX_TABLE_ROWS = 40


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True)  # Building every schema would slow `--help` down.


class Example(_Record):
    """One dropped document, with the evidence for dropping it."""

    id: str
    evidence: dict[str, Any]

    def masked(self, reason: str) -> "Example":
        """Return a copy that is safe to show: shortened, with keys and contact details masked.

        A byline is a person's name, and the words `shared` with a benchmark can start or end in
        the middle of a contact detail, so neither is quoted. `rejected/` and `cut/` have both.
        """
        evidence = {name: value for name, value in self.evidence.items() if name != "shared"}
        if isinstance(text := evidence.get("text"), str):
            evidence["text"] = "" if reason == "byline" else excerpt(text)
        return map_strings(Example(id=self.id, evidence=evidence), mask_private)


def pick_examples(ids: list[str]) -> list[int]:
    """Return the indices of a few ids. They are chosen by hash, so every run picks the same."""
    return sorted(range(len(ids)), key=lambda index: zlib.crc32(ids[index].encode()))[:MAX_EXAMPLES]


class DropCounts(_Record):
    """How many documents a step kept, and how many it dropped for each reason."""

    sources: dict[str, dict[str, int]] = {}
    """For each source, the number of documents under `KEPT` and under each reason."""
    examples: dict[str, list[Example]] = {}
    """A few dropped documents for each reason."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def read(self) -> int:
        """The number of documents that were read, whether kept or dropped."""
        return sum(sum(counts.values()) for counts in self.sources.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kept(self) -> int:
        """The number of documents that were kept."""
        return sum(counts.get(KEPT, 0) for counts in self.sources.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dropped(self) -> dict[str, int]:
        """The number of dropped documents for each reason, the most common reason first."""
        reasons: Counter[str] = Counter()
        for counts in self.sources.values():
            reasons.update(counts)
        return {reason: count for reason, count in reasons.most_common() if reason != KEPT}

    def rename_sources(self, rename: Callable[[str], str]) -> "DropCounts":
        """Return a copy with each source renamed. Sources that get the same name are added up."""
        sources: dict[str, Counter[str]] = {}
        for name, counts in self.sources.items():
            sources.setdefault(rename(name), Counter()).update(counts)
        return DropCounts(
            sources={name: dict(counts) for name, counts in sources.items()}, examples=self.examples
        )

    @classmethod
    def sum(cls, shards: Iterable["DropCounts"]) -> "DropCounts":
        """Add up the counts of several shards, and keep a few examples of each reason."""
        sources: dict[str, Counter[str]] = {}
        examples: dict[str, list[Example]] = {}
        for shard in shards:
            for source, counts in shard.sources.items():
                sources.setdefault(source, Counter()).update(counts)
            for reason, shard_examples in shard.examples.items():
                pool = examples.get(reason, []) + shard_examples
                picked = pick_examples([example.id for example in pool])
                examples[reason] = [pool[index] for index in picked]
        return cls(
            sources={name: dict(counts) for name, counts in sources.items()}, examples=examples
        )


class Table(_Record):
    """A table for people to read, in the terminal and in the report."""

    title: str
    columns: list[str]
    rows: list[list[str | int | float | None]]

    @classmethod
    def truncated(cls, title: str, columns: list[str], rows: list[list[Any]]) -> "Table":
        """Build a table of the first `MAX_TABLE_ROWS` rows. The title says if there were more."""
        if len(rows) > MAX_TABLE_ROWS:
            title += f" (the first {MAX_TABLE_ROWS} of {len(rows):,})"
        return cls(title=title, columns=columns, rows=rows[:MAX_TABLE_ROWS])

    def cells(self) -> list[list[str]]:
        """Return the rows with every value formatted as text."""
        return [[_format_cell(value) for value in row] for row in self.rows]


def _format_cell(value: str | int | float | None) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return value or ""


class Point(_Record):
    """A point of a plot. Each margin is half the width of its 95% interval."""

    x: float
    y: float
    x_margin: float = 0
    y_margin: float = 0


class Series(_Record):
    """A named set of points in a plot."""

    name: str
    points: list[Point]
    marked: bool = True
    """Whether each point gets a marker."""
    joined: bool = False
    """Whether a line joins the points."""


class Plot(_Record):
    """A chart that the report draws. `x` and `y` are the labels of the axes."""

    x: str
    y: str
    series: list[Series]
    logarithmic: bool = False
    """Whether the x axis is logarithmic."""
    names: list[str] = []
    """For a categorical x axis, the labels at x = 0, 1, 2 and so on."""


class StepResult(_Record):
    """What a step reports about its work. The runner stores it in the manifest."""

    summary: str
    warnings: list[str] = []
    tables: list[Table] = []
    plots: list[Plot] = []
    documents: DropCounts | None = None
    passages: DropCounts | None = None
    """The passages that were cut from documents that were kept."""
    licenses: list[str] = []
    results: dict[str, Any] = {}
    """Figures for programs to read. The wording of summaries, warnings and tables may change."""

    def masked(self) -> "StepResult":
        """Return a copy with API keys and contact details masked, as a manifest stores it."""
        renamed = {
            name: counts and counts.rename_sources(mask_private)
            for name, counts in (("documents", self.documents), ("passages", self.passages))
        }
        return map_strings(self.model_copy(update=renamed), mask_private)


class Input(_Record):
    """One input of a step, under the name of the step's field that it was given in."""

    field: str
    name: str
    digest: str
    path: str | None
    """Relative to the artifact, so that a tree of artifacts can move. None if it is on the Hub."""


class Output(_Record):
    """One file that a step wrote."""

    size: int
    digest: str


class Manifest(StepResult):
    """The record of a finished step. A folder without one is not an artifact."""

    endonym: str
    """The version of endonym that wrote it."""
    format_version: int
    kind: str
    version: int
    key: str
    """The hash of the step's kind, version, non-default settings and inputs' content."""
    settings: dict[str, Any]
    inputs: list[Input]
    outputs: dict[str, Output]
    finished: str
    seconds: float
    libraries: dict[str, str]
    hardware: dict[str, str | int]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def share_alike(self) -> list[str]:
        """The share-alike licences, which require this artifact to have the same terms."""
        return share_alike(self.licenses)


def read_manifest(path: Path) -> Manifest | None:
    """Read a manifest. Return None if the file is missing or is not one of endonym's."""
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(fields, dict) or not {"endonym", "format_version"} <= fields.keys():
        return None
    check_format_version(fields, FORMAT_VERSION, path)
    try:
        return Manifest.model_validate(fields)
    except ValidationError:
        raise UserError(f"{path} is damaged. Delete its folder and run that step again.") from None


def check_format_version(fields: dict[str, Any], latest: int, path: Path) -> dict[str, Any]:
    """Return a stored record's fields, or raise a UserError if its format is newer than ours."""
    if fields.get("format_version", 1) not in range(1, latest + 1):
        raise UserError(f"{path} was written by a later endonym. Upgrade to open it.")
    return fields
