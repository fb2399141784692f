"""The `report` step: one offline HTML page, built only from manifests."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.lineage import LineageEntry, lineage
from endonym.pipeline.manifest import KEPT, DropCounts, StepResult, Table
from endonym.pipeline.sharing import PrivacyBoundary
from endonym.pipeline.step import RUNS_SUFFIX, OutputType
from endonym.release.report.charts import curves_svg, plot_svg
from endonym.release.report.comparison import bits_per_byte_tables, compare_tasks, export_tables
from endonym.release.report.summary import summarize
from endonym.release.steps import Report


def report(step: Report, job: Job) -> StepResult:
    """Write `report.html`. Everything on the page is masked for sharing, and escaped."""
    sources = job.sources["artifacts"]
    # A study's runs are summed up by the study, so they are shown only if one is named.
    shows_study_runs = any(
        source.artifact.parent.name.endswith(RUNS_SUFFIX) for source in sources if source.artifact
    )
    boundary = PrivacyBoundary(lineage(sources))
    entries = [
        entry for entry in boundary.masked_history() if shows_study_runs or not entry.in_study
    ]
    if not entries:
        raise UserError("There is nothing to report on: name the --out folder of a step or recipe.")
    comparisons = compare_tasks(entries)
    exports = export_tables(entries)
    summary = summarize(entries, comparisons)
    page = _load_template().render(
        title=boundary.mask_text(step.title),
        summary=summary,
        studies=[entry for entry in entries if entry.manifest.plots],
        export_tables=exports,
        comparisons=comparisons,
        entries=entries,
    )
    (job.out / "report.html").write_text(page, encoding="utf-8")
    next_steps = [f"Next: {advice}" for advice in summary.advice]
    return StepResult(
        summary="\n  ".join([f"report.html covers {len(entries)} steps", *next_steps]),
        warnings=[
            f"{entry.name} was made from an earlier {name}. Run it again."
            for entry in entries
            for name in entry.stale
        ],
        tables=[*bits_per_byte_tables(comparisons), *exports],
    )


def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("endonym.release.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    environment.globals.update(
        plot_svg=plot_svg,
        curves_svg=curves_svg,
        source_table=_source_table,
        shows_share_alike=_shows_share_alike,
    )
    return environment.get_template("report.html")


def _source_table(counts: DropCounts) -> Table:
    """Tabulate what was kept and dropped from each source, the largest source first."""
    largest_first = sorted(counts.sources.items(), key=lambda item: -sum(item[1].values()))
    reasons = [KEPT, *counts.dropped]
    columns = ["source", "read", *(reason.replace("_", " ") for reason in reasons)]
    rows = [
        [source, sum(by_reason.values()), *(by_reason.get(reason, 0) for reason in reasons)]
        for source, by_reason in largest_first
    ]
    return Table.truncated("By source", columns, rows)


def _shows_share_alike(entry: LineageEntry) -> bool:
    """Return whether to name share-alike licences: where text is trained on, and on an export."""
    trains_on_text = not {"corpus", "conversations"}.isdisjoint(entry.step_type.trained_fields)
    return trains_on_text or entry.step_type.output_type is OutputType.GGUF
