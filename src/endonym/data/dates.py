"""Dates. A corpus keeps them as written, and only those that start with the year count."""

import re
from datetime import UTC, datetime

_UNIX_TIME = re.compile(r"1\d{9}(\d{3}|\.\d+)?")  # in seconds or milliseconds
_YEAR_FIRST = re.compile(
    r"\s*([12]\d{3})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?|(\d\d)(\d\d)(?:\d{6})?)?(?:[T ]|$)"
)


def day_number(date: str) -> int:
    """`2024-03-09` as 20240309 and `2024` as 20240000. 0 if it cannot be read without a guess."""
    if _UNIX_TIME.fullmatch(date):
        date = datetime.fromtimestamp(int(date[:10]), UTC).isoformat()
    if not (found := _YEAR_FIRST.match(date)):
        return 0
    month, day = int(found[2] or found[4] or 0), int(found[3] or found[5] or 0)
    return int(found[1]) * 10_000 + month * 100 + day if month <= 12 and day <= 31 else 0


def iso_day(number: int) -> str:
    """The inverse of `day_number`."""
    return f"{number // 10_000}-{number // 100 % 100:02}-{number % 100:02}".replace("-00", "")


def year_first(date: str | None, layout: str) -> str | None:
    """The date in ISO form. None if it does not fit `layout`."""
    try:
        return date and datetime.strptime(date.strip(), layout).date().isoformat()
    except ValueError:
        return None
