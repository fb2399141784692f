"""The tokenizer steps, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from endonym.pipeline.step import Count, Inputs, Model, Models, OptionalInputs, OutputType, Step

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome


Start = Literal["mean", "fitted"]


class TrainTokenizer(Step):
    """Train a byte-level BPE tokenizer that keeps marks in their words."""

    kind = "tokenizer train"
    version = 1
    output_type = OutputType.TOKENIZER

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    vocab_size: Annotated[Count, Field(ge=260, le=2**20)] = 32_768
    """Entries in all, with the 256 bytes and three special tokens."""
    max_bytes: Count = 1_000_000_000
    """Learn from a random sample of this much text, if there is more."""

    def run(self, job: Job) -> Outcome:
        from endonym.tokenizer.bpe import train_tokenizer

        return train_tokenizer(self, job)


class ExtendTokenizer(Step):
    """Give a model more tokens for a language, by going on with its BPE."""

    kind = "tokenizer extend"
    version = 1
    output_type = OutputType.EXTENDED_MODEL

    corpus: Inputs
    """Text in the language."""
    base: Model
    """The model: a folder, or a name on the Hugging Face Hub."""
    add: Annotated[Count, Field(le=2**17)] = 4096
    """How many tokens to add."""
    start: Start = "mean"
    """The new rows: the mean of their pieces, or fitted to how often the text has each token. To
    fit them the model is run."""
    english: OptionalInputs = ()
    """English whose ids must not change, for a language in Latin letters. Without any, no two ASCII
    tokens are joined."""
    max_bytes: Count = 100_000_000
    """Learn from a random sample of this much text, if there is more."""

    def needs(self) -> str:
        return "train"

    def run(self, job: Job) -> Outcome:
        from endonym.tokenizer.extend import extend_model

        return extend_model(self, job)


class CompareTokenizers(Step):
    """Count the tokens that tokenizers need for a word, and the fewest that they could."""

    kind = "tokenizer compare"
    version = 1
    output_type = OutputType.OTHER

    corpus: Inputs
    """Texts that the tokenizers have not seen. Each is measured on its own."""
    tokenizer: Models
    """Tokenizers or models: folders, or names on the Hugging Face Hub."""
    max_bytes: Count = 5_000_000
    """Measure a random sample of this much of each text, if there is more."""

    def run(self, job: Job) -> Outcome:
        from endonym.tokenizer.compare import compare_tokenizers

        return compare_tokenizers(self, job)
