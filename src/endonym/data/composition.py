"""What some data is made of: how much comes from each source, under which licence, by whom."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.documents import license_of
from endonym.pipeline.lineage import lineage
from endonym.pipeline.sources import Source

COLUMNS = ("source", "license", "metadata")
"""The columns of a corpus that `Composition.add_documents` reads."""


class Origin(NamedTuple):
    """Where some rows come from."""

    source: str
    license: str | None
    machine: str | None
    """The model that wrote or translated them, if one did."""
    unit: str
    """What a row is, such as "documents" or "conversations"."""

    @classmethod
    def of_row(cls, fields: dict[str, Any], file: str, unit: str) -> "Origin":
        """Return the origin that a row states. `file` stands in for a missing source."""
        source, license = str(fields.get("source") or file), license_of(fields)
        machine = fields.get("teacher") if "kind" in fields else None
        machine = machine or (source if fields.get("kind") == "replay" else None)  # from `rehearse`
        return cls(
            source, None if license == "unknown" else license, machine and str(machine), unit
        )

    @classmethod
    def of_loops(cls, mined: Source, model: str) -> "Origin":
        """Return the origin of FTPO's rows: a model's own replies, under its prompts' licences."""
        licenses = mined.manifest.licenses if mined.manifest else []
        return cls(mined.name, " AND ".join(licenses) or None, model, "loops")


class Composition:
    """Counts rows, and the tokens that were trained on, by origin."""

    def __init__(self) -> None:
        self.amounts: dict[Origin, tuple[int, int]] = {}

    def add(self, origin: Origin, rows: int, tokens: int = 0) -> None:
        """Count more rows of one origin."""
        earlier_rows, earlier_tokens = self.amounts.get(origin, (0, 0))
        self.amounts[origin] = earlier_rows + rows, earlier_tokens + tokens

    def add_documents(self, table: pa.Table, rehearsers: set[str]) -> None:
        """Count documents, and their `tokens` if the table has that column.

        `rehearsers` are the sources that are models, as `rehearsers_behind` gives them.
        """
        if "tokens" not in table.column_names:
            table = table.append_column("tokens", pa.repeat(0, len(table)))
        found = pc.extract_regex(table["metadata"], r'"kind":.*"teacher":"(?P<name>[^"]+)"')
        groups = table.append_column("teacher", pc.struct_field(found, "name")).group_by(
            ["source", "license", "teacher"], use_threads=False
        )
        for row in groups.aggregate([([], "count_all"), ("tokens", "sum")]).to_pylist():
            source = row["source"]
            machine = row["teacher"] or (source if source in rehearsers else None)
            license = None if row["license"] == "unknown" else row["license"]
            origin = Origin(source, license, machine, "documents")
            self.add(origin, row["count_all"], row["tokens_sum"])

    def stored(self) -> list[dict[str, Any]]:
        """Return the counts as a manifest holds them, the largest first."""
        ordered = sorted(self.amounts.items(), key=lambda item: item[1][::-1], reverse=True)
        return [
            origin._asdict() | {"rows": rows, "tokens": tokens}
            for origin, (rows, tokens) in ordered
        ]

    def add_stored(self, stored: Iterable[dict[str, Any]]) -> None:
        """Add what `stored` gave."""
        for line in stored:
            self.add(Origin(*(line[name] for name in Origin._fields)), line["rows"], line["tokens"])


def rehearsers_behind(sources: Sequence[Source]) -> set[str]:
    """Return the models whose `rehearse` text may be in these corpora, under the model's name."""
    entries = lineage([source for source in sources if source.artifact])
    return {
        record.name
        for entry in entries
        if entry.manifest.kind == "rehearse"
        for record in entry.manifest.inputs
    }
