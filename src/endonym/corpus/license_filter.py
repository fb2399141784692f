"""`gate`: keeps the documents whose licence allows a model to be released."""

from collections import Counter
from functools import partial

import pyarrow as pa

from endonym.corpus.steps import Gate
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, sift
from endonym.pipeline.job import Job
from endonym.pipeline.licenses import Terms, may_release, share_alike, terms_of
from endonym.pipeline.manifest import Outcome, Table

_BARRED = {
    Terms.NON_COMMERCIAL: "non_commercial",
    Terms.NO_DERIVATIVES: "no_derivatives",
    Terms.RESERVED: "rights_reserved",
}


def gate(step: Gate, job: Job) -> Outcome:
    """Show how each licence was understood, and what the result is bound by."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    outcome, counts = sift(job, corpus, "Checking licences", partial(_judge, step))
    rows = [
        [
            name or "(none)",
            terms_of(name).value,
            "dropped" if drop_reason(step, name) else "kept",
            count,
        ]
        for name, count in counts.most_common()
    ]
    outcome.tables = [
        Table.of_largest("Licences", ["licence", "terms", "verdict", "documents"], rows)
    ]
    if binding := share_alike(outcome.licenses):
        outcome.warnings.append(f"Share-alike terms carry forward from {', '.join(binding)}.")
    kept = (name for name in counts if not drop_reason(step, name) and name not in step.allow)
    if unknown := sum(counts[name] for name in kept if terms_of(name) is Terms.UNKNOWN):
        outcome.warnings.append(
            f"{unknown:,} documents stay with no known licence. --unknown drop removes them."
        )
    return outcome


def drop_reason(step: Gate, name: str | None) -> str | None:
    """Return why text under this licence is dropped, or None if it is kept."""
    terms = terms_of(name)
    if name in step.allow:
        return None
    if terms is Terms.UNKNOWN and step.unknown == "drop":
        return "unknown_license"
    if terms is Terms.SHARE_ALIKE and step.release_under:
        return None if may_release(name or "", step.release_under) else "incompatible_license"
    return _BARRED.get(terms)


def _judge(step: Gate, table: pa.Table) -> Verdicts:
    names = table["license"].to_pylist()
    counts = Counter(names)
    reasons = {name: drop_reason(step, name) for name in counts}
    drops = [
        Drop(row, reason, {"license": name, "text": ""})  # text that may not be used is not quoted
        for row, name in enumerate(names)
        if (reason := reasons[name])
    ]
    return Verdicts(drops, counts=counts)
