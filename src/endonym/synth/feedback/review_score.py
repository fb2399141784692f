"""`review score`: filled-in sheets, as spreadsheets save them, to a rate and an agreement."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile
from typing import Any

from scipy.stats import binomtest

from endonym.data.corpus import files_of
from endonym.data.formats.csv import read_sheet
from endonym.data.read_options import Reading
from endonym.data.records import NOTHING_LOST, Piece, Records, values_of
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import distinct_names
from endonym.synth.feedback.review_sheet import ROW, VALID

_SAID = {True: "yes y 1 1.0 true valid ok ✓ ✔", False: "no n 0 0.0 false invalid ✗ ✘"}
_VERDICTS = {word: verdict for verdict, words in _SAID.items() for word in words.split()}


def score_sheets(job: Job) -> Outcome:
    """A row is valid if most of those who rated it say so. A tie is not."""
    raters: dict[str, dict[str, bool | None]] = {}
    for name, source in zip(
        distinct_names(job.sources["sheets"]), job.sources["sheets"], strict=True
    ):
        if source.manifest:  # whose identity leaves out what raters wrote
            raise UserError(f"Name the sheets themselves, as in {source.path / 'sheet.csv'}.")
        pieces = files_of(source)
        for piece in pieces:
            raters[name if len(pieces) == 1 else f"{name}/{piece.name}"] = _ratings(piece)
    votes: dict[str, list[bool]] = defaultdict(list)
    for ratings in raters.values():
        for row, verdict in ratings.items():
            votes[row] += [] if verdict is None else [verdict]
    if not (rated := [some for some in votes.values() if some]):
        raise UserError(f"No row is rated. Write yes or no in the column '{VALID}'.")

    valid = sum(2 * sum(some) > len(some) for some in rated)
    low, high = binomtest(valid, len(rated)).proportion_ci(method="wilson")
    results: dict[str, Any] = {"rated": len(rated), "valid": valid, "rate": valid / len(rated)}
    results |= {"interval": [float(low), float(high)], **agreement(rated)}
    summary = (
        f"{valid:,} of {len(rated):,} rows are valid: {results['rate']:.1%} "
        f"(95% interval {low:.1%} to {high:.1%})"
    )
    if results["shared"]:
        alpha = "undefined" if results["alpha"] is None else f"{results['alpha']:.2f}"
        summary += (
            f"; on the {results['shared']:,} rated twice or more, agreement is "
            f"{results['agreement']:.1%} and Krippendorff's alpha {alpha}"
        )
    unrated = len(votes) - len(rated)
    warnings = {
        f"{unrated:,} rows have no rating, and are left out.": unrated,
        "No row has two ratings, so agreement is unknown.": not results["shared"],
        "The sheets do not all list the same rows. Are they of one sample?": any(
            len(some) < len(votes) for some in raters.values()
        ),
    }
    rows: list[list[str | int | float | None]] = [
        [name, *(list(ratings.values()).count(said) for said in (True, False, None))]
        for name, ratings in raters.items()
    ]
    table = Table(title="Raters", columns=["sheet", "yes", "no", "blank"], rows=rows)
    return Outcome(
        summary=summary,
        warnings=list(filter(warnings.get, warnings)),
        tables=[table],
        results=results,
    )


def agreement(votes: list[list[bool]]) -> dict[str, Any]:
    """Of pairs of ratings of one row. Alpha is undefined if every rating is the same."""
    if not (shared := [some for some in votes if len(some) > 1]):
        return {"shared": 0, "agreement": None, "alpha": None}
    count, yes = sum(map(len, shared)), sum(map(sum, shared))
    observed = sum(2 * sum(s) * (len(s) - sum(s)) / (len(s) - 1) for s in shared) / count
    expected = 2 * yes * (count - yes) / (count * (count - 1))
    alpha = 1 - observed / expected if expected else None
    return {"shared": len(shared), "agreement": 1 - observed, "alpha": alpha}


def _ratings(piece: Piece) -> dict[str, bool | None]:
    ratings: dict[str, bool | None] = {}
    for line, given in _rows(piece):
        cells = {name.strip().lower(): str(cell).strip().lower() for name, cell in given.items()}
        row, said = cells.get(ROW, ""), cells.get(VALID, "").rstrip(".!")
        where = f"{piece.path}, line {line}"
        if not row.startswith("row-"):
            if said in _VERDICTS and any(cells.get(name) for name in ("text", "id")):
                raise UserError(f"{where}: this rating has lost its code in the column '{ROW}'.")
        elif said and said not in _VERDICTS:
            raise UserError(f"{where}: '{said}' is not yes or no. Put doubts under 'comment'.")
        elif ratings.setdefault(row, _VERDICTS.get(said)) != _VERDICTS.get(said):
            raise UserError(f"{where}: {row} stands twice, with different ratings.")
    if not ratings:
        raise UserError(f"{piece.path} has no rows under the columns {ROW} and {VALID}.")
    return ratings


def _rows(piece: Piece) -> Iterator[tuple[int, dict[str, Any]]]:
    if piece.suffix in (".xlsx", ".xls", ".ods"):
        yield from _workbook_rows(piece)
        return
    # Only ASCII is read, so whichever legacy encoding a spreadsheet chose, this one serves.
    for found in read_sheet(piece, Reading(text_column=VALID, encoding="latin-1")):
        if isinstance(found, Records):
            columns = {name: values_of(column) for name, column in found.columns.items()}
            for at, line in enumerate(found.lines or ()):
                yield line, {name: cells[at] or "" for name, cells in columns.items()}
        elif found.reason not in NOTHING_LOST:
            raise UserError(f"{piece.path}, line {found.line}: {found.problem}.")


def _workbook_rows(piece: Piece) -> Iterator[tuple[int, dict[str, Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(piece.path))
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            for name in book.sheet_names
        ]
    except CalamineError as error:
        raise UserError(f"{piece.path} cannot be read: {error}.") from None
    for sheet in sheets:
        rows = dropwhile(
            lambda row: VALID not in [str(c).strip().lower() for c in row[1]], enumerate(sheet, 1)
        )
        names = list(map(str, next(rows, (0, []))[1]))
        yield from ((line, dict(zip(names, cells, strict=True))) for line, cells in rows)
