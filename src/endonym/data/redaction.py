"""Mask PII (e-mail addresses and phone numbers) in every column of a corpus."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.pipeline.digests import digest
from endonym.pipeline.pii_patterns import CONTACT_PREFILTER, EMAIL, PHONE
from endonym.pipeline.privacy import map_strings, without_logins
from endonym.text.pii import is_valid_phone_number, mask_pii
from endonym.text.scripts import regions_of

Regions = tuple[str, ...]
"""ISO 3166 codes of the countries whose national phone number formats are recognised."""

_MAYBE_CONTACT = rf"{CONTACT_PREFILTER}|%2[0Bb]\d|\\u0040"
_PHONE_FIELD = re.compile(r"(?i)phone|mobile|whatsapp|msisdn|(\b|_)(tel|fax|cell)(\b|_)")
_DOCUMENT_ID_FIELD = re.compile(r"(?i)source|((doc|document|article|page)_?)?id")
_ID_FIELD = re.compile(r"(?i)(source|id|revision)\Z")
_MAYBE_CONTACT_IN_ID = re.compile(r"[@%+]|\d[ ().-]{1,3}\d|\d{9}")
_QUANTITY_FIELD = re.compile(r"(?i)time|date|created|updated|_at\b|offset|length|size|chars|bytes")
_BARE_NUMBER = re.compile(r"(?<![^\W_])(?<!\d\.)(?<!-[0-9a-f]{4}-)\d{6,15}(?![^\W_]|\.\d)")


def mask_columns(
    table: pa.Table, names: Sequence[str], regions: Regions, first: int = 0
) -> tuple[dict[str, Any], dict[int, Counter[str]]]:
    """Mask the named columns. Return the columns that changed, and the counts of masks by row.

    If `regions` is empty, each row's language determines them. `first` is the index of the table's
    first row in its corpus. `text` must come before `id` in `names`, because a masked id is made
    unique with a hash of the masked text.
    """
    languages = table["language"].to_pylist()
    columns: dict[str, Any] = {}
    counts_by_row: dict[int, Counter[str]] = defaultdict(Counter)
    for name in names:
        pattern = "@" if name in ("date", "language") else _MAYBE_CONTACT
        candidates = pc.match_substring_regex(table[name], pattern).fill_null(False)
        rows, values = np.flatnonzero(candidates).tolist(), table[name].filter(candidates)
        masked, is_changed = [], False
        for row, value in zip(rows, values.to_pylist(), strict=True):
            row_regions = regions or regions_of(languages[row] or "und")
            new, counts = _mask_cell(name, value, row_regions)
            if name == "id" and new != value:
                new = unique_masked_id(
                    new, first + row, columns.get("text", table["text"])[row].as_py()
                )
            if counts:
                counts_by_row[row].update(counts)
            masked.append(new)
            is_changed |= new != value
        if is_changed:
            arrays = (column.combine_chunks() for column in (table[name], candidates))
            columns[name] = pc.replace_with_mask(*arrays, pa.array(masked, pa.string()))
    return columns, dict(counts_by_row)


def unique_masked_id(masked: str, position: int, text: str) -> str:
    """Make a masked id unique by adding a hash of the document's position and text.

    A hash of the old id would let someone recover a masked phone number by brute force.
    """
    return f"{masked}#{digest([position, text])[:16]}"


def _mask_cell(column: str, value: str, regions: Regions) -> tuple[str, Counter[str]]:
    if column == "text":
        return mask_pii(value, regions)
    if column != "metadata":
        return _mask_string(column, value, regions)
    counts: Counter[str] = Counter()
    fields = orjson.loads(value)
    masked = mask_field(column, fields, regions, counts)
    return value if masked == fields else orjson.dumps(masked).decode(), counts


def mask_field(name: str, value: Any, regions: Regions, counts: Counter[str]) -> Any:
    """Mask the keys, strings and integers in a JSON value, and add the masks made to `counts`."""
    if isinstance(value, dict):
        keys = map_strings(dict.fromkeys(value), lambda key: mask_field("", key, regions, counts))
        inherited = name if _PHONE_FIELD.search(name) else ""
        values = (mask_field(inherited or k, v, regions, counts) for k, v in value.items())
        return dict(zip(keys, values, strict=True))
    if isinstance(value, list):
        return [mask_field(name, element, regions, counts) for element in value]
    is_integer = type(value) is int or (type(value) is float and value.is_integer())
    if not isinstance(value, str) and not (is_integer and value >= 10**5):
        return value
    text = str(int(value)) if is_integer else value
    masked, new_counts = _mask_string(name, text, regions)
    counts.update(new_counts)
    return value if masked == text else masked


@lru_cache(256)  # Sources, licences and metadata keys repeat from row to row.
def _mask_string(name: str, value: str, regions: Regions) -> tuple[str, Counter[str]]:
    """Mask a string outside the text column. `name` is its field, which hints at what it holds."""
    if _PHONE_FIELD.search(name) and re.fullmatch(r"\+?(?:[ ().-]{0,2}\d){6,15}", value):
        return PHONE, Counter([PHONE])
    if value.isdecimal():  # Probably an id or a quantity, so it must be a valid number to count.
        may_be_id = bool(_ID_FIELD.search(name))
        is_phone = not _QUANTITY_FIELD.search(name) and _is_bare_phone(value, regions, may_be_id)
        return (PHONE, Counter([PHONE])) if is_phone else (value, Counter())

    without_login = without_logins(value)
    is_identifier = _DOCUMENT_ID_FIELD.fullmatch(name) and "://" not in without_login
    may_be_contact = _MAYBE_CONTACT_IN_ID.search(without_login) or _PHONE_FIELD.search(value)
    if is_identifier and not may_be_contact:
        # A short zero-padded number, as in "page:01000000", does not count by its shape alone.
        masked, counts = without_login, Counter[str]()
    else:
        masked, counts = mask_pii(without_login, regions)
    if (
        "%" in without_login
        and (decoded := mask_pii(unquote(unquote(without_login)), regions))[1].total()
    ):
        masked, counts = decoded
    if without_login != value:
        counts[EMAIL] += 1
    if is_identifier:  # As in "chat_9841234567.txt".
        for number in set(_BARE_NUMBER.findall(masked)):
            if _is_bare_phone(number, regions, may_be_id=not _PHONE_FIELD.search(value)):
                masked = masked.replace(number, PHONE)
                counts[PHONE] += 1
    return masked, counts


def _is_bare_phone(digits: str, regions: Regions, may_be_id: bool) -> bool:
    """Return whether digits with no separators are a phone number.

    Where numbers are short and have no trunk prefix, as in Norway, many serial numbers are valid
    ones. Masking those would give different documents the same `doc_id`.
    """
    is_serial_number = may_be_id and len(digits) < 9 and int(digits[0]) != 0
    return (
        6 <= len(digits) <= 15 and not is_serial_number and is_valid_phone_number(digits, regions)
    )
