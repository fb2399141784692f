"""The `remove` step: drop the documents that a request names, their copies and derived rows.

It is meant for requests from authors and publishers, so the removed text is never quoted.
"""

from functools import partial

import pyarrow as pa

from endonym.checks.removal.blocklist import find_blocked, read_blocklists
from endonym.checks.removal.record import RECORD_FILE, REMOVED, Removal, load_removals
from endonym.checks.removal.request import Request
from endonym.corpus.removal.provenance import Missing, earliest_data
from endonym.corpus.removal.search import Dataset, Search, open_dataset, search
from endonym.corpus.steps import Remove
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import FilterResult, filter_corpus
from endonym.data.row_sets import are_rows, filter_rows
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sharing import PRIVATE_NAMES

_MAX_EXAMPLES = 5  # unmatched entries that a warning names


def remove(step: Remove, job: Job) -> StepResult:
    """Drop all that the request and the earlier removals cover, and write the record of both."""
    sources, earlier = job.sources["corpus"], load_removals(job.sources["removals"])
    lists = tuple(read_blocklists(job.sources["lists"]))
    request = Request(step.source, step.id, step.where, step.url, lists)
    corpus = None if are_rows(sources) else with_unique_ids(job, open_corpus(job, sources))
    if corpus:
        inputs = [Dataset.of_corpus(corpus, sources)]
    else:
        inputs = [open_dataset(job, source) for source in sources]

    removal, warnings = earlier, list[str]()
    if request:
        ancestors, warnings = _open_ancestors(job)
        found = search(request, inputs + ancestors)
        warnings += _check_matches(found, earlier.request, inputs, job, warnings)
        removal = earlier | found.removal
    removal.save(job.out / RECORD_FILE)

    shard_filter = partial(_filter_shard, removal, request.id, inputs[0].unmarked_chunks)
    if corpus:
        result, _ = filter_corpus(job, corpus, "Removing", shard_filter)
    else:
        result = filter_rows(job, sources, shard_filter)
    assert result.documents
    if request and not any(reason.startswith(REMOVED) for reason in result.documents.dropped):
        warnings.append("Nothing was removed: the documents were dropped before this step.")
    result.warnings += warnings
    result.results = {PRIVATE_NAMES: removal.request.names()}
    return result


def _filter_shard(
    removal: Removal, ids: tuple[str, ...], unmarked: bool, table: pa.Table
) -> FilterResult:
    return FilterResult(removal.drops(table, ids, unmarked))


def _open_ancestors(job: Job) -> tuple[list[Dataset], list[str]]:
    """Open the data that the inputs were made from, with a warning for each that is gone."""
    datasets, gone = [], []
    for ancestor in earliest_data(job.sources["corpus"]):
        if isinstance(ancestor, Missing):
            gone.append(str(ancestor))
            continue
        try:
            datasets.append(open_dataset(job, ancestor))
        except UserError:
            gone.append(f"{ancestor.name} cannot be read")
    consequence = "so copies and rows of the documents that only it held could not be recognised."
    return datasets, [f"The earlier input {cause}, {consequence}" for cause in gone]


def _check_matches(
    found: Search, earlier: Request, inputs: list[Dataset], job: Job, notes: list[str]
) -> list[str]:
    """Refuse a value that matches nothing, so that a typo cannot look like a removal.

    Most entries of a shared blocklist match nothing, so those are refused only if nothing at all
    matches. Return the warnings.
    """
    request, unmatched = found.removal.request, found.unmatched(earlier)
    tables = (table for dataset in inputs for table in dataset.tables() if request.blocklist)
    without_url = sum(find_blocked({}, table)[1] for table in tables)
    hint = "".join(f" {note}" for note in notes)
    if without_url:
        hint += (
            f" {without_url:,} documents have no URL, so nothing can match them. If their URLs "
            "are in another field, name it with `ingest --columns url=FIELD`."
        )
    if named := [entry for entry in unmatched if entry[0] != "lists"]:
        remedy = f"If the corpus has no such text, take that entry out of `{named[0][0]}`."
        raise UserError(f"{found.describe_unmatched(named)} {remedy}{hint}")
    if not found.matches and len(unmatched) == len(request.blocklist) > 0:
        files = ", ".join(source.name for source in job.sources["lists"])
        raise UserError(
            f"No document matches any entry of {files}, such as {unmatched[0][1]}. Check the "
            f"spelling. If the corpus has no such text, leave this step out.{hint}"
        )
    warnings = []
    if unmatched:
        examples = ", ".join(value for _, value in unmatched[:_MAX_EXAMPLES])
        warnings.append(
            f"{len(unmatched):,} of {len(request.blocklist):,} blocklist entries matched nothing, "
            f"such as {examples}. Check their spelling if you expected a match."
        )
    if without_url:
        warnings.append(
            f"{without_url:,} documents have no URL, so they could not be checked and were kept."
        )
    return warnings
