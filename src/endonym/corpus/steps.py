"""The corpus steps, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from endonym.data.reading import Reading
from endonym.pipeline.step import Inputs, OptionalInputs, Step

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome

Similarity = Annotated[float, Field(ge=0.3, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Ingest(Reading, Step):
    """Read files into a corpus."""

    kind = "ingest"
    version = 1

    corpus: Inputs
    """Files, folders or globs: text, JSONL, Parquet or gettext, plain or compressed."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.ingest import ingest

        return ingest(self, job)


class Dedup(Step):
    """Remove exact and near duplicates, keeping the longest copy."""

    kind = "dedup"
    version = 1

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    against: OptionalInputs = ()
    """Older corpora. Copies of their documents are removed too."""
    threshold: Similarity = 0.72
    """The Jaccard similarity of word 5-grams from which two documents are copies."""
    zero_digits: bool = False
    """Treat all digits as equal, so that texts which differ only in their numbers are copies."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.dedup import dedup

        return dedup(self, job)


class Decontaminate(Step):
    """Remove documents that overlap benchmarks or held-out sets."""

    kind = "decontaminate"
    version = 1

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    against: Inputs
    """Benchmarks and held-out sets. Each gets a line in the report."""
    ngram: Annotated[int, Field(ge=5, le=100)] = 13
    """One shared run of this many words drops a document. Shorter items are found whole."""
    fields: tuple[str, ...] = ()
    """The benchmark fields to look for. The default is all but ids, links and licences."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.decontaminate import decontaminate

        return decontaminate(self, job)


class Split(Step):
    """Hold out documents from every source and month, and check that nothing leaks."""

    kind = "split"
    version = 1
    parts = ("train", "validation", "test", "latest")

    corpus: Inputs
    """A corpus without duplicates."""
    validation: Share = 0.01
    """The share of documents to watch while training."""
    test: Share = 0.01
    """The share of documents for the final score."""
    latest: Share = 0.01
    """The share of dated documents, in whole days, for a test set of the latest dates."""
    threshold: Similarity = 0.72
    """The similarity from which a document in two sets is a leak."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Chooses the documents."""

    @model_validator(mode="after")
    def _leaves_some(self) -> Self:
        if self.validation + self.test + self.latest >= 1:
            raise ValueError("validation, test and latest together leave nothing to train on.")
        return self

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.split import split

        return split(self, job)
