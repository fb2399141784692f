"""The `trace` command: say which data sets and models hold the documents that a request names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from endonym.checks.removal.blocklist import read_blocklists
from endonym.checks.removal.request import Request
from endonym.corpus.removal.drop_logs import count_quotations
from endonym.corpus.removal.tracer import (
    Status,
    Tracer,
    Verdict,
    find_artifacts,
    is_data,
    scratch_job,
)
from endonym.corpus.removal.vote_folders import judge_vote_folders
from endonym.data.corpus import GENERATED_ROWS_FILE
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import StepResult, Table
from endonym.pipeline.paths import user_path
from endonym.pipeline.sources import Source, find_source
from endonym.pipeline.step import OutputType, step_class

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_VOTES = "votes"
_KINDS = {
    OutputType.CORPUS: "corpus",
    OutputType.GENERATED_ROWS: "data set",
    OutputType.PREFERENCES: "data set",
    OutputType.SUITE: "data set",
    OutputType.EXTENDED_MODEL: "model",
    OutputType.TRAINED_MODEL: "model",
    OutputType.MERGED_MODEL: "model",
    OutputType.GGUF: "export",
}


class Finding(NamedTuple):
    """One line of the result of `trace`."""

    path: Path
    kind: str
    verdict: Verdict


def trace(
    folder: str | os.PathLike[str],
    *,
    source: str | Sequence[str] = (),
    id: str | Sequence[str] = (),
    where: str | Sequence[str] = (),
    url: str | Sequence[str] = (),
    lists: Paths = (),
) -> StepResult:
    """Say which artifacts under `folder`, and which of their ancestors, hold these documents.

    The result's `results` lists their paths, relative to `folder`, under `contains`, `unknown` and
    `clean`. `retrain` lists the models and exports among the first.
    """
    request, top = make_request(source, id, where, url, lists), user_path(folder).resolve()
    if not request:
        raise UserError(
            "Nothing is named to trace. Give --source, --id, --where, --url or --lists."
        )
    roots, untraceable = find_artifacts(top)
    if not roots and not untraceable:
        raise UserError(
            f"{folder} holds no result of endonym. Give the --out of a run, or a folder above it."
        )
    with scratch_job() as job:
        tracer = Tracer(job, roots, request)
        findings = _findings(tracer)
    findings = [found for found in findings if found.path not in untraceable]
    findings += [Finding(p, _VOTES, v) for p, v in judge_vote_folders(tracer, top).items()]
    findings += [Finding(p, "", Verdict(Status.UNKNOWN, why)) for p, why in untraceable.items()]
    result = _summarise(findings, top)
    if mistakes := tracer.found.mistakes(tracer.earlier_requests()):
        result.warnings.insert(0, tracer.found.describe_unmatched(mistakes))
    return result


def make_request(
    source: str | Sequence[str],
    id: str | Sequence[str],
    where: str | Sequence[str],
    url: str | Sequence[str],
    lists: Paths,
) -> Request:
    """Build a request from the options of a command."""

    def several(value: str | Sequence[str]) -> tuple[str, ...]:
        return (value,) if isinstance(value, str) else tuple(value)

    paths = [lists] if isinstance(lists, str | os.PathLike) else lists
    entries = read_blocklists(find_source(os.fspath(path)) for path in paths)
    return Request(several(source), several(id), several(where), several(url), tuple(entries))


def _findings(tracer: Tracer) -> list[Finding]:
    """Judge each source. A step that dropped the documents may still quote them in its log."""
    findings = {
        path: Finding(path, _kind_of(source), tracer.verdict(source))
        for path, source in tracer.sources.items()
        if source.manifest or is_data(source)
    }
    for folder in {source.artifact for source in tracer.sources.values() if source.artifact}:
        is_listed = folder in findings and findings[folder].verdict.status is Status.CONTAINS
        if not is_listed and (count := count_quotations(tracer.removal, folder)):
            verdict = Verdict(Status.CONTAINS, f"{count:,} of its dropped records")
            findings[folder] = Finding(folder, "log", verdict)
    return list(findings.values())


def _kind_of(source: Source) -> str:
    if not source.manifest:
        return "input files"
    if GENERATED_ROWS_FILE in source.files:
        return "data set"
    return _KINDS.get(step_class(source.manifest.kind).output_type, source.manifest.kind)


def _summarise(findings: list[Finding], top: Path) -> StepResult:
    def name(found: Finding) -> str:
        return Path(os.path.relpath(found.path, top)).as_posix()

    # Other results, such as reports, are not searched, so they are never called clean.
    searched = {*_KINDS.values(), "input files", _VOTES}
    findings = [
        found
        for found in sorted(findings, key=name)
        if found.verdict.status or found.kind in searched
    ]
    by_status = {s: [found for found in findings if found.verdict.status is s] for s in Status}
    results = {s.name.lower(): list(map(name, by_status[s])) for s in Status}
    retrain = [name(f) for f in by_status[Status.CONTAINS] if f.kind in ("model", "export")]
    titles = {Status.CONTAINS: "These contain the documents", Status.UNKNOWN: "Cannot tell"}
    tables = [
        Table(
            title=title,
            columns=["where", "what", "why"],
            rows=[[name(found), found.kind, found.verdict.reason] for found in by_status[status]],
        )
        for status, title in titles.items()
        if by_status[status]
    ]
    contains, unknown = len(results["contains"]), len(results["unknown"])
    summary = (
        f"The documents were found in {contains} of {len(findings)} corpora, data sets, models and "
        "results."
    )
    warnings = []
    if unknown:
        summary += f" For {unknown} more, endonym cannot tell."
        warnings.append(
            "Treat those under 'Cannot tell' as if they contained the documents, or put the "
            "missing inputs back and trace again."
        )
    if votes := [name(f) for f in by_status[Status.CONTAINS] if f.kind == _VOTES]:
        warnings.append(
            f"Do not delete {', '.join(votes)}. After the removal, `endonym erase` deletes only "
            "this text there, and keeps the votes."
        )
    if retrain:
        warnings.append(
            f"A model cannot unlearn text. Retrain, or make again: {', '.join(retrain)}. `endonym "
            "update` with the same request does that. Withdraw the copies that you have shared."
        )
    return StepResult(
        summary=summary, tables=tables, warnings=warnings, results=results | {"retrain": retrain}
    )
