"""The training step, as users see it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from endonym.pipeline.step import (
    Count,
    Inputs,
    OptionalCount,
    OptionalInputs,
    OptionalModel,
    Role,
    Step,
)

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome


class Train(Step):
    """Train a model from scratch, or adapt one with LoRA."""

    kind = "train"
    version = 1
    costly = True

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    tokens: Count
    """How many tokens to train on, such as 40k or 2b."""
    base: OptionalModel = None
    """The model to adapt: a folder, or a name on the Hugging Face Hub."""
    size: OptionalCount = None
    """From scratch: the number of parameters with the embeddings, such as 14m."""
    tokenizer: OptionalModel = None
    """From scratch: the tokenizer."""
    weights: tuple[PositiveFloat, ...] = ()
    """Each input's share of the tokens. Without weights the inputs are one stream."""
    validation: OptionalInputs = ()
    """Held-out corpora, scored before, during and after training."""
    context: Annotated[Count, Field(ge=2)] = 512
    """Tokens in a row. Longer documents go on in the next row."""
    batch_tokens: OptionalCount = None
    """Tokens in a step. The default grows with the square root of the budget."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. The default is 0.0002 for LoRA, and follows the width from scratch."""
    weight_decay: NonNegativeFloat = 0.1
    """AdamW's weight decay on matrices."""
    rank: PositiveInt = 64
    """LoRA's rank."""
    alpha: PositiveFloat = 32
    """LoRA's alpha. The update is scaled by alpha over the square root of the rank."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of the arithmetic: auto is bfloat16 where the hardware has it."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the starting weights and the order of the documents."""
    micro_batch: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """Rows in one forward pass. Lower it if memory runs out."""
    checkpoint_every: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """Steps between checkpoints. The default is about one a minute, and fewer if they are slow."""

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if bool(self.base) == bool(self.size) or bool(self.size) != bool(self.tokenizer):
            raise ValueError("give either a base to adapt, or both a size and a tokenizer.")
        if self.weights and len(self.weights) != len(self.corpus):
            raise ValueError(f"give one weight for each of the {len(self.corpus)} inputs.")
        return self

    def needs(self) -> str:
        return "train"

    def run(self, job: Job) -> Outcome:
        from endonym.train.pretrain import pretrain

        return pretrain(self, job)
