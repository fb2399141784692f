"""`review sheet`: a seeded sample, for people who speak the language."""

import csv
import heapq
from collections.abc import Iterator

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import chat_of, is_chat
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.synth.filters.rows import texts_in
from endonym.synth.rows import Fields
from endonym.synth.steps import ReviewSheet

ROW, VALID = "row", "valid"


def draw_sheet(step: ReviewSheet, job: Job) -> Outcome:
    """A row's code stands for its content, so that ratings of other rows never count as its."""
    count = 0

    def lots() -> Iterator[tuple[str, Fields]]:
        nonlocal count
        for row in (row for source in job.sources["rows"] for row in read_rows(source)):
            count += 1
            yield digest([step.seed, count, row.fields]), row.fields

    drawn = heapq.nsmallest(step.size, lots(), key=lambda lot: lot[0])
    if not drawn:
        raise UserError("There are no rows to draw from.")
    with (job.out / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow([ROW, VALID, "comment", "text", "original", "id"])
        for lot, row in drawn:
            try:
                cells = _shown(row), _shown(row.get("original")), str(row.get("id", ""))
            except ValueError as error:
                raise UserError(f"The row {row.get('id', '')} cannot be shown: {error}.") from None
            sheet.writerow([f"row-{lot[-12:]}", "", "", *map(_as_text, cells)])
    return Outcome(
        summary=f"sheet.csv has {len(drawn):,} of {count:,} rows. Give each rater a copy, to write "
        f"yes or no under '{VALID}', then pass the copies to `endonym review score`",
        licenses=sorted({str(row["license"]) for _, row in drawn if "license" in row}),
    )


def _shown(row: object) -> str:
    if not isinstance(row, dict) or not is_chat(row):
        return "\n\n".join(texts_in(row))
    turns = [
        (
            turn["role"],
            turn.get("content") or "",
            *(
                f"{call['function']['name']}({call['function']['arguments']})"
                for call in turn.get("tool_calls", ())
            ),
        )
        for turn in chat_of(row)["messages"]
    ]
    return "\n\n".join(f"{role}: {''.join(said)}" for role, *said in turns)


def _as_text(cell: str) -> str:
    """A spreadsheet would take it for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@", "＝")) else cell
