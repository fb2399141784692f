"""The quality step, as users see it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from endonym.client.settings import Address, Asking, Endpoint, LanguageName, ModelName
from endonym.data.conversations import Prompt
from endonym.data.read_options import Language
from endonym.pipeline.ignored import ignored_settings
from endonym.pipeline.step import (
    Count,
    Inputs,
    Model,
    OptionalInput,
    OptionalModel,
    OutputType,
    Step,
)

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome


class Quality(Asking, Step):
    """Have a teacher score a sample, teach an encoder those scores, and keep the best documents."""

    kind = "quality"
    version = 2
    output_type = OutputType.CORPUS
    estimates = True

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    language: Language
    """Its ISO 639 code."""
    endpoint: Endpoint | None = None
    """The teacher's server, as http://HOST:PORT/v1."""
    model: ModelName | None = None
    """The teacher's name there, if the server has several."""
    language_name: LanguageName = None
    """What to call the language in every prompt, such as "Western Armenian". The default is its
    name in ISO 639-3."""
    classifier: OptionalModel = None
    """Or else an earlier result of this step, whose encoder is used as it is."""
    keep: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of the documents to keep, from the best down."""
    sample: Annotated[Count, Field(ge=50)] = 10_000
    """Documents for the teacher to score. A tenth, and at least 20, are held out."""
    rubric: OptionalInput = None
    """A Jinja template to give the teacher in place of the shipped one. It must ask for 0 to 5."""
    encoder: Model = "jhu-clsp/mmBERT-base"
    """The model that learns the scores: a folder, or a name on the Hugging Face Hub."""
    context: Annotated[Count, Field(ge=16)] = 512
    """Tokens of each document that it reads."""
    epochs: PositiveInt = 3
    """Times that it reads the sample."""
    learning_rate: PositiveFloat = 5e-5
    """Its peak rate."""
    min_spearman: Annotated[float, Field(ge=-1, le=1)] = 0.5
    """Stop if it ranks held-out documents less like the teacher than this."""
    seed: NonNegativeInt = 0
    """Chooses the sample, and seeds the training."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.endpoint) == bool(self.classifier):
            raise ValueError("give either a teacher's endpoint, or an earlier classifier.")
        return self

    def path_in(self, field: str, given: str, base: Path) -> str:
        return "" if field == "encoder" and self.classifier else given

    def servers(self) -> list[tuple[Address, str | None]]:
        return [(Address.of(self.endpoint, self.model), self.key_variable)] if self.endpoint else []

    def typical_prompt(self, address: Address) -> Prompt:
        return super().typical_prompt(address)._replace(max_tokens=8, alternatives=20)

    def lacks(self) -> list[str]:
        teaching = "model", "language_name", "sample", "rubric", "epochs", "learning_rate"
        names = (*teaching, "encoder", "min_spearman") if self.classifier else ()
        why = "with --classifier, which is already trained"
        return super().lacks() + ignored_settings(self, dict.fromkeys(names, why))

    def needs(self) -> str:
        return "train"

    def run(self, job: Job) -> Outcome:
        from endonym.quality.run import keep_the_best

        return keep_the_best(self, job)
