"""`report`: one page that needs no network, drawn from manifests alone."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.lineage import lineage
from endonym.pipeline.manifest import KEPT, Outcome, Table, Tally
from endonym.pipeline.sharing import Boundary
from endonym.pipeline.step import RUNS
from endonym.release.report.charts import curves, drawn
from endonym.release.report.comparison import before_and_after, comparisons, shipped
from endonym.release.report.summary import answer
from endonym.release.steps import Report


def report(step: Report, job: Job) -> Outcome:
    """Write `report.html`. All that it shows is masked for sharing, and escaped."""
    named = {source.artifact for source in job.sources["artifacts"] if source.artifact}
    is_run = any(path.parent.name.endswith(RUNS) for path in named)
    boundary = Boundary(lineage(job.sources["artifacts"]))
    entries = [one for one in boundary.entries() if is_run or not one.in_study]
    if not entries:
        raise UserError("There is nothing to report on: name the --out folder of a step or recipe.")
    scores = comparisons(entries)
    pages = Environment(
        loader=PackageLoader("endonym.release.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["count"] = "{:,}".format
    page = pages.get_template("report.html").render(
        title=boundary.text(step.title),
        shipped=(files := shipped(entries)),
        entries=entries,
        answer=(opening := answer(entries, scores)),
        studies=[entry for entry in entries if entry.manifest.plots],
        drawn=drawn,
        comparisons=scores,
        curves=curves,
        by_source=_by_source,
    )
    (job.out / "report.html").write_text(page, encoding="utf-8")
    return Outcome(
        summary="\n  ".join(
            [f"report.html tells of {len(entries)} steps", *(f"Next: {a}" for a in opening.advice)]
        ),
        warnings=[
            f"{entry.name} was made from an earlier {name}. Run it again."
            for entry in entries
            for name in entry.stale
        ],
        tables=[*before_and_after(scores), *files],
    )


def _by_source(tally: Tally) -> Table:
    largest = sorted(tally.sources.items(), key=lambda pair: -sum(pair[1].values()))
    reasons = [KEPT, *tally.dropped]
    columns = ["source", "read", *(reason.replace("_", " ") for reason in reasons)]
    rows = [
        [source, sum(fates.values()), *(fates.get(reason, 0) for reason in reasons)]
        for source, fates in largest
    ]
    return Table.of_largest("By source", columns, rows)
