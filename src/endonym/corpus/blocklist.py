"""`remove`: takes out what a publisher asked to have removed, by address or by domain."""

import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.corpus.steps import Remove
from endonym.data.corpus import files_of, open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, sift
from endonym.data.file_io import required_text
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome

_NO_URL = ""
_NAMED = 5
_URL_OR_DOMAIN = r"^https?://|^([\pL\pN-]+\.)+\pL{2,}$"
_SITE = r"^(?P<site>(?:[^/?#]*//)?[^/?#]*)"


def remove(step: Remove, job: Job) -> Outcome:
    """Refuse an entry that matches nothing, since a typo must not pass for a removal.

    Most entries of a shared blocklist match nothing, so lists fail only if nothing is removed.
    """
    entries = [*step.url, *_listed(job)]
    rules: dict[tuple[str, str], str] = {}
    for entry in entries:
        host, path = _place(entry.removeprefix("*."))
        if not host or " " in host:
            raise UserError(f"'{entry}' is not a URL or a domain.")
        rules.setdefault((host, path), entry)
    if not rules:
        raise UserError("The lists name no URL or domain.")
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    outcome, counts = sift(job, corpus, "Removing", partial(_judge, rules))
    unmatched = [entry for entry in rules.values() if not counts[entry]]
    if typed := [entry for entry in unmatched if entry in step.url]:
        raise UserError(_no_match(", ".join(typed), counts[_NO_URL], "take it out of url"))
    if len(unmatched) == len(rules):
        lists = ", ".join(source.name for source in job.sources["lists"])
        entry = f"any entry of {lists}, such as {unmatched[0]}"
        raise UserError(_no_match(entry, counts[_NO_URL], "leave this step out"))
    if unmatched:
        named = ", ".join(unmatched[:_NAMED])
        outcome.warnings.append(
            f"{len(unmatched):,} of {len(rules):,} entries matched nothing, such as {named}."
        )
    if counts[_NO_URL]:
        outcome.warnings.append(f"{counts[_NO_URL]:,} documents have no URL to check, and stay.")
    return outcome


def _no_match(entries: str, without_url: int, remedy: str) -> str:
    message = (
        f"No document matches {entries}. Check the spelling. "
        f"If the corpus has no such text, {remedy}."
    )
    if without_url:
        message += (
            f" {without_url:,} documents have no URL, so nothing can match them. If their URLs are "
            "in another field, name it with `ingest --columns url=FIELD`."
        )
    return message


def _addresses(table: pa.Table) -> pa.ChunkedArray:
    """Each document's URL. For one that has none, its id or source serves if that is an address."""
    urls = table["url"]
    for name, pattern in (("id", "^https?://"), ("source", _URL_OR_DOMAIN)) * bool(urls.null_count):
        is_address = pc.match_substring_regex(table[name], pattern, ignore_case=True)
        urls = pc.coalesce(urls, pc.if_else(is_address, table[name], None))
    return urls.fill_null("")


def _listed(job: Job) -> list[str]:
    files = [piece for source in job.sources["lists"] for piece in files_of(source)]
    lines = (line.strip() for piece in files for line in required_text(piece).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _place(url: str) -> tuple[str, str]:
    """The host and the rest, without what varies between spellings of one address."""
    try:
        parts = urlsplit(url if re.match(r"(\w+:)?//", url) else f"//{url}")
    except ValueError:
        return "", ""
    path = unquote(parts.path).rstrip("/") + (f"?{unquote(parts.query)}" if parts.query else "")
    return _host(parts.hostname or ""), path


@lru_cache(2**16)
def _host(name: str) -> str:
    with suppress(UnicodeError):
        name = name.encode("idna").decode()
    return name.strip(".").removeprefix("www.")


def _judge(rules: dict[tuple[str, str], str], table: pa.Table) -> Verdicts:
    """A domain covers its subdomains, and an address covers all that is below it.

    Each site is looked at once, and single addresses only on the sites that a rule names.
    """
    urls, hosts = _addresses(table), {host for host, _ in rules}
    sites = pc.struct_field(pc.extract_regex(urls, _SITE), 0).combine_chunks().dictionary_encode()
    names = [_place(site.strip())[0] for site in sites.dictionary.to_pylist()]
    named = np.array([not hosts.isdisjoint(_domains(name)) for name in names], bool)
    which = np.asarray(sites.indices)
    drops, counts = [], Counter({_NO_URL: int(np.array([not n for n in names])[which].sum())})
    rows = np.flatnonzero(named[which])
    for row, url in zip(rows.tolist(), urls.take(rows).to_pylist(), strict=True):
        host, path = _place(url.strip())
        ends = [at for at, character in enumerate(path) if character in "/?&"]
        places = [(domain, "") for domain in _domains(host)]
        places += [(host, path[:end]) for end in (*ends, len(path))]
        if matches := [rules[place] for place in places if place in rules]:
            # No excerpt: the publisher asked for the text to go.
            drops.append(Drop(row, "removed", {"url": url, "entry": matches[0], "text": ""}))
        counts.update(set(matches))
    return Verdicts(drops, counts=counts)


def _domains(host: str) -> list[str]:
    labels = host.split(".")
    return [".".join(labels[at:]) for at in range(len(labels))]
