"""Language codes. A language is data: no code branches on one."""

import re
from datetime import date
from functools import cache
from typing import Any

# What ISO adds to a name for its catalogue: `(macrolanguage)`, `(post 1500)`. A place stays, since
# it tells two languages apart: `Tonga (Zambia)`.
_CATALOGUE_NOTE = re.compile(r" \((macrolanguage|individual language|[^)]*\d[^)]*)\)")
# For these, ISO's name is little used (Pushto, Lushai, Macedo-Romanian), so CLDR's is given.
_CLDR_IS_FAMILIAR = "ace ell ful ksh lim liv lus mri ori pfl pms pus rup stq tkl ton vls yue zea"


@cache
def language_code(given: str) -> str:
    """The three-letter ISO 639 code for a tag such as `cy`, `cym` or `cy_GB`."""
    from langcodes import Language
    from langcodes.data_dicts import LANGUAGE_ALPHA3, LANGUAGE_ALPHA3_BIBLIOGRAPHIC

    of_libraries = {b: LANGUAGE_ALPHA3[short] for short, b in LANGUAGE_ALPHA3_BIBLIOGRAPHIC.items()}
    try:
        # Not normalised, which would file Dari under Persian and Montenegrin under Serbian.
        tag = Language.get(given, normalize=False)
        if Language.get(given).is_valid() and Language.get(given).language:
            code = tag.extlangs[0] if tag.extlangs else tag.to_alpha3()  # `zh-yue` is `yue`
            return of_libraries.get(code, code)  # `wel` is `cym`
        if tag.language in _iso_languages():  # newer than the registry in langcodes
            return tag.language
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


def is_unspecified(code: str) -> bool:
    """Whether ISO 639 leaves open what the code means: `qaa` to `qtz`, `und`, `mis` and so on."""
    return "qaa" <= code <= "qtz" or code in ("mis", "mul", "und", "zxx")


@cache
def language_name(tag: str) -> str:
    """ISO 639-3's English name for a language, for prompts and reports; or else `tag` itself.

    Where ISO lists several names, the one that CLDR uses is taken: Kyrgyz, and not Kirghiz.
    """
    from babel import Locale

    try:
        code = language_code(tag)
    except ValueError:
        return tag
    familiar = Locale("en").languages.get(macrolanguage(code))
    if not (entry := _iso_languages().get(code)):
        return tag
    if code in _CLDR_IS_FAMILIAR.split() or familiar in (n.print for n in entry.other_names or ()):
        return str(familiar)
    return _CATALOGUE_NOTE.sub("", entry.name)


def code_named(name: str) -> str | None:
    """The code of the language with exactly this English name. `Malay` is the macrolanguage."""
    return _codes_by_name().get(name)


@cache
def members_of(code: str) -> frozenset[str]:
    """The individual languages of an ISO 639-3 macrolanguage. Other codes have none."""
    return frozenset(c for c, entry in _iso_languages().items() if entry.macrolanguage == code)


def variety_code(tag: str) -> str:
    """Like `language_code`, but a region may mark a language of its own: `fa-AF` is Dari."""
    code, written = language_code(tag), tag.replace("_", "-").lower()
    regional = (m for m in members_of(code) if "-" in written and _cldr_tag(m).lower() == written)
    return next(regional, code)


def is_same_language(one: str, other: str) -> bool:
    """Whether two three-letter codes are used for the same written language.

    A macrolanguage stands for its standard member, as `nep` does for `npi`. It never stands for
    another member, such as Dari (`prs`) in Persian (`fas`).
    """
    if one == other or _cldr_tag(one) != _cldr_tag(other):
        return one == other
    members = (m for code in (one, other) for m in members_of(_macrolanguage_code(code)))
    return len({m for m in members if _cldr_tag(m) == _cldr_tag(one)}) <= 1  # not Twi and Fanti


@cache
def _cldr_tag(code: str) -> str:
    """Like `macrolanguage`, but it keeps the region that marks a variety: `prs` is `fa-AF`."""
    from langcodes import Language

    tag = Language.get(code)
    return "-".join(filter(None, [macrolanguage(code), tag.script, tag.territory]))


def _macrolanguage_code(code: str) -> str:
    entry = _iso_languages().get(code)
    return (entry and entry.macrolanguage) or code


@cache
def _iso_languages() -> dict[str, Any]:
    """ISO 639-3's entry for each code, retired ones included."""
    from iso639 import ALL_LANGUAGES

    return {entry.part3: entry for entry in ALL_LANGUAGES}


@cache
def _codes_by_name() -> dict[str, str]:
    from babel import Locale

    current = (entry for entry in _iso_languages().values() if entry.status == "A")
    entries = sorted(current, key=lambda entry: (entry.scope == "M", entry.part3))
    cldr = Locale("en").languages
    familiar = {cldr[entry.part1]: entry.part3 for entry in entries if entry.part1 in cldr}
    return familiar | {_CATALOGUE_NOTE.sub("", entry.name): entry.part3 for entry in entries}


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
