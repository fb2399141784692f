"""Mask contacts by the phone numbering plans of given countries."""

import re
from collections import Counter
from functools import cache

from endonym.pipeline.pii_patterns import EMAIL, MAYBE, PHONE, mask_contacts

__all__ = ["EMAIL", "MAYBE", "PHONE", "is_dialled", "mask"]


def mask(text: str, regions: tuple[str, ...] = ()) -> tuple[str, Counter[str]]:
    """Return the text with `[email]` and `[phone]`, and how many of each it got.

    Numbers with a `+`, or a trunk 0, are known by their shape. Others must be valid in one of
    `regions`, or in a country that writes their digits.
    """

    def is_national(number: str, first_digit: str) -> bool:
        digits = re.sub(r"\D", "", number.replace("(0)", ""))
        countries = regions + _regions_writing(first_digit)
        return any(_is_national(number, digits, region) for region in countries)

    return mask_contacts(text, is_national)


def is_dialled(digits: str, regions: tuple[str, ...]) -> bool:
    """Whether bare digits are a valid number in one of `regions`, with or without its code."""
    import phonenumbers

    for region in regions + _regions_writing(digits[0]):
        try:
            if phonenumbers.is_valid_number_for_region(phonenumbers.parse(digits, region), region):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


def _is_national(number: str, digits: str, region: str) -> bool:
    """Valid there, and written as people there write it. A short one must be grouped so too."""
    import phonenumbers

    try:
        parsed = phonenumbers.parse(digits, region)
    except phonenumbers.NumberParseException:
        return False
    if not phonenumbers.is_valid_number_for_region(parsed, region):
        return False
    usual = re.findall(
        r"\d+", phonenumbers.format_number(parsed, phonenumbers.PhoneNumberFormat.NATIONAL)
    )
    groups = re.findall(r"\d+", number)
    amount = re.fullmatch(r"\d{1,3}([ .]\d{3})+", number)
    in_full = digits in ("".join(usual), str(parsed.national_number))
    return groups == usual or (len(digits) >= 9 and in_full and not amount)


@cache
def _regions_writing(digit: str) -> tuple[str, ...]:
    from fontTools.unicodedata import script

    from endonym.text.scripts import regions_writing

    return () if digit.isascii() else regions_writing(script(digit))
