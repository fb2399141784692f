"""Look up language codes and names in ISO 639 and CLDR.

Facts about a language belong in tables like these, so that no code has to branch on a language.
"""

import re
from datetime import date
from functools import cache
from typing import Any

# Notes that ISO adds to a name, such as `(macrolanguage)` and `(post 1500)`. A place name is not
# matched, because it distinguishes two languages, as in `Tonga (Zambia)`.
_CATALOGUE_NOTE = re.compile(r" \((macrolanguage|individual language|[^)]*\d[^)]*)\)")
# For these, ISO's name is little used (Pushto, Lushai, Macedo-Romanian), so CLDR's is given.
_PREFER_CLDR_NAME = "ace ell ful ksh lim liv lus mri ori pfl pms pus rup stq tkl ton vls yue zea"


@cache
def language_code(text: str) -> str:
    """Return the three-letter ISO 639 code for a tag such as `cy`, `cym` or `cy_GB`.

    Raise a `ValueError` if the tag is not valid.
    """
    from langcodes import Language
    from langcodes.data_dicts import LANGUAGE_ALPHA3, LANGUAGE_ALPHA3_BIBLIOGRAPHIC

    from_bibliographic = {
        b: LANGUAGE_ALPHA3[short] for short, b in LANGUAGE_ALPHA3_BIBLIOGRAPHIC.items()
    }
    try:
        # Normalising would turn Dari into Persian, and Montenegrin into Serbian.
        tag = Language.get(text, normalize=False)
        if Language.get(text).is_valid() and Language.get(text).language:
            code = tag.extlangs[0] if tag.extlangs else tag.to_alpha3()  # `zh-yue` is `yue`
            return from_bibliographic.get(code, code)  # `wel` is `cym`
        if tag.language in _iso_languages():  # newer than the registry in langcodes
            return tag.language
    except (ValueError, LookupError):
        pass
    raise ValueError(f"'{text}' is not an ISO 639 language code, such as cym or hye.")


@cache
def macrolanguage(code: str) -> str:
    """Return the short tag that most tools use for a language, such as `ne` for `npi`.

    This is the tag of its macrolanguage if it is the main member of one, and otherwise its own.
    """
    from langcodes import Language

    try:
        short = Language.get(code).prefer_macrolanguage().language or code
    except ValueError:
        return code
    return "no" if short == "nb" else short


def is_unspecified(code: str) -> bool:
    """Return whether a code names no particular language, as `und`, `mis` and `qaa` do."""
    return "qaa" <= code <= "qtz" or code in ("mis", "mul", "und", "zxx")


@cache
def language_name(tag: str) -> str:
    """Return a language's English name from ISO 639-3, or `tag` itself if it is unknown.

    The name is used in prompts and reports. Where ISO lists several names, the one that CLDR uses
    is chosen: Kyrgyz, and not Kirghiz.
    """
    from babel import Locale

    try:
        code = language_code(tag)
    except ValueError:
        return tag
    cldr_name = Locale("en").languages.get(macrolanguage(code))
    if not (entry := _iso_languages().get(code)):
        return tag
    if code in _PREFER_CLDR_NAME.split() or cldr_name in (n.print for n in entry.other_names or ()):
        return str(cldr_name)
    return _CATALOGUE_NOTE.sub("", entry.name)


def code_for_name(name: str) -> str | None:
    """Return the code of the language with exactly this English name, or None.

    A name that a macrolanguage also has, such as `Malay`, gives the macrolanguage.
    """
    return _codes_by_name().get(name)


@cache
def macrolanguage_members(code: str) -> frozenset[str]:
    """Return the individual languages of an ISO 639-3 macrolanguage. Other codes have none."""
    return frozenset(c for c, entry in _iso_languages().items() if entry.macrolanguage == code)


def variety_code(tag: str) -> str:
    """Return a code like `language_code`, but let a region select a language: `fa-AF` is Dari."""
    code, normalized_tag = language_code(tag), tag.replace("_", "-").lower()
    regional = (
        m
        for m in macrolanguage_members(code)
        if "-" in normalized_tag and _cldr_tag(m).lower() == normalized_tag
    )
    return next(regional, code)


def is_same_language(first: str, second: str) -> bool:
    """Return whether two three-letter codes are used for the same written language.

    A macrolanguage matches its standard member, as `nep` matches `npi`. It never matches another
    member, so Persian (`fas`) does not match Dari (`prs`).
    """
    if first == second or _cldr_tag(first) != _cldr_tag(second):
        return first == second
    members = (
        m for code in (first, second) for m in macrolanguage_members(_macrolanguage_code(code))
    )
    return (
        len({m for m in members if _cldr_tag(m) == _cldr_tag(first)}) <= 1
    )  # Twi and Fanti differ


@cache
def _cldr_tag(code: str) -> str:
    """Return a tag like `macrolanguage`, but keep the region of a variety: `prs` is `fa-AF`."""
    from langcodes import Language

    tag = Language.get(code)
    return "-".join(filter(None, [macrolanguage(code), tag.script, tag.territory]))


def _macrolanguage_code(code: str) -> str:
    entry = _iso_languages().get(code)
    return (entry and entry.macrolanguage) or code


@cache
def _iso_languages() -> dict[str, Any]:
    """Return the ISO 639-3 entry for each code, including retired codes."""
    from iso639 import ALL_LANGUAGES

    return {entry.part3: entry for entry in ALL_LANGUAGES}


@cache
def _codes_by_name() -> dict[str, str]:
    from babel import Locale

    current = (entry for entry in _iso_languages().values() if entry.status == "A")
    entries = sorted(current, key=lambda entry: (entry.scope == "M", entry.part3))
    cldr = Locale("en").languages
    by_cldr_name = {cldr[entry.part1]: entry.part3 for entry in entries if entry.part1 in cldr}
    return by_cldr_name | {_CATALOGUE_NOTE.sub("", entry.name): entry.part3 for entry in entries}


@cache
def locale_of(language: str) -> Any:
    """Return Babel's CLDR locale for a language, or the English locale if CLDR has none."""
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(macrolanguage(language))
    except (UnknownLocaleError, ValueError):
        return Locale("en")


def weekday(day: date, language: str) -> str:
    """Return the name of a date's day of the week in a language, or in English if CLDR lacks it."""
    return str(locale_of(language).days["stand-alone"]["wide"][day.weekday()])
