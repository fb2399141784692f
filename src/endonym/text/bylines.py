"""Finds an author's name on a line of its own, at the top or the bottom of an article."""

import re
from collections.abc import Sequence
from functools import cache

import regex

from endonym.text.whitespace import ends_sentence

CUES = {
    "eng": ["By", "Written by", "Author", "Reporter", "Photo"],
    "cym": ["Gan", "Awdur", "Gohebydd", "Llun"],
    "gle": ["Le", "Údar", "Scríofa ag"],
    "gla": ["Le", "Ùghdar"],
    "hye": ["Հեղինակ", "Լուսանկարը", "Զրուցեց", "Պատրաստեց"],
    "npi": ["लेखक", "संवाददाता", "तस्बिर"],
    "fra": ["Par", "Auteur"],
    "spa": ["Por", "Autor"],
    "rus": ["Автор", "Фото"],
}
"""Words that introduce a byline. English's count in every language, and a step can add more."""

_LONGEST = 80
_NAME = r"(?:\p{Lu}[\p{L}\p{M}'’-]+|\p{Lu}\.?)"
_NAMES = (
    rf"{_NAME}(?: (?:\p{{Ll}}{{1,4}} )?{_NAME}){{1,2}}(?:(?:,| \p{{Ll}}{{1,4}}) {_NAME} {_NAME})*"
)
_SIGNATURE = regex.compile(r"\p{Lu}\p{Ll}+(?: \p{Lu}[\p{L}-]{2,}){1,2}")


@cache
def _introduced(language: str | None, more: tuple[str, ...]) -> regex.Pattern[str]:
    cues = "|".join(map(re.escape, [*CUES["eng"], *CUES.get(language or "", []), *more]))
    after_colon = (
        r" ?[:՝`：ः]\s*[\p{Lu}\p{Lo}][\p{L}\p{M}.'’/-]*(?: [\p{Lu}\p{Lo}][\p{L}\p{M}.'’/-]*){0,3}"
    )
    return regex.compile(rf"(?i:{cues})(?: {_NAMES}|{after_colon})")


def bylines(lines: Sequence[str], language: str | None, cues: tuple[str, ...] = ()) -> list[int]:
    """The positions of bylines. A bare name counts only as the last line, after running prose."""
    filled = [n for n in {*range(len(lines))[:5], *range(len(lines))[-3:]} if lines[n]]
    if len(filled) < 2:
        return []
    pattern = _introduced(language, cues)
    found = [n for n in filled if len(lines[n]) < _LONGEST and pattern.fullmatch(lines[n].strip())]
    if _SIGNATURE.fullmatch(lines[-1]):
        body = [line for line in lines[:-1] if line]
        if sum(len(line) > _LONGEST and ends_sentence(line) for line in body) > 0.6 * len(body):
            found.append(len(lines) - 1)
    return sorted(set(found))
