"""Refuses a reading option that applies to none of the inputs, since it is likely a mistake."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from endonym.data.formats import FORMATS, format_of
from endonym.data.read_options import Reading
from endonym.data.records import Piece
from endonym.pipeline.errors import UserError, suggest

_NAMES = 50  # the most field names that are remembered for a suggestion


@dataclass
class Usage:
    """What reading met, for the options whose use only the records can show."""

    applied: set[str] = field(default_factory=set)
    """`text_column`, `date_format` and the columns of `columns`, if some record used them."""
    fields: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    """The files that gave a record."""
    date: str | None = None
    """An example."""

    def met(self, piece: Piece, fields: Sequence[str]) -> None:
        """Note that a file has records with these fields."""
        self.files.add(str(piece.path))
        if len(self.fields) < _NAMES:
            self.fields.update(fields[:_NAMES])


def check_formats(pieces: Sequence[Piece], reading: Reading) -> None:
    """Refuse an option that the reader of no file takes. This opens no file."""
    taken = {name for kind in set(map(format_of, pieces)) if kind for name in kind.options.split()}
    if reading.unit == "line" and any(piece.english for piece in pieces):
        taken.add("unit")
    if reading.ocr == "always" and "ocr_language" in taken:  # as pictures always are read
        taken.add("ocr")
    for name, setting in Reading.model_fields.items():
        endings = " ".join(kind.endings for kind in FORMATS if name in kind.options.split())
        if pieces and endings and name not in taken and getattr(reading, name) != setting.default:
            remedy = "Leave it out" + (", or cut with --max-chars" if name == "unit" else "")
            raise UserError(
                f"--{name.replace('_', '-')} applies to none of the inputs, such as "
                f"{pieces[0].name}. It is for files that end in {endings}"
                f"{', and for --english' if name == 'side' else ''}. {remedy}."
            )


def check_usage(usages: Sequence[Usage], reading: Reading) -> None:
    """Refuse a field that no record has, and a date format that no date has."""
    applied = {name for usage in usages for name in usage.applied}
    fields = sorted({name for usage in usages for name in usage.fields})[: 4 * _NAMES]
    wanted = [("text_column", f"--text-column {reading.text_column}", reading.text_column)]
    wanted += [
        (p.partition("=")[0], f"--columns {p}", p.partition("=")[2]) for p in reading.columns
    ]
    for name, written, given in wanted:
        if given and name not in applied:
            raise UserError(f"{written}: no input has a field '{given}'. {suggest(given, fields)}")
    if reading.date_format and "date_format" not in applied:
        date = next((usage.date for usage in usages if usage.date), None)
        problem = (
            f"it fits none of the dates, such as '{date[:40]}'. Correct it"
            if date
            else "no document has a date. Name the field with --columns date=FIELD"
        )
        raise UserError(f"--date-format {reading.date_format}: {problem}, or leave it out.")
