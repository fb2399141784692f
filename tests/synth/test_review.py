"""`review sheet` and `review score`."""

import csv
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

import endonym
from endonym import ReviewScore, ReviewSheet, UserError
from endonym.synth.feedback.review_score import rater_agreement

ROWS = [
    {"id": f"=id{n}", "question": f'=SUM(A{n}); "Ինչո՞ւ",\nthen', "answer": "4"} for n in range(30)
]


@pytest.fixture
def sheet(do):
    with (do(ReviewSheet, ROWS, size=10) / "sheet.csv").open(
        encoding="utf-8-sig", newline=""
    ) as file:
        return list(csv.reader(file))


def filled(sheet, verdicts):
    return [
        sheet[0],
        *([row[0], rating, *row[2:]] for row, rating in zip(sheet[1:], verdicts, strict=True)),
    ]


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def test_the_sample_is_seeded_and_formulas_are_escaped(do, sheet):
    again, other = (
        (do(ReviewSheet, ROWS, size=10, seed=n) / "sheet.csv").read_text() for n in (0, 1)
    )
    assert len(sheet) == 11 and all(row[0] in again and row[0] not in other for row in sheet[1:])
    assert all(row[3].startswith("'=SUM") and row[5].startswith("'=id") for row in sheet[1:])


def test_sheets_are_read_in_the_formats_that_spreadsheets_save(do, sheet, tmp_path):
    words = ["yes"] * 7 + ["No ", "n", ""]
    book = Workbook()
    for row in [["Round one"], [], *filled(sheet, [True] * 6 + [1, 1, 0, None])]:
        book.active.append(row)
    book.save(tmp_path / "c.xlsx")
    header, *rows = filled(sheet, words)
    files = (
        save(tmp_path / "a.csv", [header, *rows[::-1], [""] * 6], "cp1252", delimiter=";"),
        save(tmp_path / "b.txt", [["Title"], header, *rows], "utf-16", delimiter="\t"),
        tmp_path / "c.xlsx",
    )
    scored = do(ReviewScore, files).manifest
    assert (scored.results["valid"], scored.results["rated"]) == (7, 9)
    assert scored.results["interval"] == pytest.approx(
        [0.4526, 0.9368], abs=1e-4
    )  # Wilson's, by hand
    assert scored.results["agreement"] == pytest.approx(25 / 27)
    assert "1 rows have no rating" in scored.warnings[0]
    with pytest.raises(UserError, match="'maybe' is not yes or no"):
        do(ReviewScore, save(tmp_path / "d.csv", filled(sheet, ["maybe"] * 10)))


def test_a_sheet_filled_in_inside_its_output_folder_is_never_overwritten(do, sheet, tmp_path):
    path = save(tmp_path / "out1/sheet.csv", filled(sheet, "yyyyyyyyyn"))
    rows = tmp_path / "rows0.jsonl"
    assert endonym.run(ReviewSheet(rows=rows, size=10), path.parent).skipped
    with pytest.raises(UserError, match="--overwrite"):
        endonym.run(ReviewSheet(rows=rows, size=11), path.parent)
    assert do(ReviewScore, path).manifest.results["valid"] == 9
    with pytest.raises(UserError, match=r"sheet\.csv"):
        do(ReviewScore, path.parent)


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=4), min_size=1, max_size=8))
def test_krippendorffs_alpha_matches_its_definition(votes):
    units = [unit for unit in votes if len(unit) > 1]
    all_votes = [vote for unit in units for vote in unit]
    if len(set(all_votes)) < 2:
        assert rater_agreement(votes)["alpha"] is None
        return
    within = sum(sum(a != b for a, b in permutations(u, 2)) / (len(u) - 1) for u in units)
    between = sum(a != b for a, b in permutations(all_votes, 2)) / (len(all_votes) - 1)
    assert rater_agreement(votes)["alpha"] == pytest.approx(1 - within / between)


def test_an_original_may_be_plain_text_or_missing(do):
    rows = [{"question": "Bore da", "original": original} for original in ("Good morning", None)]
    assert "Good morning" in (do(ReviewSheet, rows) / "sheet.csv").read_text()
