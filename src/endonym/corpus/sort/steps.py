"""Declares the `sort` step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

from pydantic import Field

from endonym.corpus.steps import TRIAL_BYTES, CorpusStep
from endonym.data.read_options import LanguageCode, ReadOptions
from endonym.pipeline.step import Inputs, OptionalCount, OptionalInputs

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult

Kind = Literal["text", "pairs", "words", "other", "conversations"]
KINDS: tuple[Kind, ...] = get_args(Kind)
TEXT, PAIRS, WORDS, OTHER, CONVERSATIONS = KINDS
DOCUMENTS = "documents"
"""The part that repeats the longer documents of `text`, for `align` to match with `other`."""


class Sort(ReadOptions, CorpusStep):
    """Read mixed files, and sort them into text, translations, word lists and conversations."""

    kind = "sort"
    version = 3
    trial_limits: ClassVar = {"max_bytes": TRIAL_BYTES}
    limits_raw_input = True
    reads_conversations: ClassVar = True
    keeps_pairs_whole: ClassVar = True

    corpus: Inputs
    """Files, folders, globs or hf:// data sets, in any format that `ingest` reads. One file may
    hold several kinds of data."""
    language: LanguageCode
    """The ISO 639 code of your language, such as cym."""
    kinds: Annotated[tuple[Kind, ...], Field(min_length=1)] = KINDS
    """The parts to write. `other` is the documents in the other language, for `align`, and comes
    with `documents`, the longer ones in yours. Without it, they stay in `text`. Records of any
    other kind that is not listed are rejected."""
    pairs_as_text: bool = False
    """Also add your language's side of each pair to the text, unless a machine wrote it. This is
    for a language that has little other text."""
    removals: OptionalInputs = ()
    """The removed.npz of earlier removals. Records that they cover are rejected as they are
    read."""
    max_bytes: OptionalCount = None
    """Read only about this many bytes of text, from the beginnings of randomly chosen files.
    Default: everything."""

    def parts(self) -> list[str]:
        return [kind for kind in KINDS if kind in self.kinds] + [DOCUMENTS] * (OTHER in self.kinds)

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.sort.forecast import forecast_sort

        return forecast_sort(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.sort.run import sort

        return sort(self, job)
