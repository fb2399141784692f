"""Declares the steps that collect speakers' judgements: `feedback` and the `review` steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, NonNegativeInt

from endonym.pipeline.step import (
    Count,
    Input,
    Inputs,
    OptionalInput,
    OptionalInputs,
    OutputType,
    Step,
)

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult
    from endonym.pipeline.sources import Source


class Feedback(Step):
    """Turn speakers' votes and corrections into a ranking, preference pairs and conversations."""

    kind = "feedback"
    version = 2
    output_type = OutputType.PREFERENCES

    votes: Input
    """The folder that `serve` had as its --out. The server may still be running."""
    test_fraction: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Fraction of the prompts whose rows go to test/, and not to preferences/ or conversations/. A
    prompt stays on its side as more votes arrive."""
    exclude_raters: OptionalInput = None
    """A text file with the name of one rater on each line. Their votes and corrections are left
    out."""
    earlier: OptionalInputs = ()
    """Rows from an earlier `feedback` that a model has already trained on. Their votes still count
    in the ranking, but give no rows again."""
    removals: OptionalInputs = ()
    """The removed.npz that `remove` or `update` wrote. A vote that holds removed text still counts
    in the ranking, but gives no rows."""
    limit: Annotated[int | None, Field(ge=0)] = None
    """Use only this many votes, the oldest first, so that later ones do not change the result.
    Default: all."""
    license: str | None = None
    """The licence under which the raters gave their prompts and corrections, such as CC0-1.0."""

    def parts(self) -> list[str]:
        return ["preferences", "conversations", "test"]

    def find_input(self, field: str, path: str) -> Source:
        from endonym.synth.feedback.votes import votes_source

        if field == "votes":
            return votes_source(path, self.limit)
        return super().find_input(field, path)

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.synth.feedback.votes import forecast_feedback

        return forecast_feedback(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.synth.feedback.votes import write_feedback

        return write_feedback(self, job)


class ReviewSheet(Step):
    """Write a random sample of rows to a spreadsheet, for native speakers to rate."""

    kind = "review sheet"
    version = 2
    output_type = OutputType.REVIEW
    accepts_multipart_input = True
    protected = True  # a rater may have filled in the sheet in its folder

    rows: Inputs
    """The output of `translate`, `write`, `mix` or `align`."""
    size: Count = 300
    """Number of rows in the sample."""
    seed: NonNegativeInt = 0
    """Random seed for the sample."""

    def run(self, job: Job) -> StepResult:
        from endonym.synth.feedback.review_sheet import write_review_sheet

        return write_review_sheet(self, job)


class ReviewScore(Step):
    """Score completed review sheets: the fraction of valid rows, and inter-rater agreement."""

    kind = "review score"
    version = 1
    output_type = OutputType.REVIEW

    sheets: Inputs
    """The completed sheets, one for each rater, as CSV, TSV, XLSX or ODS files, or the folder
    that `serve` had as its --out."""

    def find_input(self, field: str, path: str) -> Source:
        from endonym.synth.feedback.page_reviews import reviews_source

        return reviews_source(path) or super().find_input(field, path)

    def run(self, job: Job) -> StepResult:
        from endonym.synth.feedback.review_score import score_sheets

        return score_sheets(job)
