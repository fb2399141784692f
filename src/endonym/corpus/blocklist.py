"""The `remove` step: drop the documents whose URL or domain is on a blocklist.

It is meant for takedown requests from publishers, so the removed text is never quoted.
"""

import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.corpus.steps import Remove
from endonym.data.corpus import open_corpus, source_files, with_unique_ids
from endonym.data.corpus_writer import Drop, FilterResult, filter_corpus
from endonym.data.file_io import read_required_text
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult

_Blocklist = dict[tuple[str, str], str]
"""Maps a normalised `(host, path)` to the entry as the user wrote it."""

_NO_URL = ""  # the counter key for documents without a URL; no entry can be empty
_MAX_EXAMPLES = 5  # unmatched entries that a warning names
_URL_OR_DOMAIN = r"^https?://|^([\pL\pN-]+\.)+\pL{2,}$"
_SITE = r"^(?P<site>(?:[^/?#]*//)?[^/?#]*)"


def remove_blocklisted(step: Remove, job: Job) -> StepResult:
    """Drop every document that matches an entry of `step.url` or of the blocklist files.

    A `url` entry that matches nothing is an error, so that a typo cannot look like a successful
    removal. Most entries of a shared blocklist match nothing, so blocklist files cause an error
    only if no document is removed at all.
    """
    blocklist = _parse_entries([*step.url, *_read_blocklist_files(job)])
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    result, counts = filter_corpus(job, corpus, "Removing", partial(_filter_shard, blocklist))

    unmatched = [entry for entry in blocklist.values() if not counts[entry]]
    if unmatched_urls := [entry for entry in unmatched if entry in step.url]:
        entries = ", ".join(unmatched_urls)
        raise UserError(_no_match_message(entries, counts[_NO_URL], "take that entry out of `url`"))
    if len(unmatched) == len(blocklist):
        file_names = ", ".join(source.name for source in job.sources["lists"])
        entries = f"any entry of {file_names}, such as {unmatched[0]}"
        raise UserError(_no_match_message(entries, counts[_NO_URL], "leave this step out"))
    if unmatched:
        examples = ", ".join(unmatched[:_MAX_EXAMPLES])
        result.warnings.append(
            f"{len(unmatched):,} of {len(blocklist):,} blocklist entries matched nothing, "
            f"such as {examples}. Check their spelling if you expected a match."
        )
    if counts[_NO_URL]:
        result.warnings.append(
            f"{counts[_NO_URL]:,} documents have no URL, so they could not be checked and were "
            "kept."
        )
    return result


def _read_blocklist_files(job: Job) -> list[str]:
    """Return the entries of the `lists` files, without blank lines and `#` comments."""
    files = [file for source in job.sources["lists"] for file in source_files(source)]
    lines = (line.strip() for file in files for line in read_required_text(file).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _parse_entries(entries: list[str]) -> _Blocklist:
    blocklist: _Blocklist = {}
    for entry in entries:
        host, path = _normalize_url(entry.removeprefix("*."))
        if not host or " " in host:
            raise UserError(
                f"The blocklist entry '{entry}' is not a URL or a domain. Write it like "
                "example.org or https://example.org/archive."
            )
        blocklist.setdefault((host, path), entry)
    if not blocklist:
        raise UserError("The files in `lists` contain no URL or domain. Write one on each line.")
    return blocklist


def _no_match_message(entries: str, num_without_url: int, remedy: str) -> str:
    message = (
        f"No document matches {entries}. Check the spelling. "
        f"If the corpus has no such text, {remedy}."
    )
    if num_without_url:
        message += (
            f" {num_without_url:,} documents have no URL, so nothing can match them. If their URLs "
            "are in another field, name it with `ingest --columns url=FIELD`."
        )
    return message


def _filter_shard(blocklist: _Blocklist, table: pa.Table) -> FilterResult:
    """Find the blocked documents of one shard, and count the matches of each entry.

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

    drops = []
    counts = Counter({_NO_URL: int(has_no_url[site_of_row].sum())})
    rows = np.flatnonzero(may_match[site_of_row])
    for row, url in zip(rows.tolist(), urls.take(rows).to_pylist(), strict=True):
        if matches := _matching_entries(blocklist, url):
            # The evidence has no excerpt, because the publisher asked for the text to be removed.
            drops.append(Drop(row, "removed", {"url": url, "entry": matches[0], "text": ""}))
        counts.update(set(matches))
    return FilterResult(drops, counts=counts)


def _matching_entries(blocklist: _Blocklist, url: str) -> list[str]:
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
