"""The steps that finish a model, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from endonym.data.read_options import Language
from endonym.model.gguf.llama_cpp import lacking
from endonym.pipeline.ignored import ignored_settings
from endonym.pipeline.lineage import lineage_keys
from endonym.pipeline.step import (
    Count,
    Inputs,
    Model,
    Models,
    OptionalInputs,
    OutputType,
    Step,
    Words,
)

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome
    from endonym.pipeline.sources import Source


class Merge(Step):
    """Make one whole model of a base and its adapters, or of several runs."""

    kind = "merge"
    version = 1
    output_type = OutputType.MERGED_MODEL

    models: Models
    """Adapters, which bring their ancestors and their base, or whole models."""
    weights: tuple[float, ...] = ()
    """One for each model: how much of an adapter's own change, or of a whole model, to take."""
    average: bool = False
    """Take the mean of the models instead, as of several runs."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision: auto is the base's, or float32 if that would lose some of the gain."""
    validation: OptionalInputs = ()
    """Held-out text to measure the gain on. The default is some built-in English."""
    check: Literal["auto", "always", "never"] = "auto"
    """Whether to run the models, which loads each whole: auto does up to 1.2B parameters."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.weights and (self.average or len(self.weights) != len(self.models)):
            raise ValueError("give one weight for each model, or else average them.")
        return self

    def lacks(self) -> list[str]:
        unused = {"validation": "with --check never"} if self.check == "never" else {}
        return ignored_settings(self, unused)

    def needs(self) -> str:
        return "train"

    def run(self, job: Job) -> Outcome:
        from endonym.release.merge.run import merge

        return merge(self, job)


def _types(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.upper() for name in names))


class Export(Step):
    """Write GGUF files for llama.cpp and Ollama."""

    kind = "export"
    version = 2
    output_type = OutputType.GGUF
    takes_whole_steps = True

    model: Model
    """A whole model: a folder, or a name on the Hugging Face Hub."""
    quant: Annotated[Words, AfterValidator(_types), Field(min_length=1)] = ("Q8_0",)
    """llama.cpp's types, such as q8_0, q5_k_m, q4_k_m or f16."""
    corpus: OptionalInputs = ()
    """Text in the language, for the importance matrix and to measure what each type loses.

    Without it, the loss is measured on built-in English.
    """
    conversations: OptionalInputs = ()
    """Conversations, for three tenths of that."""
    imatrix: bool = True
    """Guide the types below 8 bits by an importance matrix from that text."""
    chunks: Count = 400
    """Chunks of 512 tokens that the matrix is taken from."""
    max_divergence: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.1
    """The most KL divergence from the original that a file may have, in nats per token.

    A type that loses more is replaced by the next wider one. 0.1 is about 10% in perplexity.
    """
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] = "model"
    """The model's name, in the files and in their names."""
    languages: tuple[Language, ...] = ()
    """ISO 639 codes. The default is those that the steps behind the model name."""
    license: str | None = None
    """The model's licence. The default is that of its base on the Hub."""
    temperature: Annotated[float, Field(gt=0, le=2)] = 0.3
    """The default for sampling that the files carry."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The default top-p (nucleus) cutoff for sampling that the files carry."""
    repeat_penalty: Annotated[float, Field(ge=1, le=2)] = 1.05
    """The default repetition penalty that the files carry. 1 turns it off."""

    def parts(self) -> list[str]:
        return list(map(self.file_name, self.quant))

    def file_name(self, quant: str) -> str:
        return f"{self.name}-{quant}.gguf"

    def needs(self) -> str:
        return "train"

    def lacks(self) -> list[str]:
        return lacking("llama-quantize", "llama-server", "llama-imatrix", "llama-perplexity")

    def run(self, job: Job) -> Outcome:
        from endonym.release.gguf.export import export

        return export(self, job)


class Report(Step):
    """Draw one offline HTML page from the manifests of a run."""

    kind = "report"
    version = 5
    output_type = OutputType.REPORT
    takes_whole_steps = True

    artifacts: Inputs
    """Steps' folders, or a recipe's. The steps that led to them are included."""
    title: str = "endonym report"
    """The page's heading."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return lineage_keys(sources)

    def run(self, job: Job) -> Outcome:
        from endonym.release.report.run import report

        return report(self, job)
