"""Turn a licence's name into one of the ids that the Hugging Face Hub accepts."""

import re
from difflib import get_close_matches
from typing import Any

from endonym.pipeline.errors import UserError

OTHER_LICENSE = "other"
# From https://huggingface.co/docs/hub/repositories-licenses. The Hub refuses a card with any other.
_IDS = """
    afl-3.0 agpl-3.0 apache-2.0 apple-amlr artistic-2.0 bigcode-openrail-m
    bigscience-bloom-rail-1.0 bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear
    bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0
    cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0
    cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0
    creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
    fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 intel-research isc lgpl
    lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 lppl-1.3c mit mpl-2.0
    ms-pl ncsa odbl odc-by ofl-1.1 openrail openrail++ osl-3.0 other pddl postgresql unknown
    unlicense wtfpl zlib
"""
HUB_LICENSES = tuple(_IDS.split())


def hub_id(name: str) -> str | None:
    """Return the Hub's id, if any, for an SPDX id, a short title or a Creative Commons URL."""
    name = name.strip().lower()
    if url := re.search(r"creativecommons\.org/\w+/([a-z-]+)/(\d\.\d)", name):
        name = f"cc0-{url[2]}" if url[1] == "zero" else f"cc-{url[1]}-{url[2]}"
    name = re.sub(r"[\s_,]+", "-", name)
    if name in HUB_LICENSES:
        return name
    name = re.sub(r"-(licen[cs]e|version|international|only|or-later)\b|\+$", "", name)
    name = re.sub(r"-?v(?=\d)", "-", name)
    spellings = [name, f"{name}.0"]
    if name == "cc0" or name.startswith(("gfdl", "odbl", "odc-by", "pddl")):  # Any version.
        spellings += [f"{name}-1.0", re.sub(r"-[\d.]+$", "", name)]
    return next((spelling for spelling in spellings if spelling in HUB_LICENSES), None)


def require_hub_id(name: str) -> str:
    """Return the Hub's id for the licence that a user named, or raise a UserError."""
    if license_id := hub_id(name):
        return license_id
    similar = get_close_matches(name.lower(), HUB_LICENSES, n=3)
    hint = f"Similar ids are: {', '.join(similar)}. " if similar else ""
    raise UserError(
        f"The Hub has no id for the licence '{name}', so nothing was sent. {hint}"
        f"For a licence that it does not list, pass --license {OTHER_LICENSE}."
    )


def license_fields(stated: str | list[str]) -> dict[str, Any]:
    """Return a card's fields for the licences that its data or base state.

    One that the Hub does not list becomes `other`, and keeps its name in `license_name`.
    """
    names = stated if isinstance(stated, list) else stated.split(" AND ")
    ids = list(dict.fromkeys(hub_id(name) or OTHER_LICENSE for name in names))
    fields: dict[str, Any] = {"license": ids if len(ids) > 1 else ids[0]}
    unlisted = " and ".join(name for name in names if not hub_id(name))
    if slug := "-".join(re.findall(r"[a-z0-9]+(?:\.\d+)*", unlisted.lower())):
        fields["license_name"] = slug
    return fields
