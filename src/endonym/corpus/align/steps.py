"""Declares the `align` step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from endonym.data.read_options import LanguageCode
from endonym.pipeline.step import Inputs, OptionalCount, OptionalInputs, OutputType, Step

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult

TEXT_PART = "text"


class Align(Step):
    """Turn the same documents in two languages into sentence and paragraph pairs.

    The output folder is the corpus of pairs. Its folder `text` holds the text in your language that
    was left unpaired.
    """

    kind = "align"
    version = 2
    output_type = OutputType.CORPUS
    has_main_part = True
    trial_limits: ClassVar = {"max_documents": 50}
    limits_raw_input = True

    corpus: Inputs
    """The documents in your language: files, folders, globs, or corpora from earlier steps."""
    english: OptionalInputs = ()
    """The documents in the other language, in any order and under any names. Default: the inputs
    hold both languages, and are sorted automatically."""
    language: LanguageCode
    """The ISO 639 code of your language, such as gle."""
    other_language: LanguageCode = "eng"
    """The ISO 639 code of the other language, such as spa."""
    words: OptionalInputs = ()
    """Word lists or other translation pairs in the two languages. They help most when there are few
    documents. Default: the lexicon is learned from the documents alone."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.75
    """Keep a pair only if its estimated probability of being right is at least this."""
    max_documents: OptionalCount = None
    """Align only this many of the documents in your language, and leave the others unpaired.
    Default: all of them."""

    @model_validator(mode="after")
    def _check_languages(self) -> Self:
        if self.language == self.other_language:
            raise ValueError(
                f"both languages are '{self.language}'. Give your own language as --language, and "
                "the language of the translations as --other-language."
            )
        return self

    def parts(self) -> list[str]:
        return [TEXT_PART]

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.align.forecast import forecast_align

        return forecast_align(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.align.run import align

        return align(self, job)
