"""`redact`: counts or masks e-mail addresses and phone numbers."""

from collections import Counter
from functools import partial
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from endonym.corpus.steps import Redact
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.writing import Verdicts, sift
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.text.contacts import EMAIL, MAYBE, PHONE, mask
from endonym.text.scripts import regions_of

DOCUMENTS = "documents"


def redact(step: Redact, job: Job) -> Outcome:
    """What is found is counted, and never written down."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    judge = partial(find_contacts, regions=step.region, replace=step.mode == "mask")
    outcome, counts = sift(job, corpus, "Searching", judge, in_python=True)
    outcome.results = totals = contact_totals(counts)
    outcome.summary += f"; {step.mode}ed {contacts_in_words(totals)}"
    outcome.tables = contact_tables(counts)
    return outcome


def find_contacts(table: pa.Table, regions: tuple[str, ...], replace: bool) -> Verdicts:
    """Search the text, and the metadata too: it may hold an author, or the English side."""
    counts: Counter[tuple[str, str]] = Counter()
    languages, sources = table["language"].to_pylist(), table["source"].to_pylist()
    columns, touched = {}, set()
    for name, masker in (("text", mask), ("metadata", _mask_json)):
        suspects = pc.match_substring_regex(table[name], MAYBE)
        rows = pc.indices_nonzero(suspects).to_pylist()
        masked = []
        for row, value in zip(rows, table[name].filter(suspects).to_pylist(), strict=True):
            value, found = masker(value, regions or regions_of(languages[row] or "und"))
            masked.append(value)
            counts.update({(sources[row], kind): count for kind, count in found.items()})
            touched |= {row} if found else set()
        if replace and rows:
            whole = (column.combine_chunks() for column in (table[name], suspects))
            columns[name] = pc.replace_with_mask(*whole, pa.array(masked, pa.string()))
    counts.update((sources[row], DOCUMENTS) for row in touched)
    return Verdicts(columns=columns, counts=counts)


def _mask_json(metadata: str, regions: tuple[str, ...]) -> tuple[str, Counter[str]]:
    counts: Counter[str] = Counter()
    fields = _mask_value(orjson.loads(metadata), regions, counts)
    return orjson.dumps(fields).decode() if counts else metadata, counts


def _mask_value(value: Any, regions: tuple[str, ...], counts: Counter[str]) -> Any:
    if isinstance(value, dict):
        return {k: v if _is_id(k, v) else _mask_value(v, regions, counts) for k, v in value.items()}
    if isinstance(value, list):
        return [_mask_value(element, regions, counts) for element in value]
    if isinstance(value, str):
        value, found = mask(value, regions)
        counts.update(found)
    return value


def _is_id(key: str, value: Any) -> bool:
    """Ids can look like phone numbers. An `email_id` is an address all the same."""
    return key.lower().endswith("id") and "@" not in str(value)


def contact_totals(counts: Counter[tuple[str, str]]) -> dict[str, Any]:
    """Over all sources."""
    kinds = {"emails": EMAIL, "phones": PHONE, "documents": DOCUMENTS}
    return {
        name: sum(n for (_, k), n in counts.items() if k == kind) for name, kind in kinds.items()
    }


def contacts_in_words(totals: dict[str, Any]) -> str:
    return f"{totals['emails']:,} e-mail addresses and {totals['phones']:,} phone numbers"


def contact_tables(counts: Counter[tuple[str, str]]) -> list[Table]:
    """By source, if anything was found."""
    sources = sorted({source for source, _ in counts}, key=lambda s: (-counts[s, DOCUMENTS], s))
    rows = [[s, counts[s, DOCUMENTS], counts[s, EMAIL], counts[s, PHONE]] for s in sources]
    columns = ["source", "documents", "e-mail addresses", "phone numbers"]
    return [Table.of_largest("Personal data", columns, rows)] if rows else []
