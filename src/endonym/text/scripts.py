"""Look up in CLDR which scripts a language is written in, and in which countries."""

from collections import Counter
from collections.abc import Iterable
from functools import cache

from endonym.text.languages import language_code, macrolanguage

_COMBINED = {
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Hanb": ("Hani", "Bopo"),
    "Aran": ("Arab",),
}
# Scripts that CLDR omits, though the language's translation of the Universal Declaration of Human
# Rights or of MediaWiki is written in them.
_ALSO_USED_FOR = {
    "Latn": "bax btm crh ctd hif hnj lad swb wal zdj",
    "Cyrl": "cjs",
    "Adlm": "fuf",
    "Cans": "ojb",
    "Syrc": "arc",
    "Jpan": "ryu",
}


def script_code(name: str) -> str:
    """Return the ISO 15924 code, such as `Latn`, for a code or for a name such as `Latin`."""
    from fontTools import unicodedata

    code = unicodedata.script_code(name, name.title())
    if code not in _COMBINED and not unicodedata.script_name(code, None):
        raise ValueError(f"'{name}' is not a script, such as Latn or Armenian.")
    return str(code)


def unicode_scripts(codes: Iterable[str]) -> tuple[str, ...]:
    """Expand ISO 15924 codes to Unicode scripts: `Jpan` becomes `Hani`, `Hira` and `Kana`."""
    from fontTools.unicodedata import script_name

    parts = (part for code in codes for part in _COMBINED.get(code, [code]))
    return tuple(dict.fromkeys(part for part in parts if script_name(part, None)))


@cache
def _likely_subtags() -> dict[str, list[str]]:
    """Return CLDR's likely subtags: the most likely `[language, script, region]` for each tag."""
    from babel.core import get_global

    return {tag: full.split("_") for tag, full in get_global("likely_subtags").items()}


def _likely_subtags_for(language: str) -> list[str]:
    return _likely_subtags().get(language) or _likely_subtags().get(macrolanguage(language), [])


def usual_script(language: str) -> tuple[str, ...]:
    """Return the Unicode scripts of a language's usual writing system, or nothing if unknown."""
    return unicode_scripts(_likely_subtags_for(language)[1:2])


def stated_script(tag: str) -> str | None:
    """Return the script that a tag names (`srp_Latn`) or that its region implies (`zh-TW`)."""
    from langcodes import Language

    parts = Language.get(tag, normalize=False)
    regional = _likely_subtags().get(f"{macrolanguage(language_code(tag))}_{parts.territory}")
    return parts.script or (regional[1] if regional else None)


def likely_script(tag: str) -> str | None:
    """Return the ISO 15924 code of the script that a tag states, or else of the usual one."""
    return stated_script(tag) or next(iter(_likely_subtags_for(language_code(tag))[1:2]), None)


def scripts_of(language: str) -> tuple[str, ...]:
    """Return every script that a language is known to be written in, with the usual one first."""
    from babel.localedata import locale_identifiers

    tags = [*_likely_subtags().values(), *(tag.split("_") for tag in locale_identifiers())]
    language_tags = {language, macrolanguage(language)}
    others = sorted(
        {tag[1] for tag in tags if tag[0] in language_tags and len(tag) > 1 and len(tag[1]) == 4}
    )
    others += [script for script, codes in _ALSO_USED_FOR.items() if language in codes.split()]
    return unicode_scripts([*usual_script(language), *others])


@cache
def regions_of(language: str) -> tuple[str, ...]:
    """Return the country where a language is most spoken, as a tuple that is empty if unknown."""
    if language == "und":
        return ()
    return tuple(region for region in _likely_subtags_for(language)[2:] if region.isalpha())


def regions_writing(script: str) -> tuple[str, ...]:
    """Return the countries whose main language uses `script`, and the script's home country."""
    regions = (
        tag[2]
        for name, tag in _likely_subtags().items()
        if name.startswith("und_") and tag[1] == script
    )
    return tuple(sorted({region for region in regions if region.isalpha()}))


def letters_by_script(text: str) -> Counter[str]:
    """Count a text's letters by script. This is slow, so use it only for samples and evidence."""
    from fontTools.unicodedata import script

    counts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha() and (name := script(character)) not in ("Zyyy", "Zinh"):
            counts[name] += count
    return counts


def commonest_script(text: str) -> str | None:
    """Return the most frequent script in a text, or None if the text has no letters."""
    return next((name for name, _ in letters_by_script(text).most_common(1)), None)
