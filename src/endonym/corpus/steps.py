"""The corpus steps, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from endonym.data.dates import day_number
from endonym.data.read_options import Reading
from endonym.pipeline.lineage import lineage_keys
from endonym.pipeline.step import (
    Inputs,
    OptionalCount,
    OptionalInputs,
    OutputType,
    ShardedStep,
    Words,
)

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome
    from endonym.pipeline.sources import Source

SETS = ("train", "validation", "test", "latest")


def _regions(codes: tuple[str, ...]) -> tuple[str, ...]:
    from phonenumbers import SUPPORTED_REGIONS

    for code in set(map(str.upper, codes)) - SUPPORTED_REGIONS:
        raise ValueError(f"'{code}' is not a country's two-letter code, such as GB or NP.")
    return tuple(map(str.upper, codes))


def _day(date: str) -> str:
    if not day_number(date):
        raise ValueError(f"'{date}' is not a date that starts with the year, such as 2025-01-01.")
    return date


Regions = Annotated[Words, AfterValidator(_regions)]
Ngram = Annotated[int, Field(ge=5, le=100)]
Similarity = Annotated[float, Field(ge=0.3, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Ingest(Reading, ShardedStep):
    """Read files into a corpus."""

    kind = "ingest"
    version = 2
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or hf:// data sets: text, tables, web pages, books or scans."""
    english: OptionalInputs = ()
    """For line-aligned parallel text: the English file of each input."""
    known_text: OptionalInputs = ()
    """Right texts of some scans, such as page1.txt for page1.png, to measure character error."""
    max_bytes: OptionalCount = None
    """Read only about this much text, from the beginnings of files drawn at random."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.english and len(self.english) != len(self.corpus):
            raise ValueError(f"give one English file for each of the {len(self.corpus)} inputs.")
        return self

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.ingest import ingest

        return ingest(self, job)


class Boilerplate(ShardedStep):
    """Cut lines and paragraphs that many documents share, from all of them but one."""

    kind = "boilerplate"
    version = 2
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    min_documents: Annotated[int, Field(ge=2)] = 10
    """A line or paragraph is cut if this many different documents hold it. One keeps it."""
    min_words: PositiveInt = 13
    """A shorter one, which may be a common heading, must also be in min_share of its source."""
    min_share: Annotated[float, Field(ge=0, le=1)] = 0.2
    """That share of a source's documents."""
    min_repeats: Annotated[int, Field(ge=2)] = 5
    """A running head that one document holds this often stays only once. Refrains all stay."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.boilerplate.run import boilerplate

        return boilerplate(self, job)


class Redact(ShardedStep):
    """Mask or count e-mail addresses and phone numbers."""

    kind = "redact"
    version = 2
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    mode: Literal["mask", "count"] = "mask"
    """Replace them with [email] and [phone], or only count them."""
    region: Regions = ()
    """Countries whose phone numbers to know, such as GB. The default follows each language."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.redact import redact

        return redact(self, job)


class Remove(ShardedStep):
    """Remove documents by URL or domain."""

    kind = "remove"
    version = 2
    output_type = OutputType.CORPUS
    withholds_text = True

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    url: Words = ()
    """Addresses or domains. Each covers all that is below it."""
    lists: OptionalInputs = ()
    """Text files of such entries, one to a line."""

    @model_validator(mode="after")
    def _names_some(self) -> Self:
        if not self.url and not self.lists:
            raise ValueError("give a url, or lists of them.")
        return self

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.blocklist import remove

        return remove(self, job)


class Gate(ShardedStep):
    """Drop text whose licence is non-commercial or closed, and carry share-alike terms forward."""

    kind = "gate"
    version = 3
    output_type = OutputType.CORPUS
    withholds_text = True

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    unknown: Literal["keep", "drop"] = "keep"
    """What to do with documents that name no licence, or one that is not recognised."""
    release_under: str | None = None
    """The licence of the release. Share-alike text that cannot go under it is dropped."""
    allow: Words = ()
    """Licences to keep whatever their terms, as the documents name them."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.license_filter import gate

        return gate(self, job)


class Dedup(ShardedStep):
    """Remove exact and near duplicates, keeping the longest copy."""

    kind = "dedup"
    version = 1
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    against: OptionalInputs = ()
    """Older corpora. Copies of their documents are removed too."""
    threshold: Similarity = 0.72
    """The Jaccard similarity of word 5-grams from which two documents are copies."""
    zero_digits: bool = False
    """Treat all digits as equal, so that texts which differ only in their numbers are copies."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.dedup.run import dedup

        return dedup(self, job)


class Decontaminate(ShardedStep):
    """Remove documents that overlap benchmarks or held-out sets."""

    kind = "decontaminate"
    version = 1
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    against: Inputs
    """Benchmarks and held-out sets. Each gets a line in the report."""
    ngram: Ngram = 13
    """One shared run of this many words drops a document. Shorter items are found whole."""
    fields: Words = ()
    """The fields to look for. The default is all but ids, links, dates and licences."""
    cut_sentences: bool = False
    """Where a document overlaps a held-out corpus, cut only the shared sentences and keep the
    rest. Overlap with a benchmark still drops the whole document."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.decontaminate.run import decontaminate

        return decontaminate(self, job)


class Split(ShardedStep):
    """Hold out whole documents, each chosen by its own hash, and check that nothing leaks."""

    kind = "split"
    version = 2
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or earlier corpora. The pieces of a document stay together."""
    validation: Share = 0.01
    """The share of documents to watch while training."""
    test: Share = 0.01
    """The share of documents for the final score."""
    latest: Share = 0.01
    """The share of dated documents, in whole days, for a test set of the latest dates."""
    latest_from: Annotated[str, AfterValidator(_day)] | None = None
    """The first day of the latest set, such as 2025-01-01, in place of its share. With a fixed
    day, that set does not move when documents are added or removed."""
    min_chars: OptionalCount = None
    """The fewest characters in the validation set and in the test set. If a set has fewer, its
    share is raised. The default is one document."""
    threshold: Similarity = 0.72
    """The similarity from which a document in two sets is a leak."""
    copies: Literal["refuse", "drop"] = "refuse"
    """What to do when held-out documents have copies: stop with an error, or drop the held-out
    copy. Use drop when dedup runs after this step."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Chooses the documents."""

    @model_validator(mode="after")
    def _leaves_some(self) -> Self:
        if self.validation + self.test + self.latest >= 1:
            raise ValueError("validation, test and latest together leave nothing to train on.")
        return self

    def parts(self) -> list[str]:
        wanted = (True, self.validation, self.test, self.latest or self.latest_from)
        return [name for name, is_wanted in zip(SETS, wanted, strict=True) if is_wanted]

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.split.run import split

        return split(self, job)


class Sample(ShardedStep):
    """Keep a set amount of text, in whole documents drawn at random."""

    kind = "sample"
    version = 1
    output_type = OutputType.CORPUS

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    size: OptionalCount = None
    """Bytes of text, such as 20m. A corpus with fewer is refused."""
    like: OptionalInputs = ()
    """Or else as much as the smallest of these corpora has."""
    share: Annotated[float, Field(gt=0, le=1)] = 1
    """Take only this share of that amount."""

    @model_validator(mode="after")
    def _has_a_size(self) -> Self:
        if bool(self.size) == bool(self.like):
            raise ValueError("give either a size, or corpora to be like.")
        return self

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.sample import keep_a_sample

        return keep_a_sample(self, job)


class Audit(ShardedStep):
    """Write a datasheet: composition, overlaps, personal data and what was left out."""

    kind = "audit"
    version = 2
    output_type = OutputType.DATASHEET

    corpus: Inputs
    """One corpus, or several to be compared with each other."""
    against: OptionalInputs = ()
    """Benchmarks and held-out sets to look for."""
    ngram: Ngram = 13
    """The run of words that counts as overlap with one of those."""
    threshold: Similarity = 0.72
    """The similarity from which two documents are copies."""
    region: Regions = ()
    """Countries whose phone numbers to know, such as GB. The default follows each language."""
    title: str = "Datasheet"
    """The datasheet's heading."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return lineage_keys([source for source in sources if source.artifact])

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.audit.run import audit

        return audit(self, job)
