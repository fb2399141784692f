"""Numbers as a language writes them, in any script's digits."""

import re
import unicodedata
from decimal import Decimal
from functools import cache

from endonym.text.languages import locale_of, macrolanguage

_THIN = "\u00a0\u2009\u202f"
_DIGITS = re.compile(r"\d")
_AMBIGUOUS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}")
_PLAIN = str.maketrans({"−": "-", "–": "-", "٫": ".", "٬": _THIN[0], "．": ".", "’": "'"})


@cache
def _separators(language: str) -> tuple[str, str]:
    """The decimal marks and the grouping marks, from CLDR. Both customs, if it has none."""
    from babel import numbers

    locale = locale_of(language)
    if locale.language == "en" and macrolanguage(language) != "en":
        return ".,", f"{_THIN} ,"
    group = numbers.get_group_symbol(locale).translate(_PLAIN)
    return numbers.get_decimal_symbol(locale), _THIN + (" " if group in _THIN else group)


@cache
def _pattern(language: str) -> re.Pattern[str]:
    """Groups are of three, or of two and then three as in South Asia."""
    decimal, groups = _separators(language)
    # Where the comma does not group, as in Xhosa, people use it as a decimal mark.
    marks = "." if decimal == "." and "," in groups else f"{decimal}.,"
    forms = [
        # Whatever the language, these cannot be read in another way.
        r"[1-9]\d{0,2}(?:(?:,\d{3}){2,}|(?:,\d\d)+,\d{3}|,\d{3}(?=\.\d)|,000)(?!\d)(?P<a>\.\d+)?",
        r"[1-9]\d{0,2}(?:\.\d{3}){2,}(?!\.?\d)(?P<b>,\d+)?",
        rf"[1-9]\d{{0,2}}(?:(?:[{groups}]\d{{3}})+| 000(?: \d{{3}})*)(?!\d)(?P<c>[{marks}]\d+)?",
        r"[1-9]\d{0,2}\.000(?!\d)" if decimal == "," else r"[1-9]\d{0,2},\d{3}(?!\d)",
        rf"\d+(?P<d>[{marks}]\d+)?",
        r"(?<![\w.])(?P<e>\.\d+)",
    ]
    return re.compile(
        rf"(?P<minus>(?<![\w)%])-[$£€]?)?(?:{'|'.join(forms)})(?:/(?P<over>[1-9]\d*))?"
    )


def numbers_in(text: str, language: str) -> list[Decimal]:
    """Every number, in order. A point is a decimal mark too, where it cannot be a grouping."""
    return [readings[0] for readings in readings_in(text, language)]


def readings_in(text: str, language: str) -> list[list[Decimal]]:
    """Return the values that each number may have, with the language's own reading first.

    Models often write numbers as English does. So in a language with a decimal comma, `1,250` and
    `1.250` may each be 1.25 or 1250. Nobody writes 70 as `70,000`, so that has one reading.
    """
    has_decimal_comma = "," in _separators(language)[0]
    numbers = []
    for found in _pattern(language).finditer(_plain(text)):
        readings = [value := _value(found)]
        if has_decimal_comma and _AMBIGUOUS.fullmatch(found[0]) and not found[0].endswith("000"):
            readings.append(value * 1000 if found["d"] else value / 1000)
        numbers.append(readings)
    return numbers


def one_number(text: str, language: str) -> Decimal | None:
    """The number that is all of `text`. Answer keys are mostly written as in English."""
    for reading in ("eng", language):
        if found := _pattern(reading).fullmatch(_plain(text).strip()):
            return _value(found)
    return None


def _plain(text: str) -> str:
    return _DIGITS.sub(lambda digit: str(unicodedata.digit(digit[0])), text).translate(_PLAIN)


def _value(found: re.Match[str]) -> Decimal:
    fraction = next(filter(None, found.group("a", "b", "c", "d", "e")), "")
    whole = re.sub(r"\D", "", found[0].partition("/")[0].removesuffix(fraction))
    value = Decimal(f"{whole or 0}.{fraction[1:] or 0}")
    value = value / Decimal(found["over"]) if found["over"] else value
    return -value if found["minus"] else value
