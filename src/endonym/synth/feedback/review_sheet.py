"""`review sheet`: write a seeded sample of rows as a spreadsheet for speakers to rate."""

import csv
import heapq
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import is_chat, to_openai_chat
from endonym.data.conversations import Message
from endonym.data.pairs import other_side
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sources import Source
from endonym.synth.feedback.steps import ReviewSheet
from endonym.synth.filters.rows import content_texts
from endonym.synth.rows import Row

CODE_COLUMN, RATING_COLUMN = "row", "valid"
CODE_PREFIX = "row-"
SHEET_FILE = "sheet.csv"


class SheetRow(NamedTuple):
    """A row as a rater sees it."""

    code: str
    text: str
    original: str
    """What the text translates, if it is a translation or one side of a pair."""
    id: str


def sample_rows(
    sources: Sequence[Source], size: int, seed: int
) -> tuple[list[tuple[str, Row]], int]:
    """Return the rows that have the smallest seeded hashes, with those, and the number of rows."""
    count = 0

    def hashed_rows() -> Iterator[tuple[str, Row]]:
        nonlocal count
        for source in sources:
            for row in read_rows(source):
                count += 1
                yield digest([seed, count, row.fields]), row.fields

    return heapq.nsmallest(size, hashed_rows(), key=lambda pair: pair[0]), count


def sheet_row(row_hash: str, row: Row) -> SheetRow:
    """Format a row. Its code is from its hash, so ratings of another sample cannot count for it."""
    code, row_id = CODE_PREFIX + row_hash[-12:], str(row.get("id", ""))
    if isinstance(row.get("text"), str) and (side := other_side(row)):
        return SheetRow(code, row["text"], side.text, row_id)
    try:
        return SheetRow(code, _format_row(row), _format_row(row.get("original")), row_id)
    except ValueError as error:
        raise UserError(f"The row {row_id} is not a valid conversation: {error}.") from None


def write_review_sheet(step: ReviewSheet, job: Job) -> StepResult:
    """Write `sheet.csv` with a seeded sample of the rows."""
    sample, count = sample_rows(job.sources["rows"], step.size, step.seed)
    if not sample:
        raise UserError("There are no rows to review: every input is empty.")
    with (job.out / SHEET_FILE).open("w", encoding="utf-8-sig", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow([CODE_COLUMN, RATING_COLUMN, "comment", "text", "original", "id"])
        for row_hash, row in sample:
            code, *cells = sheet_row(row_hash, row)
            sheet.writerow([code, "", "", *map(escape_formula, cells)])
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


def escape_formula(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula (CSV injection)."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@", "＝")) else cell
