"""Mask PII (e-mail addresses and phone numbers), using the numbering plans of given countries."""

import re
from collections import Counter
from functools import cache

from endonym.pipeline.pii_patterns import mask_contacts

_GROUPED_AMOUNT = re.compile(r"\d{1,3}([ .]\d{3})+")
_ROUND_AMOUNT_OR_DATE = re.compile(
    r"\d+000"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"  # as in 20240131
    r"|[0-3]\d(0[1-9]|1[0-2])(19|20)\d\d"  # as in 31012024
)


def mask_pii(text: str, regions: tuple[str, ...] = ()) -> tuple[str, Counter[str]]:
    """Replace contact details with `[email]` and `[phone]`. Return the text and the count of each.

    Numbers that start with `+` or a trunk prefix 0 are recognised by their shape. Others must be
    valid in one of `regions`, or in a country that uses the script of their digits.
    """

    def is_national(number: str, first_digit: str) -> bool:
        digits = re.sub(r"\D", "", number.replace("(0)", ""))
        countries = regions + _regions_writing(first_digit)
        return any(_is_national(number, digits, region) for region in countries)

    return mask_contacts(text, is_national)


def is_valid_phone_number(digits: str, regions: tuple[str, ...]) -> bool:
    """Return whether digits, with or without a country code, are a valid number in `regions`.

    Fewer than nine digits are easily valid by chance, so they must be the whole national number.
    """
    import phonenumbers

    countries = regions + _regions_writing(digits[0])
    if len(digits) < 9:
        in_ascii = "".join(str(int(digit)) for digit in digits)
        return any(_is_national(in_ascii, in_ascii, region) for region in countries)
    for region in countries:
        try:
            if phonenumbers.is_valid_number_for_region(phonenumbers.parse(digits, region), region):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


def _is_national(number: str, digits: str, region: str) -> bool:
    """Return whether a number is valid in `region`, and is written as people there write it.

    A number that looks like an amount must have the standard grouping of digits. So must one of
    under nine digits, unless it is written in full with no separators but spaces.
    """
    import phonenumbers

    try:
        parsed = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return False
    if not phonenumbers.is_valid_number_for_region(parsed, region):
        return False
    standard_groups = re.findall(
        r"\d+", phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.NATIONAL)
    )
    groups = re.findall(r"\d+", number)
    if groups == standard_groups:
        return True
    if _GROUPED_AMOUNT.fullmatch(number):
        return False
    if len(digits) >= 9:
        return digits in ("".join(standard_groups), str(parsed.national_number))
    is_in_full = number.replace(" ", "") == "".join(standard_groups)
    return is_in_full and not _ROUND_AMOUNT_OR_DATE.fullmatch(digits)


@cache
def _regions_writing(digit: str) -> tuple[str, ...]:
    """Return the countries that use the script of a digit, or nothing for an ASCII digit."""
    from fontTools.unicodedata import script

    from endonym.text.scripts import regions_writing

    return () if digit.isascii() else regions_writing(script(digit))
