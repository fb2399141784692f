"""Parse numbers as a language writes them, in the digits of any script."""

import re
import unicodedata
from decimal import Decimal
from functools import cache

from endonym.text.languages import locale_of, macrolanguage

_THIN_SPACES = "\u00a0\u2009\u202f"
_DIGITS = re.compile(r"\d")
_AMBIGUOUS = re.compile(r"\D*[1-9]\d{0,2}[.,]\d{3}")
_ASCII_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "٫": ".", "٬": _THIN_SPACES[0], "．": ".", "’": "'"}
)


@cache
def _separators(language: str) -> tuple[str, str]:
    """Return a language's decimal separators and grouping separators, from CLDR.

    If CLDR does not know the language, both the point and the comma conventions are accepted.
    """
    from babel import numbers

    locale = locale_of(language)
    if locale.language == "en" and macrolanguage(language) != "en":
        return ".,", f"{_THIN_SPACES} ,"
    group = numbers.get_group_symbol(locale).translate(_ASCII_SIGNS)
    return numbers.get_decimal_symbol(locale), _THIN_SPACES + (
        " " if group in _THIN_SPACES else group
    )


@cache
def _number_pattern(language: str) -> re.Pattern[str]:
    """Compile the pattern for a number. Digits group in threes, or in twos as in South Asia."""
    decimal, groups = _separators(language)
    # Where the comma does not group, as in Xhosa, people use it as a decimal mark.
    decimals = "." if decimal == "." and "," in groups else f"{decimal}.,"
    forms = [
        # Whatever the language, these cannot be read in another way.
        r"[1-9]\d{0,2}(?:(?:,\d{3}){2,}|(?:,\d\d)+,\d{3}|,\d{3}(?=\.\d)|,000)(?!\d)(?P<a>\.\d+)?",
        r"[1-9]\d{0,2}(?:\.\d{3}){2,}(?!\.?\d)(?P<b>,\d+)?",
        rf"[1-9]\d{{0,2}}(?:(?:[{groups}]\d{{3}})+| 000(?: \d{{3}})*)(?!\d)(?P<c>[{decimals}]\d+)?",
        r"[1-9]\d{0,2}\.000(?!\d)" if decimal == "," else r"[1-9]\d{0,2},\d{3}(?!\d)",
        rf"\d+(?P<d>[{decimals}]\d+)?",
        r"(?<![\w.])(?P<e>\.\d+)",
    ]
    return re.compile(
        rf"(?P<minus>(?<![\w)%])-[$£€]?)?(?:{'|'.join(forms)})(?:/(?P<over>[1-9]\d*))?"
    )


def find_numbers(text: str, language: str) -> list[Decimal]:
    """Return every number in a text, in order.

    A point is read as a decimal separator in any language, wherever it cannot be grouping digits.
    """
    return [candidates[0] for candidates in find_number_candidates(text, language)]


def find_number_candidates(text: str, language: str) -> list[list[Decimal]]:
    """Return the possible values of each number in a text, with the language's own reading first.

    Models often write numbers as English does. So in a language with a decimal comma, `1,250` and
    `1.250` may each be 1.25 or 1250. Nobody writes 70 as `70,000`, so that has only one value.
    """
    has_decimal_comma = "," in _separators(language)[0]
    numbers = []
    for match in _number_pattern(language).finditer(_to_ascii_digits(text)):
        value = _match_value(match)
        candidates = [value]
        if has_decimal_comma and _AMBIGUOUS.fullmatch(match[0]) and not match[0].endswith("000"):
            candidates.append(value * 1000 if match["d"] else value / 1000)
        numbers.append(candidates)
    return numbers


def parse_number(text: str, language: str) -> Decimal | None:
    """Parse a text that is exactly one number, or return None.

    The English convention is tried first, because most answer keys are written that way.
    """
    for convention in ("eng", language):
        if match := _number_pattern(convention).fullmatch(_to_ascii_digits(text).strip()):
            return _match_value(match)
    return None


def _to_ascii_digits(text: str) -> str:
    return _DIGITS.sub(lambda digit: str(unicodedata.digit(digit[0])), text).translate(_ASCII_SIGNS)


def _match_value(match: re.Match[str]) -> Decimal:
    fraction = next(filter(None, match.group("a", "b", "c", "d", "e")), "")
    whole = re.sub(r"\D", "", match[0].partition("/")[0].removesuffix(fraction))
    value = Decimal(f"{whole or 0}.{fraction[1:] or 0}")
    value = value / Decimal(match["over"]) if match["over"] else value
    return -value if match["minus"] else value
