"""Finds a language's configuration (subset) in a multilingual dataset on the Hugging Face Hub.

A score on a closely related language would be misleading, so a near match is never used. For
example, Dari does not get the configuration of Iranian Persian.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

from endonym.text.languages import (
    code_for_name,
    is_same_language,
    language_code,
    language_name,
    macrolanguage_members,
    variety_code,
)
from endonym.text.scripts import likely_script, stated_script

_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}([_-][A-Za-z]{2,4})?")
_NONSTANDARD_NAMES = {"North Macedonian": "mkd"}  # as the INCLUDE benchmark spells them


def find_configuration(tag: str, configs: Iterable[str]) -> str | None:
    """Return the configuration that best matches the language `tag`, or None.

    A configuration may be named like `hye_Armn`, `hye`, `hy` or `Armenian`. If `tag` names a
    script, that script must match. Otherwise the language's usual script is preferred.
    """
    codes, code, script = _language_codes(configs), variety_code(tag), likely_script(tag)
    if tag in codes:
        return tag
    scripts = {
        config: likely_script(config if _LANGUAGE_TAG.fullmatch(config) else config_code)
        for config, config_code in codes.items()
    }
    matches = [config for config in codes if is_same_language(code, codes[config])]
    if not matches:
        # A macrolanguage matches its only variety of the same name and script. So Pashto matches
        # Southern Pashto, but Malay does not match Indonesian, nor Latin Kurdish Central Kurdish.
        varieties = [
            config
            for config in variety_configurations(code, codes)
            if language_name(code) in language_name(codes[config]) and scripts[config] == script
        ]
        matches = varieties if len(varieties) == 1 else []
    if stated_script(tag):
        matches = [config for config in matches if scripts[config] == script]
    return max(matches, key=lambda c: (scripts[c] == script, codes[c] == code), default=None)


def variety_configurations(code: str, configs: Iterable[str]) -> list[str]:
    """Return the configurations whose language is a member of the macrolanguage `code`."""
    codes = _language_codes(configs)
    return [config for config in codes if codes[config] in macrolanguage_members(code)]


def _language_codes(configs: Iterable[str]) -> dict[str, str]:
    """Map each configuration that is named after a language to that language's ISO 639 code."""
    codes = {}
    for config in configs:
        if _LANGUAGE_TAG.fullmatch(config):
            with suppress(ValueError):
                codes[config] = language_code(config)
        elif code := _NONSTANDARD_NAMES.get(config) or code_for_name(config):
            codes[config] = code
    return codes
