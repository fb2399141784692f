"""Language codes. A language is data: no code branches on one."""

from datetime import date
from functools import cache
from typing import Any


@cache
def language_code(given: str) -> str:
    """The three-letter ISO 639 code for a tag such as `cy`, `cym` or `cy_GB`."""
    from langcodes import Language
    from langcodes.data_dicts import LANGUAGE_ALPHA3, LANGUAGE_ALPHA3_BIBLIOGRAPHIC

    of_libraries = {b: LANGUAGE_ALPHA3[short] for short, b in LANGUAGE_ALPHA3_BIBLIOGRAPHIC.items()}
    try:
        if Language.get(given).is_valid() and Language.get(given).language:
            # Not normalised, which would file Dari under Persian and Montenegrin under Serbian.
            code = Language.get(given, normalize=False).to_alpha3()
            return of_libraries.get(code, code)  # `wel` is `cym`
    except (ValueError, LookupError):
        pass
    raise ValueError(f"'{given}' is not an ISO 639 language code, such as cym or hye.")


@cache
def macrolanguage(code: str) -> str:
    """The short tag that tools file a language under: `ne` for `npi`. Most are their own."""
    from langcodes import Language

    try:
        short = Language.get(code).prefer_macrolanguage().language or code
    except ValueError:
        return code
    return "no" if short == "nb" else short


@cache
def language_name(code: str) -> str:
    """CLDR's English name for a language, or the code itself if it has none."""
    from babel import Locale

    return str(Locale("en").languages.get(macrolanguage(code), code))


@cache
def locale_of(language: str) -> Any:
    """CLDR's facts on a language, or those on English if it has none."""
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(macrolanguage(language))
    except (UnknownLocaleError, ValueError):
        return Locale("en")


def weekday(day: date, language: str) -> str:
    return str(locale_of(language).days["stand-alone"]["wide"][day.weekday()])
