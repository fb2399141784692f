"""Which scripts a language is written in, and where, according to CLDR."""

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


def script_code(given: str) -> str:
    """The ISO 15924 code, such as `Latn`, for that code or for a name such as `Latin`."""
    from fontTools import unicodedata

    code = unicodedata.script_code(given, given.title())
    if code not in _COMBINED and not unicodedata.script_name(code, None):
        raise ValueError(f"'{given}' is not a script, such as Latn or Armenian.")
    return str(code)


def unicode_scripts(codes: Iterable[str]) -> tuple[str, ...]:
    """Writing systems as the scripts that Unicode files their letters under."""
    from fontTools.unicodedata import script_name

    parts = (part for code in codes for part in _COMBINED.get(code, [code]))
    return tuple(dict.fromkeys(part for part in parts if script_name(part, None)))


@cache
def _likely() -> dict[str, list[str]]:
    """Each tag's likeliest language, script and region."""
    from babel.core import get_global

    return {tag: full.split("_") for tag, full in get_global("likely_subtags").items()}


def _likely_for(language: str) -> list[str]:
    return _likely().get(language) or _likely().get(macrolanguage(language), [])


def usual_script(language: str) -> tuple[str, ...]:
    """The one writing system that tools expect for a language. Empty if CLDR does not know."""
    return unicode_scripts(_likely_for(language)[1:2])


def stated_script(tag: str) -> str | None:
    """The script that a tag such as `srp_Latn` names, or that its region implies, as in `zh-TW`."""
    from langcodes import Language

    parts = Language.get(tag, normalize=False)
    regional = _likely().get(f"{macrolanguage(language_code(tag))}_{parts.territory}")
    return parts.script or (regional[1] if regional else None)


def likely_script(tag: str) -> str | None:
    """The stated script, or else the language's usual one, as ISO 15924 names it: `Hans`."""
    return stated_script(tag) or next(iter(_likely_for(language_code(tag))[1:2]), None)


def scripts_of(language: str) -> tuple[str, ...]:
    """Every script that a language is known to be written in, CLDR's usual one first."""
    from babel.localedata import locale_identifiers

    tags = [*_likely().values(), *(tag.split("_") for tag in locale_identifiers())]
    own = {language, macrolanguage(language)}
    others = sorted({tag[1] for tag in tags if tag[0] in own and len(tag) > 1 and len(tag[1]) == 4})
    others += [script for script, codes in _ALSO_USED_FOR.items() if language in codes.split()]
    return unicode_scripts([*usual_script(language), *others])


@cache
def regions_of(language: str) -> tuple[str, ...]:
    """The country where a language is most spoken."""
    if language == "und":
        return ()
    return tuple(region for region in _likely_for(language)[2:] if region.isalpha())


def regions_writing(script: str) -> tuple[str, ...]:
    """The countries whose main language is written in `script`, and the script's own home."""
    homes = (
        tag[2] for name, tag in _likely().items() if name.startswith("und_") and tag[1] == script
    )
    return tuple(sorted({region for region in homes if region.isalpha()}))


def letters_by_script(text: str) -> Counter[str]:
    """How many letters of each script `text` has. It is slow: for samples and evidence."""
    from fontTools.unicodedata import script

    counts: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha() and (name := script(character)) not in ("Zyyy", "Zinh"):
            counts[name] += count
    return counts


def commonest_script(text: str) -> str | None:
    """None for a text without letters."""
    return next((name for name, _ in letters_by_script(text).most_common(1)), None)
