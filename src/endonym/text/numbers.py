"""Numbers as a language writes them, in any script's digits."""

import re
import unicodedata
from decimal import Decimal
from functools import cache

from endonym.text.languages import locale_of

_THIN = "\u00a0\u2009\u202f"
_DIGITS = re.compile(r"\d")
_PLAIN = str.maketrans({"−": "-", "–": "-", "٫": ".", "٬": _THIN[0], "．": ".", "’": "'"})


@cache
def _separators(language: str) -> tuple[str, str]:
    """The decimal mark and the grouping marks, from CLDR. English's, if it has none."""
    from babel import numbers

    locale = locale_of(language)
    group = numbers.get_group_symbol(locale).translate(_PLAIN)
    return numbers.get_decimal_symbol(locale), _THIN + (" " if group in _THIN else group)


@cache
def _pattern(language: str) -> re.Pattern[str]:
    """Groups are of three, or of two and then three as in South Asia."""
    decimal, groups = _separators(language)
    forms = [
        rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+(?!\d)(?P<a>[{decimal}.]\d+)?",
        # Whatever the language, these cannot be read in another way.
        r"[1-9]\d{0,2}(?:(?:,\d{3}){2,}|(?:,\d\d)+,\d{3}|,\d{3}(?=\.\d))(?!\d)(?P<b>\.\d+)?",
        rf"\d+(?P<c>[{decimal}.]\d+)?",
        r"(?<![\w.])(?P<d>\.\d+)",
    ]
    return re.compile(
        rf"(?P<minus>(?<![\w)%])-[$£€]?)?(?:{'|'.join(forms)})(?:/(?P<over>[1-9]\d*))?"
    )


def numbers_in(text: str, language: str) -> list[Decimal]:
    """Every number, in order. A point is a decimal mark too, where it cannot be a grouping."""
    return [_value(found) for found in _pattern(language).finditer(_plain(text))]


def one_number(text: str, language: str) -> Decimal | None:
    """The number that is all of `text`. Answer keys are mostly written as in English."""
    for reading in ("eng", language):
        if found := _pattern(reading).fullmatch(_plain(text).strip()):
            return _value(found)
    return None


def _plain(text: str) -> str:
    return _DIGITS.sub(lambda digit: str(unicodedata.digit(digit[0])), text).translate(_PLAIN)


def _value(found: re.Match[str]) -> Decimal:
    fraction = next(filter(None, found.group("a", "b", "c", "d")), "")
    whole = re.sub(r"\D", "", found[0].partition("/")[0].removesuffix(fraction))
    value = Decimal(f"{whole or 0}.{fraction[1:] or 0}")
    value = value / Decimal(found["over"]) if found["over"] else value
    return -value if found["minus"] else value
