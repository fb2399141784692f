"""Declares the steps that prepare a model for release: `merge`, `export` and `report`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from endonym.data.read_options import LanguageCode
from endonym.model.gguf.llama_cpp import missing_llama_programs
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
    Strings,
)

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult
    from endonym.pipeline.sources import Source

_MAX_VERIFIED_PARAMETERS = 1_200_000_000  # such a model fits in 8 GB in float32
GENERIC_NAME = "model"
"""In a path such as `gguf/model-Q8_0.gguf`, this stands for the name of any export."""
_CONVERTER_DOWNLOAD_BYTES = 79_000_000


class Merge(Step):
    """Merge LoRA adapters into their base, or average several models, to give one full model."""

    kind = "merge"
    version = 1
    output_type = OutputType.MERGED_MODEL

    models: Models
    """Adapters or full models. An adapter's base, and any earlier adapters that it was trained on
    top of, are included automatically."""
    weights: tuple[float, ...] = ()
    """One weight for each model. It scales an adapter's own update, or is a full model's part in
    the weighted average. The full models' weights must add up to 1. Default: 1 for each."""
    average: bool = False
    """Take the uniform average of the models (a model soup), such as of runs with different
    seeds."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The dtype of the saved weights. `auto` is the base's, or float32 if bfloat16 would keep less
    than 95% of the adapter's improvement."""
    validation: OptionalInputs = ()
    """Held-out text, to check that the merged model keeps the adapter's improvement. Default:
    built-in English."""
    check: Literal["auto", "always", "never"] = "auto"
    """Whether to check the merge by running the models, in float32, and on the CPU if they do not
    fit the GPU. `auto` checks models of up to 1.2B parameters."""

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.weights and (self.average or len(self.weights) != len(self.models)):
            raise ValueError("give either one weight for each model, or --average.")
        return self

    def verifies(self, parameters: int) -> bool:
        """Return whether a merged model of this size is checked by running it."""
        if self.check == "auto":
            return parameters <= _MAX_VERIFIED_PARAMETERS
        return self.check == "always"

    def missing_requirements(self) -> list[str]:
        unused = {"validation": "with --check never"} if self.check == "never" else {}
        return ignored_settings(self, unused)

    def required_extra(self) -> str:
        return "train"

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.release.forecast import forecast_merge

        return forecast_merge(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.release.merge.run import merge

        return merge(self, job)


def _normalise_quant_types(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.upper() for name in names))


class Export(Step):
    """Convert a model to quantised GGUF files for llama.cpp and Ollama."""

    kind = "export"
    version = 4
    output_type = OutputType.GGUF
    accepts_multipart_input = True
    trial_limits: ClassVar = {"chunks": 1}

    model: Model
    """A full model, not an adapter: a folder, or a name on the Hugging Face Hub."""
    quant: Annotated[Strings, AfterValidator(_normalise_quant_types), Field(min_length=1)] = (
        "Q8_0",
    )
    """llama.cpp quantisation types, such as q8_0, q5_k_m, q4_k_m or f16. Each gives one file."""
    corpus: OptionalInputs = ()
    """Calibration text in the language, for the importance matrix and to measure each file's KL
    divergence. Without any, the divergence is measured on built-in English."""
    conversations: OptionalInputs = ()
    """Conversations to add to the calibration text. They make up 30% of its tokens, or all of them
    if there is no `corpus`."""
    imatrix: bool = True
    """Use an importance matrix (imatrix) from the calibration text for types below 8 bits."""
    chunks: Count = 400
    """Number of 512-token chunks of calibration text for the importance matrix."""
    max_divergence: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.1
    """Maximum KL divergence of a file from the original model, in nats per token. A type that
    exceeds it is replaced by the next larger type. 0.1 is about 10% higher perplexity."""
    name: Annotated[str, Field(pattern=r"^\w[\w. -]*$")] | None = None
    """The model's name, for the GGUF metadata, the file names and Ollama. Default: its language
    and its base, as in Welsh-Qwen3-0.6B."""
    languages: tuple[LanguageCode, ...] = ()
    """ISO 639 codes for the metadata. Default: the languages named by the steps that led to the
    model."""
    license: str | None = None
    """The model's licence, for the metadata. Default: that of its base on the Hugging Face Hub."""
    temperature: Annotated[float, Field(gt=0, le=2)] = 0.3
    """The default sampling temperature to store in the files."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The default top-p (nucleus sampling) cutoff to store in the files."""
    repeat_penalty: Annotated[float, Field(ge=1, le=2)] = 1.05
    """The default repetition penalty to store in the files. 1 turns it off."""

    def parts(self) -> list[str]:
        names = dict.fromkeys([self.name, GENERIC_NAME])
        return [self.file_name(quant, name) for name in names if name for quant in self.quant]

    def file_name(self, quant: str, name: str | None = None) -> str:
        """Return the name of the GGUF file for a quantisation type."""
        return "-".join([*(name or self.name or GENERIC_NAME).split(), f"{quant}.gguf"])

    def required_extra(self) -> str:
        return "train"

    def missing_requirements(self) -> list[str]:
        return missing_llama_programs(
            "llama-quantize", "llama-server", "llama-imatrix", "llama-perplexity"
        )

    def downloads(self) -> dict[str, int | None]:
        from endonym.release.gguf.converter import RELEASE, is_fetched

        if is_fetched():
            return {}
        return {f"llama-cpp-python {RELEASE}, for its converter": _CONVERTER_DOWNLOAD_BYTES}

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.release.forecast import forecast_export

        return forecast_export(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.release.gguf.export import export

        return export(self, job)


class Report(Step):
    """Write a self-contained HTML report on a run, from its steps' manifests."""

    kind = "report"
    version = 6
    output_type = OutputType.REPORT
    accepts_multipart_input = True

    artifacts: Inputs
    """The output folders of steps, or of a whole recipe. The steps that led to them are included
    too."""
    title: str = "endonym report"
    """The page's heading."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return lineage_keys(sources)

    def run(self, job: Job) -> StepResult:
        from endonym.release.report.run import report

        return report(self, job)
