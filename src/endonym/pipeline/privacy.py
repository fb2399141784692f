"""Mask API keys, contact details and local paths before a text is shown.

There are three levels, and each includes the one before it:

- `mask_secrets` masks API keys.
- `mask_private` also masks contact details. The terminal, logs and manifests pass through it.
- `mask_for_sharing` also masks local paths and private servers. Whatever may leave the machine
  passes through it, by way of `sharing.PrivacyBoundary`, which also uses the run's history.

Every command imports this module, so it loads the contact patterns only when it needs them.
"""

import os
import re
from collections.abc import Callable, Container
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

SECRET_FRAGMENT_LENGTH = 8
"""This many consecutive characters of a secret are masked wherever they occur."""
MAX_EXCERPT_LENGTH = 200
"""The most characters of a document that an example quotes."""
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

_secret_fragments: frozenset[str] = frozenset()
"""Every substring of `SECRET_FRAGMENT_LENGTH` characters of every registered secret."""


def register_secret(secret: str) -> None:
    """Have `mask_secrets` mask a secret, such as an API key, for as long as this process runs.

    Placeholders, such as "none" or "sk-no-key-required", are ignored: they hold ordinary words.
    """
    # The set is replaced, never changed, so other threads can iterate over it.
    global _secret_fragments
    if not re.search(_PLACEHOLDER, secret):
        starts = range(len(secret) - SECRET_FRAGMENT_LENGTH + 1)
        _secret_fragments |= {secret[start : start + SECRET_FRAGMENT_LENGTH] for start in starts}


@cache
def _register_environment_secrets() -> None:
    """Register the keys in the environment, even unused ones: a stored manifest may quote one."""
    for name, value in os.environ.items():
        has_secret_name = re.search(r"(?i)(key|token|secret|password)\Z", name)
        if has_secret_name and re.fullmatch(r"(?=.*\d)\w[\w.+=-]{15,}", value):
            register_secret(value)


def mask_secrets(text: str) -> str:
    """Mask any 8 or more consecutive characters of a registered secret.

    Fragments count because servers quote part of a key in their errors.
    """
    _register_environment_secrets()
    hidden: set[int] = set()
    for fragment in _secret_fragments:
        start = text.find(fragment)
        while start >= 0:
            hidden.update(range(start, start + SECRET_FRAGMENT_LENGTH))
            start = text.find(fragment, start + 1)
    if not hidden:
        return text
    pieces = []
    for index, char in enumerate(text):
        if index not in hidden:
            pieces.append(char)
        elif index - 1 not in hidden:  # One mask replaces a whole run of hidden characters.
            pieces.append(KEY_MASK)
    return "".join(pieces)


def without_logins(text: str) -> str:
    """Remove `user:password@` from URLs. The host stays."""
    return re.sub(_LOGIN, "", text)


def mask_keys(text: str) -> str:
    """Mask registered secrets, text that has the form of an API key, and logins in URLs."""
    return re.sub(_KEY_SHAPE, KEY_MASK, without_logins(mask_secrets(text)))


def mask_private(text: str, known_numbers: Container[str] = ()) -> str:
    """Mask API keys, e-mail addresses and phone numbers. The `known_numbers` are never masked."""
    text = mask_keys(text)
    if not re.search(r"@|%(25)?40|\d([^\w,]{0,3}\d){5}", text):
        return text
    from endonym.pipeline.pii_patterns import mask_in_any_country

    return mask_in_any_country(text, known_numbers)


def mask_paths(text: str) -> str:
    """Remove the folders from local paths.

    A file's name stays. So does the last name in a text that is only a path, such as a model's,
    unless it is the name of a home folder.
    """

    def shorten(match: re.Match[str]) -> str:
        path, folders, name = match[0], match["folders"], match["name"].rstrip(".:)]")
        # "/think" is a command and "\n" an escape, but "~/notes" and "C:\notes" are paths.
        if (path[0] == "/" and not folders) or re.match(r"\\(?!\\\w+\\\w)", path):
            return path
        is_home = re.search(r"(?i)(^|[/\\])(home|users)[/\\]+\Z", folders)
        keeps_name = name and (path == text or re.search(r"\w\.[A-Za-z]\w*\b", name))
        punctuation = match["name"][len(name) :]
        return (name if keeps_name and not is_home else PATH_MASK) + punctuation

    return re.sub(_LOCAL_PATH, shorten, text) if "/" in text or "\\" in text else text


def mask_for_sharing(text: str, known_numbers: Container[str] = ()) -> str:
    """Mask API keys, contact details, local paths and the addresses of private servers."""
    text = re.sub(_PRIVATE_URL, SERVER_MASK, mask_keys(text))
    return mask_private(mask_paths(text), known_numbers)


def excerpt(text: str) -> str:
    """Return the start of a document as an example. It is masked before it is truncated.

    A text that may already be truncated loses its last word, which could be half of an address.
    """
    from endonym.pipeline.pii_patterns import PHONE, without_last_word

    # If the text was truncated and then masked, each mask shortened it by up to one address.
    unmasked_length = len(text) + 64 * len(re.findall(r"\[(?:email|phone)\]", text))
    masked = mask_private(text[: 4 * MAX_EXCERPT_LENGTH])
    # Some countries' numbers are six bare digits, and an example loses little without them.
    masked = re.sub(r"(?<![\w.,])\d{6,}(?!\w)", PHONE, masked)
    is_excerpt = text.endswith("…") and len(masked) <= MAX_EXCERPT_LENGTH
    if unmasked_length < MAX_EXCERPT_LENGTH or is_excerpt:
        return masked
    return without_last_word(masked[: MAX_EXCERPT_LENGTH - 1]) + "…"


def map_strings(value: Value, transform: Callable[[str], str]) -> Value:
    """Apply `transform` to every string in nested models, lists and dicts, including dict keys.

    Keys that become equal are numbered, so that no entry is lost.
    """
    mapped: Any = value
    if isinstance(value, str):
        mapped = transform(value)
    elif isinstance(value, BaseModel):
        fields = {name: map_strings(field, transform) for name, field in value}
        mapped = value.model_copy(update=fields)
    elif isinstance(value, list | tuple):
        items = [map_strings(item, transform) for item in value]
        mapped = tuple(items) if isinstance(value, tuple) else items
    elif isinstance(value, dict):
        mapped, copies = {}, dict[Any, int]()
        for key, item in value.items():
            name = unique_name = map_strings(key, transform)
            while unique_name in mapped:
                copies[name] = copies.get(name, 1) + 1
                unique_name = f"{name} ({copies[name]})"
            mapped[unique_name] = map_strings(item, transform)
    return value if mapped == value else mapped
