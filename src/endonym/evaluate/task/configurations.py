"""Finds the configuration of a multilingual data set that holds a language.

A score on a sibling language would be a wrong score, so Dari never gets Iranian Persian's.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

from endonym.text.languages import (
    code_named,
    is_same_language,
    language_code,
    language_name,
    members_of,
    variety_code,
)
from endonym.text.scripts import likely_script, stated_script

_TAG = re.compile(r"[a-z]{2,3}([_-][A-Za-z]{2,4})?")
_OTHER_NAMES = {"North Macedonian": "mkd"}  # INCLUDE's


def configuration_for(tag: str, configs: Iterable[str]) -> str | None:
    """The best of `configs`, which may be written as `hye_Armn`, `hye`, `hy` or `Armenian`.

    A script in `tag` must match. Without one, the language's usual script comes first.
    """
    codes, code, script = _codes(configs), variety_code(tag), likely_script(tag)
    if tag in codes:
        return tag
    scripts = {c: likely_script(c if _TAG.fullmatch(c) else codes[c]) for c in codes}
    found = [config for config, theirs in codes.items() if is_same_language(code, theirs)]
    if not found:
        # A macrolanguage gets its only variety here: Pashto is Southern Pashto. Malay is not
        # Indonesian, and Kurdish in Latin letters is not Central Kurdish.
        found = [
            config
            for config in varieties_of(code, codes)
            if language_name(code) in language_name(codes[config]) and scripts[config] == script
        ]
        found = found if len(found) == 1 else []
    if stated_script(tag):
        found = [config for config in found if scripts[config] == script]
    return max(found, key=lambda c: (scripts[c] == script, codes[c] == code), default=None)


def varieties_of(code: str, configs: Iterable[str]) -> list[str]:
    """The configurations that hold a member of the macrolanguage `code`."""
    return [config for config, theirs in _codes(configs).items() if theirs in members_of(code)]


def _codes(configs: Iterable[str]) -> dict[str, str]:
    """The ISO 639 code of each configuration that names a language."""
    codes = {}
    for config in configs:
        if _TAG.fullmatch(config):
            with suppress(ValueError):
                codes[config] = language_code(config)
        elif code := _OTHER_NAMES.get(config) or code_named(config):
            codes[config] = code
    return codes
