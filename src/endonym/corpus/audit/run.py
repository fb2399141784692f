"""`audit`: what corpora are made of, what they overlap, and what was left out of them."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from endonym.checks.benchmarks import Benchmarks, Hits, contaminated, overlap_table
from endonym.corpus.audit.datasheet import datasheet
from endonym.corpus.dedup.find_duplicates import find_copies, sketch
from endonym.corpus.redact import contact_tables, contact_totals, contacts_in_words, find_contacts
from endonym.corpus.steps import Audit
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.corpus_writer import sum_counts, unread_warnings
from endonym.data.dates import day_number
from endonym.data.shards import Shard
from endonym.pipeline.job import Job
from endonym.pipeline.licenses import terms_of
from endonym.pipeline.lineage import lineage
from endonym.pipeline.manifest import Outcome, Table, Tally
from endonym.pipeline.sources import distinct_names

FACETS = ("source", "language", "license", "date")
NONE = "(none)"


class _Survey(NamedTuple):
    documents: Counter[tuple[str, str]]
    """By facet and value."""
    bytes: Counter[tuple[str, str]]
    contacts: Counter[tuple[str, str]]
    hits: Hits | None


def audit(step: Audit, job: Job) -> Outcome:
    """Read every document, change none, and write `datasheet.md`."""
    sources, index = job.sources["corpus"], job.place("index") if step.against else None
    benchmarks = index and Benchmarks(job.sources["against"], step.ngram, (), index)
    corpora = [open_corpus(job, [source]) for source in sources]
    tasks = [(shard, step, index) for corpus in corpora for shard in corpus.shards]
    surveys = job.map("Surveying", _survey, tasks, in_python=True)
    documents = sum_counts(survey.documents for survey in surveys)
    sizes = sum_counts(survey.bytes for survey in surveys)
    contacts = sum_counts(survey.contacts for survey in surveys)

    copies = _copies(job, corpora, distinct_names(sources), step.threshold)
    overlap = benchmarks.overlap([s.hits for s in surveys if s.hits]) if benchmarks else []
    count, size = (sum(n for (f, _), n in c.items() if f == "source") for c in (documents, sizes))
    personal = contact_totals(contacts)
    outcome = Outcome(
        summary=f"{count:,} documents, {size / 1e6:,.1f} MB, with {contacts_in_words(personal)}; "
        "see datasheet.md",
        warnings=unread_warnings(corpora),
        tables=[
            *(_composition(facet, documents, sizes, size) for facet in FACETS),
            _copies_table(copies),
            *([overlap_table(overlap)] if overlap else []),
            *contact_tables(contacts),
        ],
        licenses=sorted({name for corpus in corpora for name in corpus.licenses}),
        results={
            "documents": count,
            "bytes": size,
            **{
                f"by_{f}": {v: n for (g, v), n in sorted(documents.items()) if g == f}
                for f in FACETS
            },
            "copies": copies,
            "benchmarks": overlap,
            "personal_data": personal,
        },
    )
    if leaking := [line["benchmark"] for line in overlap if line["documents"]]:
        outcome.warnings.append(f"Some documents overlap {', '.join(leaking)}. Run decontaminate.")
    history = lineage([source for source in sources if source.artifact])
    unread = Tally.sum(corpus.unread for corpus in corpora)
    (job.out / "datasheet.md").write_text(datasheet(step.title, outcome, history, unread), "utf-8")
    return outcome


def _survey(shard: Shard, step: Audit, index: Path | None) -> _Survey:
    table = shard.read()
    facts = table.select(FACETS).append_column("size", pc.binary_length(table["text"]))
    documents, sizes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for facet in FACETS:
        groups = facts.group_by(facet, use_threads=False).aggregate(
            [("size", "sum"), ("size", "count")]
        )
        for group in groups.to_pylist():
            value = (
                str(day_number(group[facet] or "") // 10_000 or "")
                if facet == "date"
                else group[facet]
            )
            documents[facet, value or NONE] += group["size_count"]
            sizes[facet, value or NONE] += group["size_sum"]
    contacts = find_contacts(table, step.region, replace=False).counts or Counter()
    hits = contaminated(table["text"], index, step.ngram)[1] if index else None
    return _Survey(documents, sizes, contacts, hits)


def _composition(facet: str, documents: Counter[Any], sizes: Counter[Any], total: int) -> Table:
    values = [value for (own, value), _ in sizes.most_common() if own == facet]
    rows = [
        [
            f"{value} ({terms_of(value).value})" if facet == "license" and value != NONE else value,
            documents[facet, value],
            sizes[facet, value] / 1e6,
            f"{sizes[facet, value] / total:.1%}",
        ]
        for value in (sorted(values, reverse=True) if facet == "date" else values)
    ]
    name = {"date": "year", "license": "licence"}.get(facet, facet)
    return Table.of_largest(f"By {name}", [name, "documents", "MB", "share"], rows)


def _copies(
    job: Job, corpora: list[Corpus], names: list[str], threshold: float
) -> list[dict[str, Any]]:
    """For each corpus, its documents whose nearest copy is in each corpus, itself included."""
    sketches = sketch(job, [shard for corpus in corpora for shard in corpus.shards], threshold)
    sizes = [int(corpus.starts()[-1]) for corpus in corpora]
    owner = np.repeat(np.arange(len(corpora), dtype=np.int32), sizes)
    found = []
    for at, name in enumerate(names):
        counts = np.bincount(
            owner[find_copies(job, sketches, owner != at).keepers], minlength=len(names)
        )
        found += [
            {"corpus": name, "copy_in": other, "documents": int(count), "share": count / sizes[at]}
            for other, count in zip(names, counts, strict=True)
            if count or other == name
        ]
    return found


def _copies_table(copies: list[dict[str, Any]]) -> Table:
    rows = [
        [
            c["corpus"],
            "itself" if c["copy_in"] == c["corpus"] else c["copy_in"],
            c["documents"],
            f"{c['share']:.1%}",
        ]
        for c in copies
    ]
    return Table(
        title="Copies", columns=["corpus", "has a copy in", "documents", "share"], rows=rows
    )
