"""The report step, as users see it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from endonym.pipeline.lineage import lineage_keys
from endonym.pipeline.step import Inputs, Step

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome
    from endonym.pipeline.sources import Source


class Report(Step):
    """Draw one offline HTML page from the manifests of a run."""

    kind = "report"
    version = 2
    takes_whole_steps = True

    artifacts: Inputs
    """Steps' folders, or a recipe's. The steps that led to them are included."""
    title: str = "endonym report"
    """The page's heading."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return lineage_keys(sources)

    def run(self, job: Job) -> Outcome:
        from endonym.release.report import report

        return report(self, job)
