"""The tokenizer steps, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from endonym.pipeline.step import Count, Inputs, Models, Step

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome


class TrainTokenizer(Step):
    """Train a byte-level BPE tokenizer that keeps marks in their words."""

    kind = "tokenizer train"
    version = 1

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    vocab_size: Annotated[Count, Field(ge=260, le=2**20)] = 32_768
    """Entries in all, with the 256 bytes and three special tokens."""
    max_bytes: Count = 1_000_000_000
    """Learn from a random sample of this much text, if there is more."""

    def run(self, job: Job) -> Outcome:
        from endonym.tokenizer.bpe import train_tokenizer

        return train_tokenizer(self, job)


class CompareTokenizers(Step):
    """Count the tokens that tokenizers need for a word, and the fewest that they could."""

    kind = "tokenizer compare"
    version = 1

    corpus: Inputs
    """Texts that the tokenizers have not seen. Each is measured on its own."""
    tokenizer: Models
    """Tokenizers or models: folders, or names on the Hugging Face Hub."""
    max_bytes: Count = 5_000_000
    """Measure a random sample of this much of each text, if there is more."""

    def run(self, job: Job) -> Outcome:
        from endonym.tokenizer.compare import compare_tokenizers

        return compare_tokenizers(self, job)
