"""Declares the tokenizer steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from endonym.pipeline.step import Count, Inputs, Model, Models, OptionalInputs, OutputType, Step

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult

EmbeddingInit = Literal["mean", "fitted"]


class TrainTokenizer(Step):
    """Train a byte-level BPE tokenizer that keeps accents and vowel signs inside their words."""

    kind = "tokenizer train"
    version = 1
    output_type = OutputType.TOKENIZER
    trial_limits: ClassVar = {"vocab_size": 1000}

    corpus: Inputs
    """Files, folders, globs, or corpora from earlier steps."""
    vocab_size: Annotated[Count, Field(ge=260, le=2**20)] = 32_768
    """Number of tokens in the vocabulary, including the 256 bytes and 3 special tokens."""
    max_bytes: Count = 1_000_000_000
    """Maximum bytes of text to train on. A larger corpus is sampled at random."""

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.tokenizer.forecast import forecast_train_tokenizer

        return forecast_train_tokenizer(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.tokenizer.bpe import train_tokenizer

        return train_tokenizer(self, job)


class ExtendTokenizer(Step):
    """Extend a model's vocabulary for a language, by learning more BPE merges on top of its own."""

    kind = "tokenizer extend"
    version = 1
    output_type = OutputType.EXTENDED_MODEL
    trial_limits: ClassVar = {"add": 64}

    corpus: Inputs
    """Text in the language, to learn the new tokens from."""
    base: Model
    """The model to extend: a folder, or a name on the Hugging Face Hub."""
    add: Annotated[Count, Field(le=2**17)] = 4096
    """Number of tokens to add."""
    start: EmbeddingInit = "mean"
    """How the new embeddings are initialised. `mean` averages those of the old tokens that make up
    each new one. `fitted` also runs the model, and adjusts the output embeddings until it predicts
    each new token as often as the text has it."""
    english: OptionalInputs = ()
    """English text whose token ids must not change. Give it for a language in the Latin script:
    without it, no two ASCII tokens are merged."""
    max_bytes: Count = 100_000_000
    """Maximum bytes of text to learn from. A larger corpus is sampled at random."""

    def required_extra(self) -> str:
        return "train"

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.tokenizer.forecast import forecast_extend_tokenizer

        return forecast_extend_tokenizer(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.tokenizer.extend import extend_model

        return extend_model(self, job)


class CompareTokenizers(Step):
    """Compare tokenizers by fertility (tokens per word), and by the lowest that each allows."""

    kind = "tokenizer compare"
    version = 1
    output_type = OutputType.OTHER

    corpus: Inputs
    """Texts that the tokenizers were not trained on. Each is measured separately."""
    tokenizer: Models
    """The tokenizers or models to compare: folders, or names on the Hugging Face Hub."""
    max_bytes: Count = 5_000_000
    """Maximum bytes to measure of each text. A larger text is sampled at random."""

    def run(self, job: Job) -> StepResult:
        from endonym.tokenizer.compare import compare_tokenizers

        return compare_tokenizers(self, job)
