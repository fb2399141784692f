"""Parse dates. A corpus stores them as written; only year-first dates and Unix times are used."""

import re
from datetime import UTC, datetime

_UNIX_TIME = re.compile(r"1\d{9}(\d{3}|\.\d+)?")  # in seconds or milliseconds
_YEAR_FIRST = re.compile(
    r"\s*([12]\d{3})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d)(?:\d{6})?)?(?:[T ]|$)"
)


def day_number(date: str) -> int:
    """Convert a date to a sortable integer: `2024-03-09` to 20240309, and `2024` to 20240000.

    Return 0 if the date is invalid or ambiguous, as `03/09/2024` is.
    """
    if _UNIX_TIME.fullmatch(date):
        date = datetime.fromtimestamp(int(date[:10]), UTC).isoformat()
    if not (match := _YEAR_FIRST.match(date)):
        return 0
    month, day = int(match[2] or match[4] or 0), int(match[3] or match[5] or 0)
    return int(match[1]) * 10_000 + month * 100 + day if month <= 12 and day <= 31 else 0


def iso_day(number: int) -> str:
    """Convert a result of `day_number` back to an ISO 8601 date."""
    return f"{number // 10_000}-{number // 100 % 100:02}-{number % 100:02}".replace("-00", "")


def to_iso_date(date: str | None, date_format: str) -> str | None:
    """Return a date in ISO 8601 form, or None if it does not match the `strptime` format."""
    try:
        return date and datetime.strptime(date.strip(), date_format).date().isoformat()
    except ValueError:
        return None
