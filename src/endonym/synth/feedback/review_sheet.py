"""`review sheet`: write a seeded sample of rows as a spreadsheet for speakers to rate."""

import csv
import heapq
from collections.abc import Iterator

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import is_chat, to_openai_chat
from endonym.data.conversations import Message
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.synth.filters.rows import content_texts
from endonym.synth.rows import Row
from endonym.synth.steps import ReviewSheet

CODE_COLUMN, RATING_COLUMN = "row", "valid"
CODE_PREFIX = "row-"


def write_review_sheet(step: ReviewSheet, job: Job) -> StepResult:
    """Write `sheet.csv` with the rows that have the smallest seeded hashes.

    A row's code is a hash of its content, so ratings from another sample cannot be counted for it.
    """
    count = 0

    def hashed_rows() -> Iterator[tuple[str, Row]]:
        nonlocal count
        for source in job.sources["rows"]:
            for row in read_rows(source):
                count += 1
                yield digest([step.seed, count, row.fields]), row.fields

    sample = heapq.nsmallest(step.size, hashed_rows(), key=lambda pair: pair[0])
    if not sample:
        raise UserError("There are no rows to review: every input is empty.")
    with (job.out / "sheet.csv").open("w", encoding="utf-8-sig", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow([CODE_COLUMN, RATING_COLUMN, "comment", "text", "original", "id"])
        for row_hash, row in sample:
            row_id = str(row.get("id", ""))
            try:
                cells = _format_row(row), _format_row(row.get("original")), row_id
            except ValueError as error:
                raise UserError(f"The row {row_id} is not a valid conversation: {error}.") from None
            sheet.writerow([CODE_PREFIX + row_hash[-12:], "", "", *map(_escape_formula, cells)])
    return StepResult(
        summary=f"sheet.csv has {len(sample):,} of {count:,} rows. Give each rater a copy, to "
        f"write yes or no under '{RATING_COLUMN}', then pass the copies to `endonym review score`",
        licenses=sorted({str(row["license"]) for _, row in sample if "license" in row}),
    )


def _format_row(row: object) -> str:
    """Return a row as text for one cell, with the role before each turn of a conversation."""
    if not isinstance(row, dict) or not is_chat(row):
        return "\n\n".join(content_texts(row))
    return "\n\n".join(map(_format_turn, to_openai_chat(row)["messages"]))


def _format_turn(turn: Message) -> str:
    calls = (call["function"] for call in turn.get("tool_calls", ()))
    calls_text = "".join(f"{call['name']}({call['arguments']})" for call in calls)
    return f"{turn['role']}: {turn.get('content') or ''}{calls_text}"


def _escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula (CSV injection)."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@", "＝")) else cell
