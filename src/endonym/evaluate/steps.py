"""The evaluation step, as users see it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from endonym.pipeline.step import Inputs, Model, OptionalCount, Step

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome


class Eval(Step):
    """Score a model in bits per byte on held-out text."""

    kind = "eval"
    version = 1
    needs = "train"

    model: Model
    """A folder, or a name on the Hugging Face Hub."""
    task: Inputs
    """Held-out corpora. Each gets its own score."""
    context: OptionalCount = None
    """Tokens in a window. The default is the model's own limit, up to 8,192."""
    max_bytes: OptionalCount = None
    """Score a random sample of this much of each corpus, the same one for every model."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision: auto is bfloat16 on a GPU that has it, and otherwise float32."""

    def run(self, job: Job) -> Outcome:
        from endonym.evaluate.bits import evaluate

        return evaluate(self, job)
