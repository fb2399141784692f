"""Find the documents whose URL or domain is on a blocklist."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.data.corpus import source_files
from endonym.data.file_io import read_required_text
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source

Blocklist = dict[tuple[str, str], str]
"""Maps a normalised `(host, path)` to the entry as the user wrote it."""

_URL_OR_DOMAIN = r"^https?://|^([\pL\pN-]+\.)+\pL{2,}$"
_SITE = r"^(?P<site>(?:[^/?#]*//)?[^/?#]*)"


def read_blocklists(sources: Iterable[Source]) -> list[str]:
    """Return the entries of blocklist files, without blank lines and `#` comments."""
    files = [file for source in sources for file in source_files(source)]
    lines = (line.strip() for file in files for line in read_required_text(file).splitlines())
    entries = [line for line in lines if line and not line.startswith("#")]
    if files and not entries:
        raise UserError("The files in `lists` contain no URL or domain. Write one on each line.")
    return entries


def parse_blocklist(entries: Iterable[str]) -> Blocklist:
    """Normalise the entries. Raise `UserError` for one that is no URL or domain."""
    blocklist: Blocklist = {}
    for entry in entries:
        host, path = _normalize_url(entry.removeprefix("*."))
        if not host or " " in host:
            raise UserError(
                f"The blocklist entry '{entry}' is not a URL or a domain. Write it like "
                "example.org or https://example.org/archive."
            )
        blocklist.setdefault((host, path), entry)
    return blocklist


def find_blocked(blocklist: Blocklist, table: pa.Table) -> tuple[dict[int, list[str]], int]:
    """Return the entries that cover each blocked row, and the number of rows without a URL.

    Parsing URLs in Python is slow. So each distinct site is parsed once, and whole URLs are parsed
    only on the sites that the blocklist mentions.
    """
    urls = _document_urls(table)
    blocked_hosts = {host for host, _ in blocklist}
    sites = pc.struct_field(pc.extract_regex(urls, _SITE), 0).combine_chunks().dictionary_encode()
    site_of_row = np.asarray(sites.indices)
    hosts = [_normalize_url(site.strip())[0] for site in sites.dictionary.to_pylist()]
    may_match = np.array([not blocked_hosts.isdisjoint(_domains(host)) for host in hosts], bool)
    has_no_url = np.array([not host for host in hosts])

    rows = np.flatnonzero(may_match[site_of_row])
    entries = (_matching_entries(blocklist, url) for url in urls.take(rows).to_pylist())
    blocked = {row: found for row, found in zip(rows.tolist(), entries, strict=True) if found}
    return blocked, int(has_no_url[site_of_row].sum())


def _matching_entries(blocklist: Blocklist, url: str) -> list[str]:
    """Return the entries that cover `url`.

    A domain covers its subdomains, and a URL covers every path below it.
    """
    host, path = _normalize_url(url.strip())
    segment_ends = [index for index, character in enumerate(path) if character in "/?&"]
    prefixes = [(domain, "") for domain in _domains(host)]
    prefixes += [(host, path[:end]) for end in (*segment_ends, len(path))]
    return [blocklist[prefix] for prefix in prefixes if prefix in blocklist]


def _document_urls(table: pa.Table) -> pa.ChunkedArray:
    """Return each document's URL. If it has none, use its id or source when that looks like one."""
    urls = table["url"]
    if urls.null_count:
        for column, pattern in (("id", "^https?://"), ("source", _URL_OR_DOMAIN)):
            is_url = pc.match_substring_regex(table[column], pattern, ignore_case=True)
            urls = pc.coalesce(urls, pc.if_else(is_url, table[column], None))
    return urls.fill_null("")


def _normalize_url(url: str) -> tuple[str, str]:
    """Return `(host, path and query)`, ignoring the scheme, port, `www.` and percent-encoding."""
    try:
        parts = urlsplit(url if re.match(r"(\w+:)?//", url) else f"//{url}")
    except ValueError:
        return "", ""
    path = unquote(parts.path).rstrip("/") + (f"?{unquote(parts.query)}" if parts.query else "")
    return _normalize_host(parts.hostname or ""), path


@lru_cache(2**16)
def _normalize_host(host: str) -> str:
    with suppress(UnicodeError):
        host = host.encode("idna").decode()
    return host.strip(".").removeprefix("www.")


def _domains(host: str) -> list[str]:
    """Return the host and its parent domains: `a.example.org`, `example.org`, `org`."""
    labels = host.split(".")
    return [".".join(labels[start:]) for start in range(len(labels))]
