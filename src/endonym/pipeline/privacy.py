"""The privacy boundary: keys, contacts and local paths are masked here before text is shown.

There are three levels, and each includes the one before it:

- `scrub` masks keys.
- `mask_private` also masks contacts. The terminal, logs and manifests pass through it.
- `for_sharing` also masks local paths and private servers. Whatever may leave the machine passes
  through it, by way of `sharing.Boundary`, which adds what a run's own history says to withhold.

This module is imported by every command, so it loads the contact patterns only when it needs them.
"""

import os
import re
from collections.abc import Callable, Container
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

SHORTEST_PART = 8
EXCERPT = 200
"""The most characters that an example quotes."""
KEY_MASK, PATH_MASK, SERVER_MASK = "[key]", "[path]", "[server]"

Value = TypeVar("Value")

_PLACEHOLDER = r"(?i)no.?key|not.?(needed|required)"
_KEY_SHAPE = (
    r"\b(?:sk-(?:\w+-){0,3}|hf_|gsk_|xai-|AIza)[A-Za-z0-9]{20}[\w-]*"
    r"|(?<=Bearer )(?=\S*\d)[\w.~+/=-]{8,}"
    r"|(?<=[?&]key=)[^\s&#]+|(?:(?<=token=)|(?<=api_key=)|(?<=password=))[^\s&#]{8,}"
)
_LOGIN = r"(?<=://)(?<!hf://)[^\s/@?#]+@"
_WORD = r"""[^\s/\\"'<>|,;]+"""
_FOLDER = rf"{_WORD}(?:(?<![.:)]) (?![~.]|[A-Za-z]:){_WORD}){{0,3}}?[/\\]+"
_LOCAL_PATH = (
    r"(?:file://|(?<![^\s\"'`“=:,#(\[])(?:[A-Za-z]:(?=[/\\])|~\w*|\.\.?|\\(?=\\))?)"
    rf"[/\\](?P<folders>(?:{_FOLDER})*)(?P<name>(?:{_WORD})?)"
)
_PRIVATE_URL = (
    r"(?i)\b(?:https?|tcp|tls)://(?:(?:[\w-]+|[\d.]+|\[[\da-f:]+\]"
    r"|[\w.-]+\.(?:local|localdomain|lan|home|internal|intranet|corp))(?![\w-]|\.\w)"
    r"|[\w.-]+(?=:\d))(?::\d+)?(?:/[\w./-]*[\w/])?"
)

_parts: frozenset[str] = frozenset()


def register_secret(value: str) -> None:
    """Have `scrub` mask a secret, such as an API key, for as long as this process runs.

    Placeholders, such as "none" or "sk-no-key-required", are ignored: they hold ordinary words.
    """
    global _parts  # Replaced whole, so that a thread in `scrub` never sees it change.
    if not re.search(_PLACEHOLDER, value):
        _parts |= {value[at : at + SHORTEST_PART] for at in range(len(value) - SHORTEST_PART + 1)}


@cache
def _register_environment() -> None:
    """Register keys that no step of this process uses, since a stored manifest may quote one."""
    for name, value in os.environ.items():
        is_named_so = re.search(r"(?i)(key|token|secret|password)\Z", name)
        if is_named_so and re.fullmatch(r"(?=.*\d)\w[\w.+=-]{15,}", value):
            register_secret(value)


def scrub(text: str) -> str:
    """Mask any 8 or more consecutive characters of a registered secret.

    Parts count because servers quote part of a key in their errors.
    """
    _register_environment()
    hidden: set[int] = set()
    for part in _parts:
        at = text.find(part)
        while at >= 0:
            hidden.update(range(at, at + SHORTEST_PART))
            at = text.find(part, at + 1)
    if not hidden:
        return text
    return "".join(
        letter if at not in hidden else "" if at - 1 in hidden else KEY_MASK
        for at, letter in enumerate(text)
    )


def without_logins(text: str) -> str:
    """Remove `user:password@` from URLs. The host stays."""
    return re.sub(_LOGIN, "", text)


def mask_keys(text: str) -> str:
    """Mask registered secrets, text that has the form of a key, and logins in URLs."""
    return re.sub(_KEY_SHAPE, KEY_MASK, without_logins(scrub(text)))


def mask_private(text: str, figures: Container[str] = ()) -> str:
    """Mask keys, e-mail addresses and phone numbers. Numbers in `figures` are known to be none."""
    text = mask_keys(text)
    if not re.search(r"@|%(25)?40|\d([^\w,]{0,3}\d){5}", text):
        return text
    from endonym.pipeline.pii_patterns import mask_in_any_country

    return mask_in_any_country(text, figures)


def mask_paths(text: str) -> str:
    """Remove the folders from local paths.

    A file's name stays. So does the last name in a text that is only a path, such as a model's.
    """

    def shorten(found: re.Match[str]) -> str:
        folders, name = found["folders"], found["name"].rstrip(".:)]")
        # "/think" is a command and "\n" an escape, but "~/notes" and "C:\notes" are paths.
        if (found[0][0] == "/" and not folders) or re.match(r"\\(?!\\\w+\\\w)", found[0]):
            return found[0]
        is_home = re.search(r"(?i)(^|[/\\])(home|users)[/\\]+\Z", folders)
        is_kept = name and (found[0] == text or re.search(r"\w\.[A-Za-z]\w*\b", name))
        return (name if is_kept and not is_home else PATH_MASK) + found["name"][len(name) :]

    return re.sub(_LOCAL_PATH, shorten, text) if "/" in text or "\\" in text else text


def for_sharing(text: str, figures: Container[str] = ()) -> str:
    """Mask keys, contacts, local paths and the addresses of private servers."""
    return mask_private(mask_paths(re.sub(_PRIVATE_URL, SERVER_MASK, mask_keys(text))), figures)


def excerpt(text: str) -> str:
    """Return the start of a document, masked before it is cut, for use as an example.

    A text that may have been cut already loses its last word, which could be half of a contact.
    """
    from endonym.pipeline.pii_patterns import PHONE, without_last_word

    # An earlier masking can have shortened a text that was cut, by up to one address a mask.
    length = len(text) + 64 * len(re.findall(r"\[(?:email|phone)\]", text))
    # Some countries' numbers are six bare digits, and a quotation loses little without any.
    shown = re.sub(r"(?<![\w.,])\d{6,}(?!\w)", PHONE, mask_private(text[: 4 * EXCERPT]))
    if length < EXCERPT or (text.endswith("…") and len(shown) <= EXCERPT):
        return shown
    return without_last_word(shown[: EXCERPT - 1]) + "…"


def map_strings(value: Value, change: Callable[[str], str]) -> Value:
    """Apply `change` to every string in nested records, lists and dicts, keys included.

    Keys that become equal are numbered, so that no entry is lost.
    """
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, BaseModel):
        changed = value.model_copy(update={n: map_strings(field, change) for n, field in value})
    elif isinstance(value, list | tuple):
        changed = [map_strings(element, change) for element in value]
        changed = tuple(changed) if isinstance(value, tuple) else changed
    elif isinstance(value, dict):
        changed, copies = {}, dict[Any, int]()
        for key, element in value.items():
            name = unique = map_strings(key, change)
            while unique in changed:
                copies[name] = copies.get(name, 1) + 1
                unique = f"{name} ({copies[name]})"
            changed[unique] = map_strings(element, change)
    return value if changed == value else changed
