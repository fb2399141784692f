"""Declares the corpus steps that work the same way for every language."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from endonym.data.dates import day_number
from endonym.data.read_options import ReadOptions
from endonym.pipeline.lineage import lineage_keys
from endonym.pipeline.step import (
    Inputs,
    OptionalCount,
    OptionalInputs,
    OutputType,
    ShardedStep,
    Strings,
)

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult
    from endonym.pipeline.sources import Source

SPLIT_NAMES = ("train", "validation", "test", "latest")
TRIAL_BYTES = 1_000_000
"""How much of each raw corpus a trial reads."""
_TRIAL_HELD_OUT = 0.1  # the smallest fraction, so that a trial's held-out sets are not empty


def _check_regions(codes: tuple[str, ...]) -> tuple[str, ...]:
    from phonenumbers import SUPPORTED_REGIONS

    codes = tuple(map(str.upper, codes))
    for code in codes:
        if code not in SUPPORTED_REGIONS:
            raise ValueError(f"'{code}' is not a country's two-letter code, such as GB or NP.")
    return codes


def _check_date(date: str) -> str:
    if not day_number(date):
        raise ValueError(f"'{date}' is not a date that starts with the year, such as 2025-01-01.")
    return date


Regions = Annotated[Strings, AfterValidator(_check_regions)]
Ngram = Annotated[int, Field(ge=5, le=100)]
Similarity = Annotated[float, Field(ge=0.3, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class CorpusStep(ShardedStep):
    """A step that reads the field `corpus` and, unless it says otherwise, writes a corpus."""

    output_type = OutputType.CORPUS

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_corpus_step

        return forecast_corpus_step(self, context)


class Ingest(ReadOptions, CorpusStep):
    """Read raw files and convert them to a corpus of documents."""

    kind = "ingest"
    version = 3
    trial_limits: ClassVar = {"max_bytes": TRIAL_BYTES}
    limits_raw_input = True

    corpus: Inputs
    """Files, folders, globs or hf:// data sets. They may hold text, tables, web pages, books or
    scans."""
    english: OptionalInputs = ()
    """For line-aligned parallel text: the English file (or that in `other_language`) for each
    input, in the same order. Inputs named like corpus.cy and corpus.en are paired without it."""
    known_text: OptionalInputs = ()
    """Correct transcriptions of some scans, such as page1.txt for page1.png. They are used to
    measure the character error rate (CER) of OCR."""
    max_bytes: OptionalCount = None
    """Read only about this many bytes of text, from the beginnings of randomly chosen files.
    Default: everything."""

    @model_validator(mode="after")
    def _check_english(self) -> Self:
        if self.english and len(self.english) != len(self.corpus):
            raise ValueError(f"give one English file for each of the {len(self.corpus)} inputs.")
        return self

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_ingest

        return forecast_ingest(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.ingest import ingest

        return ingest(self, job)


class Boilerplate(CorpusStep):
    """Remove lines and paragraphs that occur in many documents. One document keeps each."""

    kind = "boilerplate"
    version = 3

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps."""
    min_documents: Annotated[int, Field(ge=2)] = 10
    """A line or paragraph is boilerplate if it occurs in at least this many different documents."""
    min_words: PositiveInt = 13
    """A line with fewer words may be a common heading, so it is removed only if it also reaches
    `min_share`."""
    min_share: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Fraction of a source's documents in which a short line must occur to be removed."""
    min_repeats: Annotated[int, Field(ge=2)] = 5
    """A page header that occurs this many times in one document is kept only once. Refrains in
    verse are all kept."""

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.boilerplate.run import remove_boilerplate

        return remove_boilerplate(self, job)


class Redact(CorpusStep):
    """Mask or count personal data (PII): e-mail addresses and phone numbers."""

    kind = "redact"
    version = 3

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps."""
    mode: Literal["mask", "count"] = "mask"
    """`mask` replaces them with [email] and [phone]. `count` leaves the text unchanged."""
    region: Regions = ()
    """Two-letter codes of the countries whose phone numbers to recognise, such as GB. Default:
    the one country where each document's language is most spoken."""

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.redact import redact

        return redact(self, job)


class Remove(CorpusStep):
    """Remove documents on request, with their chunks, their copies and the rows made from them."""

    kind = "remove"
    version = 4
    withholds_text = True

    corpus: Inputs
    """Files, folders, globs, corpora from earlier steps, or generated rows."""
    source: Strings = ()
    """Sources to remove, as reports list them. A document that names no source has the name of its
    table or JSONL file without the ending, or else that of its folder."""
    id: Strings = ()
    """Ids of documents to remove. That of a whole file is its path within the input folder."""
    where: Strings = ()
    """Metadata values to remove, each as FIELD=VALUE, such as "author=Mair Jones"."""
    url: Strings = ()
    """URLs or domains to remove. Each also covers the pages and subdomains under it."""
    lists: OptionalInputs = ()
    """Text files with one URL or domain on each line."""
    removals: OptionalInputs = ()
    """Earlier removals to apply too: the removed.npz that `remove` or `update` wrote. Their text is
    recognised under any name."""

    @model_validator(mode="after")
    def _check_has_entries(self) -> Self:
        if not any((self.source, self.id, self.where, self.url, self.lists, self.removals)):
            raise ValueError(
                "nothing is named for removal. Give --source, --id, --where, --url or --lists."
            )
        return self

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_documents_or_rows

        return forecast_documents_or_rows(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.removal.run import remove

        return remove(self, job)


class Gate(CorpusStep):
    """Filter by licence: drop non-commercial and closed text, and record share-alike terms."""

    kind = "gate"
    version = 4
    withholds_text = True

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps."""
    unknown: Literal["keep", "drop"] = "keep"
    """What to do with documents that have no licence, or one that is not recognised."""
    release_under: str | None = None
    """The licence that you plan to release under. Share-alike text that is not compatible with it
    is dropped. Default: all share-alike text is kept."""
    allow: Strings = ()
    """Licences to keep whatever their terms, spelled as in the documents. Text under `A AND B` is
    kept if each of the two is allowed or open."""

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_gate

        return forecast_gate(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.license_filter import filter_by_license

        return filter_by_license(self, job)


class Dedup(CorpusStep):
    """Remove exact and near duplicates (MinHash LSH), and keep the longest copy."""

    kind = "dedup"
    version = 2

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps."""
    against: OptionalInputs = ()
    """Older corpora. Documents that duplicate theirs are removed too."""
    threshold: Similarity = 0.72
    """Two documents are duplicates if the Jaccard similarity of their word 5-grams is at least
    this."""
    zero_digits: bool = False
    """Treat all digits as equal, so that texts which differ only in their numbers are
    duplicates."""

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.dedup.run import dedup

        return dedup(self, job)


class Decontaminate(CorpusStep):
    """Remove documents that share n-grams with benchmarks or held-out sets."""

    kind = "decontaminate"
    version = 3

    corpus: Inputs
    """Files, folders, globs, corpora from earlier steps, or generated rows."""
    against: Inputs
    """The benchmarks and held-out sets to search for. The overlap with each is reported."""
    ngram: Ngram = 13
    """Length of the n-grams, in words. One shared n-gram drops a document. A benchmark item that
    is shorter must match whole."""
    fields: Strings = ()
    """The benchmark fields to search for. Default: all except ids, links, dates and licences."""
    cut_sentences: bool = False
    """Where a document overlaps a held-out corpus, remove only the shared sentences and keep the
    rest. A held-out sentence that is shorter than the n-gram is then removed too. Overlap
    with a benchmark still drops the whole document."""

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_documents_or_rows

        return forecast_documents_or_rows(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.decontaminate.run import decontaminate

        return decontaminate(self, job)


class Split(CorpusStep):
    """Split a corpus into train, validation and test sets by document, and check for leakage."""

    kind = "split"
    version = 3

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps. All the chunks of a document go to the
    same set."""
    validation: Fraction = 0.01
    """Fraction of the documents for the validation set, which is scored during training."""
    test: Fraction = 0.01
    """Fraction of the documents for the test set, which gives the final score."""
    latest: Fraction = 0.01
    """Fraction of the dated documents for a second test set, made of the most recent whole days."""
    latest_from: Annotated[str, AfterValidator(_check_date)] | None = None
    """First day of the `latest` set, such as 2025-01-01, instead of a fraction. With a fixed day,
    that set does not shift when documents are added or removed."""
    min_chars: OptionalCount = None
    """Minimum number of characters in the validation set and in the test set. If a set has fewer,
    its fraction is raised, unless that fraction is 0. Default: one document."""
    threshold: Similarity = 0.72
    """Two documents in different sets are a leak if their Jaccard similarity is at least this."""
    copies: Literal["refuse", "drop"] = "refuse"
    """What to do if a held-out document has a duplicate in another set. `refuse` stops with an
    error, and `drop` removes the held-out copy. Use `drop` if dedup runs after this step."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Random seed for the hash that assigns each document to a set."""

    @model_validator(mode="after")
    def _check_fractions(self) -> Self:
        if self.validation + self.test + self.latest >= 1:
            raise ValueError(
                "validation, test and latest together leave nothing to train on. They must add "
                "up to less than 1."
            )
        return self

    def parts(self) -> list[str]:
        wanted = (True, self.validation, self.test, self.latest or self.latest_from)
        return [name for name, is_wanted in zip(SPLIT_NAMES, wanted, strict=True) if is_wanted]

    def held_out_fractions(self) -> dict[str, float]:
        """Return the fraction of each set that is written, apart from `train`."""
        return {name: getattr(self, name) for name in self.parts()[1:]}

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_split

        return forecast_split(self, context)

    def for_trial(self) -> Self:
        fractions = self.held_out_fractions().items()
        return self.model_copy(
            update={name: max(fraction, _TRIAL_HELD_OUT) for name, fraction in fractions}
        )

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.split.run import split

        return split(self, job)


class Sample(CorpusStep):
    """Keep a random sample of whole documents, with a given amount of text."""

    kind = "sample"
    version = 1

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps."""
    size: OptionalCount = None
    """Bytes of text to keep, such as 20m. It is an error if the corpus has fewer."""
    like: OptionalInputs = ()
    """Instead of `size`: keep as much text as the smallest of these corpora has."""
    share: Annotated[float, Field(gt=0, le=1)] = 1
    """Keep only this fraction of the amount that `size` or `like` gives."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if bool(self.size) == bool(self.like):
            raise ValueError("give exactly one of --size and --like.")
        return self

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.corpus.forecast import forecast_sample

        return forecast_sample(self, context)

    def for_trial(self) -> Self:
        """Drop the size to match, which the trial's small corpus could not supply."""
        return self.model_copy(update={"size": None, "like": self.corpus})

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.sample import sample_corpus

        return sample_corpus(self, job)


class Audit(CorpusStep):
    """Write a datasheet for a corpus: its composition, overlaps, personal data and dropped text."""

    kind = "audit"
    version = 3
    output_type = OutputType.DATASHEET

    corpus: Inputs
    """One corpus, or several to compare with each other."""
    against: OptionalInputs = ()
    """Benchmarks and held-out sets to check for contamination."""
    ngram: Ngram = 13
    """Length, in words, of the shared n-gram that counts as contamination."""
    threshold: Similarity = 0.72
    """Two documents count as duplicates if their Jaccard similarity is at least this."""
    region: Regions = ()
    """Two-letter codes of the countries whose phone numbers to recognise, such as GB. Default:
    the one country where each document's language is most spoken."""
    title: str = "Datasheet"
    """The datasheet's heading."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return lineage_keys([source for source in sources if source.artifact])

    def run(self, job: Job) -> StepResult:
        from endonym.corpus.audit.run import audit

        return audit(self, job)
