"""CSV and TSV, as spreadsheets save them and as scripts write them."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from endonym.data.file_io import line_blocks
from endonym.data.read_options import Reading
from endonym.data.records import FIELDS, MAX_DOCUMENT, Fault, Piece, Records, in_batches

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"
_HEADER_WITHIN = 20  # lines
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class _Lines:
    """Numbered lines. Those that a broken row swallowed can be put back."""

    def __init__(self, piece: Piece, reading: Reading) -> None:
        self._blocks = line_blocks(piece, reading.encoding)
        self.ahead: deque[tuple[int, str]] = deque()
        self.taken: list[tuple[int, str]] = []

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while not self.ahead:
            numbers, block = next(self._blocks)
            text = io.StringIO(block.decode(errors="surrogateescape"), newline=None)
            self.ahead.extend(enumerate(text, numbers.start))
        self.taken.append(self.ahead.popleft())
        return self.taken[-1][1]

    def keep_only(self, count: int) -> None:
        """Put back all but the first `count` lines taken."""
        self.ahead.extendleft(reversed(self.taken[count:]))
        del self.taken[count:]


def read_sheet(piece: Piece, reading: Reading) -> Iterator[Records | Fault]:
    """The header is the row that names the text column, whatever the delimiter and title above."""
    csv.field_size_limit(MAX_DOCUMENT)
    lines = _Lines(piece, reading)
    if not (top := list(islice(lines, _HEADER_WITHIN))):
        return
    at, delimiter, header = _header(top, reading, piece.suffix)
    for number, line in lines.taken[:at]:
        if line.strip(f"{_DELIMITERS} \n"):
            yield Fault("above_header", "it stands above the header", number, line.strip())
    lines.keep_only(at + 1)
    yield from in_batches(_rows(lines, delimiter, header))


def _header(top: list[str], reading: Reading, suffix: str) -> tuple[int, str, list[str]]:
    wanted = {reading.text_column.lower()} if reading.text_column else set(FIELDS["text"])
    readings = [
        (
            at,
            delimiter,
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])],
        )
        for at, line in enumerate(top)
        for delimiter in ("\t" if suffix == ".tsv" else "") + _DELIMITERS
    ]
    named = [found for found in readings if wanted & {cell.lower() for cell in found[2]}]
    several = [found for found in readings if sum(map(bool, found[2])) > 1]
    if named and several and _is_data(named[0], several[0]):
        named = []
    first = (named or several or readings)[0][0]
    candidates = (found for found in named or readings if found[0] == first)
    at, delimiter, cells = max(candidates, key=lambda found: len(found[2]))
    return at, delimiter if len(cells) > 1 else _ONE_COLUMN, cells


def _is_data(row: tuple[int, str, list[str]], top: tuple[int, str, list[str]]) -> bool:
    """Whether `text` is only a value, below a full row whose names we do not know."""
    known = {name for names in FIELDS.values() for name in names}
    full = top[0] < row[0] and len(top[2]) == len(row[2]) and all(top[2])
    return full and sum(cell.lower() in known for cell in row[2]) < 2


def _rows(
    lines: _Lines, delimiter: str, header: list[str]
) -> Iterator[tuple[int, dict[str, Any]] | Fault]:
    first = {name: at for at, name in reversed(list(enumerate(header)))}
    names = [n if n and first[n] == at else f"column {at + 1}" for at, n in enumerate(header)]
    blanks = dict.fromkeys(names)  # for the first row, so that an empty column is known to exist
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    while True:
        lines.taken.clear()
        try:
            cells = next(reader, None)
        except csv.Error:
            cells = _unquoted(lines, delimiter, len(names))
        else:
            if cells is None:
                return
            # Scripts write TSV without quoting, and then a quotation mark is only text.
            whole_rows = all(line.count(delimiter) == len(names) - 1 for _, line in lines.taken)
            if len(lines.taken) > 1 and delimiter == "\t" and whole_rows:
                cells = _unquoted(lines, delimiter, len(names))
        number, line = lines.taken[0]
        if cells is None or any(cells[len(names) :]):
            problem = f"its quotes or its number of cells do not fit the header's {len(names)}"
            yield Fault("bad_row", problem, number, _NOT_UTF8.sub("?", line.strip()))
        elif _NOT_UTF8.search("".join(cells)):
            excerpt = _NOT_UTF8.sub("?", line.strip())
            yield Fault.not_utf8(number, excerpt)
        elif any(map(str.strip, cells)) and cells != header:
            yield number, blanks | {n: cell for n, cell in zip(names, cells, strict=False) if cell}
            blanks = {}


def _unquoted(lines: _Lines, delimiter: str, width: int) -> list[str] | None:
    lines.keep_only(1)
    cells = lines.taken[0][1].rstrip("\n").split(delimiter)
    return cells if len(cells) == width else None
