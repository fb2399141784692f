"""The corpus steps that know a language, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, NonNegativeInt, model_validator

from endonym.data.read_options import Language
from endonym.pipeline.step import (
    Inputs,
    OptionalInput,
    OptionalInputs,
    OutputType,
    ShardedStep,
    Words,
)
from endonym.text.scripts import script_code

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome


class LanguageStep(ShardedStep):
    """What all three share."""

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    script: Annotated[Words, AfterValidator(lambda names: tuple(map(script_code, names)))] = ()
    """The language's scripts, such as Latn. The default is CLDR's, and the reference's."""
    identifier: OptionalInput = None
    """A fastText model, such as hf://cis-lmu/glotlid/model.bin. The default is pycld2."""
    unlike: OptionalInputs = ()
    """Samples of close languages to tell this one from, by their words."""


class LearnProfile(LanguageStep):
    """Learn stop words, thresholds and a character model from trusted text."""

    kind = "profile"
    version = 2
    output_type = OutputType.PROFILE

    language: Language
    """ISO 639 code."""

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.filter.profile import learn_profile

        return learn_profile(self, job)


class Cleaning(LanguageStep):
    """What `clean` and `filter` share."""

    language: Language | None = None
    """ISO 639 code. With it, passages in other languages are cut from bilingual documents."""
    reference: OptionalInputs = ()
    """Trusted text in the language, or a profile made from some."""
    byline: Words = ()
    """More words that introduce an author's name, as By does in English."""
    nfc: bool = False
    """Compose letters and their marks (Unicode's NFC)."""

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        if not self.language and (self.reference or self.script or self.identifier):
            raise ValueError("a reference, script or identifier needs a language.")
        if self.unlike and not self.reference:
            raise ValueError("unlike needs a reference to be compared with.")
        return self

    def run(self, job: Job) -> Outcome:
        from endonym.corpus.filter.run import clean_and_filter

        return clean_and_filter(self, job)


class Clean(Cleaning):
    """Strip markup, unwrap lines, and cut bylines and passages in other languages."""

    kind = "clean"
    version = 2
    output_type = OutputType.CORPUS


class Filter(Cleaning):
    """Clean the text, and keep the documents that are good text in one language."""

    kind = "filter"
    version = 2
    output_type = OutputType.CORPUS

    language: Language
    """ISO 639 code."""
    min_words: NonNegativeInt = 2
    """Drop shorter documents. In scripts without spaces, a character counts as a word."""
    min_chars: NonNegativeInt = 0
    """Drop documents with fewer characters."""
