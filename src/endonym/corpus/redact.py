"""`redact`: counts or masks e-mail addresses and phone numbers."""

from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow as pa

from endonym.corpus.steps import Redact
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import Verdicts, Written, finish_corpus, sum_counts, write_shard
from endonym.data.redaction import mask_columns
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.text.pii import EMAIL, PHONE

_COLUMNS = ("text", "id", "language", "source", "license", "url", "date", "metadata")
DOCUMENTS = "documents"


def redact(step: Redact, job: Job) -> Outcome:
    """What is found is counted, and never written down."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    starts = corpus.starts().tolist()
    tasks = [(shard, step, job.out, n, starts[n]) for n, shard in enumerate(corpus.shards)]
    written = job.map("Searching", _redact_shard, tasks, in_python=True)
    outcome, counts = finish_corpus(job, corpus, written), sum_counts(w.counts for w in written)
    outcome.results = totals = contact_totals(counts)
    outcome.summary += f"; {step.mode}ed {contacts_in_words(totals)}"
    outcome.tables = contact_tables(counts)
    return outcome


def _redact_shard(shard: Shard, step: Redact, out: Path, number: int, first: int) -> Written:
    table = shard.read()
    verdicts = find_contacts(table, step.region, step.mode == "mask", first)
    return write_shard(table, verdicts, out, number)


def find_contacts(
    table: pa.Table, regions: tuple[str, ...], replace: bool, first: int = 0
) -> Verdicts:
    """Search every column: an id may be an address, and the metadata may name an author."""
    columns, found = mask_columns(table, _COLUMNS, regions, first)
    sources = columns.get("source", table["source"]).to_pylist()
    counts: Counter[tuple[str, str]] = Counter()
    for row, kinds in found.items():
        counts.update({(sources[row], kind): count for kind, count in kinds.items()})
        counts[sources[row], DOCUMENTS] += 1
    return Verdicts(columns=columns if replace else None, counts=counts)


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
