"""`manifest.json`: what a step was given, what it wrote and what it found."""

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
EXAMPLES = 5
ROWS = 40


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Example(_Record):
    """One dropped document."""

    id: str
    evidence: dict[str, Any]

    def masked(self, reason: str) -> "Example":
        """Return a copy that is fit to show: short, and with no key or contact.

        A byline is a person's name, and the words `shared` with a benchmark can start or end
        inside a contact, so neither is quoted. `rejected/` and `cut/` have both.
        """
        evidence = {name: value for name, value in self.evidence.items() if name != "shared"}
        if isinstance(text := evidence.get("text"), str):
            evidence["text"] = "" if reason == "byline" else excerpt(text)
        return map_strings(Example(id=self.id, evidence=evidence), mask_private)


def pick_examples(ids: list[str]) -> list[int]:
    """The positions of a few ids, spread at random yet the same in every run."""
    return sorted(range(len(ids)), key=lambda at: zlib.crc32(ids[at].encode()))[:EXAMPLES]


class Tally(_Record):
    """What became of the documents that a step read."""

    sources: dict[str, dict[str, int]] = {}
    """For each source, how many were kept and how many were dropped for each reason."""
    examples: dict[str, list[Example]] = {}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def read(self) -> int:
        return sum(sum(fates.values()) for fates in self.sources.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kept(self) -> int:
        return sum(fates.get(KEPT, 0) for fates in self.sources.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dropped(self) -> dict[str, int]:
        reasons: Counter[str] = Counter()
        for fates in self.sources.values():
            reasons.update(fates)
        return {reason: count for reason, count in reasons.most_common() if reason != KEPT}

    def renamed(self, change: Callable[[str], str]) -> "Tally":
        """Return a copy with each source renamed. Those that get the same name are added up."""
        sources: dict[str, Counter[str]] = {}
        for name, fates in self.sources.items():
            sources.setdefault(change(name), Counter()).update(fates)
        return Tally(sources={name: dict(f) for name, f in sources.items()}, examples=self.examples)

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        """The tally of several shards together."""
        sources: dict[str, Counter[str]] = {}
        examples: dict[str, list[Example]] = {}
        for tally in tallies:
            for source, fates in tally.sources.items():
                sources.setdefault(source, Counter()).update(fates)
            for reason, more in tally.examples.items():
                pool = examples.get(reason, []) + more
                examples[reason] = [pool[at] for at in pick_examples([e.id for e in pool])]
        return cls(sources={name: dict(f) for name, f in sources.items()}, examples=examples)


class Table(_Record):
    """Findings that both the terminal and the report show."""

    title: str
    columns: list[str]
    rows: list[list[str | int | float | None]]

    @classmethod
    def of_largest(cls, title: str, columns: list[str], rows: list[list[Any]]) -> "Table":
        """The first rows of a table that could be endless. The title says if there are more."""
        more = f" (the first {ROWS} of {len(rows):,})" if len(rows) > ROWS else ""
        return cls(title=title + more, columns=columns, rows=rows[:ROWS])

    def cells(self) -> list[list[str]]:
        """The rows as people read them."""
        return [[_cell(value) for value in row] for row in self.rows]


def _cell(value: str | int | float | None) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    return f"{value:,}" if isinstance(value, int) else value or ""


class Point(_Record):
    x: float
    y: float
    x_margin: float = 0
    y_margin: float = 0
    """Half of each 95% interval."""


class Series(_Record):
    name: str
    points: list[Point]
    marked: bool = True
    joined: bool = False


class Plot(_Record):
    """Findings that the report draws."""

    x: str
    y: str
    series: list[Series]
    logarithmic: bool = False
    """Of x."""
    names: list[str] = []
    """What stands at x = 0, 1, 2 and so on, if x is no quantity."""


class Outcome(_Record):
    """What a step says about its work."""

    summary: str
    warnings: list[str] = []
    tables: list[Table] = []
    plots: list[Plot] = []
    documents: Tally | None = None
    passages: Tally | None = None
    """What was cut from documents that stayed."""
    licenses: list[str] = []
    results: dict[str, Any] = {}

    def masked(self) -> "Outcome":
        """Return a copy with no key or contact, as a manifest stores it."""
        tallies = {"documents": self.documents, "passages": self.passages}
        merged = {name: tally and tally.renamed(mask_private) for name, tally in tallies.items()}
        return map_strings(self.model_copy(update=merged), mask_private)


class Input(_Record):
    """One input of a step."""

    field: str
    name: str
    digest: str
    path: str | None
    """Relative to the artifact, so that a tree of artifacts can move. None for a Hub model."""


class Output(_Record):
    """One file that a step wrote."""

    size: int
    digest: str


class Manifest(Outcome):
    """The record of a finished step. A folder without one is not an artifact."""

    endonym: str
    format_version: int
    kind: str
    version: int
    key: str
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
        """The licences that ask for their own terms on this artifact."""
        return share_alike(self.licenses)


def read_manifest(path: Path) -> Manifest | None:
    """The manifest at `path`; None if there is no such file, or if another program wrote it."""
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(fields, dict) or not {"endonym", "format_version"} <= fields.keys():
        return None
    refuse_newer(fields, FORMAT_VERSION, path)
    try:
        return Manifest.model_validate(fields)
    except ValidationError:
        raise UserError(f"{path} is damaged. Delete its folder and run that step again.") from None


def refuse_newer(fields: dict[str, Any], known: int, path: Path) -> dict[str, Any]:
    """The fields of a stored record, if this release knows their format."""
    if fields.get("format_version", 1) not in range(1, known + 1):
        raise UserError(f"{path} was written by a later endonym. Upgrade to open it.")
    return fields
