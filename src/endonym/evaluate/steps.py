"""Declares the evaluation steps: `eval`, `suite` and `compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from endonym.client.settings import (
    Endpoint,
    EndpointSettings,
    KeyVariable,
    LanguageName,
    ServerAddress,
    is_server_address,
    validate_address,
)
from endonym.data.read_options import LanguageCode
from endonym.evaluate.task.spec import parse_task_spec
from endonym.model.gguf.llama_cpp import missing_llama_programs
from endonym.pipeline.ignored import ignored_settings
from endonym.pipeline.step import (
    COUNT_PARSER,
    Count,
    Inputs,
    Model,
    OptionalCount,
    OptionalInputs,
    OutputType,
    Role,
    Step,
)

if TYPE_CHECKING:
    from endonym.data.conversations import Prompt
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult
    from endonym.pipeline.sources import Source

ScoringMode = Literal["text", "letter", "reply"]
Temperature = Annotated[float, Field(ge=0, le=2)]
TopP = Annotated[float, Field(gt=0, le=1)]
Penalty = Annotated[float, Field(ge=1, le=2)]


class Eval(EndpointSettings, Step):
    """Evaluate a model on held-out text (in bits per byte), on benchmarks and on skills."""

    kind = "eval"
    version = 5
    output_type = OutputType.EVALUATION
    trial_limits: ClassVar = {"limit": 2, "max_bytes": 1000, "max_tokens": 16}

    model: Model
    """The model: a folder, a GGUF file, a name on the Hugging Face Hub, or a server as
    http://HOST:PORT/v1#MODEL."""
    task: Inputs
    """What to score: held-out text, a file of questions, a task's TOML file, a suite, or a built-in
    task such as belebele:hye or belebele:hye:FILE. Put NAME= before a task to rename it."""
    limit: OptionalCount = None
    """Score a random sample of this many items of each task. Every model gets the same sample.
    Default: all."""
    max_bytes: OptionalCount = None
    """Score a random sample of about this many bytes of each text, in whole documents. Every model
    gets the same sample. Default: all."""
    shots: NonNegativeInt | None = None
    """Number of few-shot examples before each item. Default: the task's own number."""
    scoring: tuple[ScoringMode, ...] = ()
    """How multiple-choice tasks are scored. `text` and `letter` compare the log-likelihoods of the
    choices' texts or letters. `reply` reads the letter from a generated reply. Default: text and
    letter, or reply for a server."""
    control: bool = True
    """For a task from the Hugging Face Hub, also score the same items in English, as a control."""
    format: Literal["auto", "base", "chat"] = "auto"
    """The prompt format for generated replies. `chat` uses the chat template, and `base` uses plain
    completion. `auto` is chat for a chat model or a server."""
    system: str | None = None
    """The system prompt for items that have none."""
    language_name: LanguageName = None
    """What prompts call the language, as in "Translate into NAME". Default: its ISO 639-3 name."""
    max_tokens: OptionalCount = None
    """Maximum length of a reply, in tokens. A truncated reply fails, unless the task expects
    truncation (`may_run_on`, or a very short limit). Default: the task's own limit."""
    temperature: Temperature = 0.0
    """Sampling temperature. 0 is greedy decoding. A task that sets its own sampling keeps it."""
    top_p: TopP = 1.0
    """Top-p (nucleus) sampling: sample from the likeliest tokens whose probabilities add up to
    this."""
    repeat_penalty: Penalty = 1.0
    """Repetition penalty on the last 64 tokens, as in llama.cpp. 1 turns it off."""
    samples: PositiveInt = 1
    """Number of replies to each item when sampling. The item's score is their mean."""
    seed: NonNegativeInt = 0
    """Random seed for sampling replies."""
    context: Annotated[Annotated[int, Field(gt=3)] | None, COUNT_PARSER] = None
    """Context window, in tokens. Default: the model's own limit, up to 8,192."""
    dtype: Literal["auto", "float32", "float16", "bfloat16"] = "auto"
    """The compute dtype. `auto` is bfloat16 on a GPU that supports it, float16 on an older one, and
    float32 on a CPU."""
    quantize: Literal["auto", "none", "int8", "nf4"] = "auto"
    """Hold the attention and MLP weights in 8 bits (`int8`) or 4 (`nf4`). `auto` does so only if
    the model would not otherwise fit the GPU. Models that are compared need the same precision."""
    judge: Annotated[Endpoint | None, Role.RUNTIME] = None
    """The judge model (LLM-as-a-judge) for tasks that grade free writing, as
    http://HOST:PORT/v1#MODEL."""
    judge_key_variable: KeyVariable = None
    """The environment variable that holds the judge's API key."""

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if self.is_served():
            validate_address(self.model)
            if set(self.scoring) - {"reply"}:
                raise ValueError("a server gives no likelihoods, so its scoring can only be reply.")
        return self

    def is_served(self) -> bool:
        """Return whether the model is on a server, and not loaded locally."""
        return is_server_address(self.model)

    def required_extra(self) -> str | None:
        return None if self.is_served() else "train"

    def servers(self) -> list[tuple[ServerAddress, str | None]]:
        """Return the model's server if it has one, and then the judge's."""
        model = [(ServerAddress.parse(self.model), self.key_variable)] if self.is_served() else []
        judge = [(ServerAddress.parse(self.judge), self.judge_key_variable)] if self.judge else []
        return model + judge

    def missing_requirements(self) -> list[str]:
        missing = super().missing_requirements()
        if self.model.endswith(".gguf") and not self.is_served():
            missing += missing_llama_programs("llama-server")
        return missing + ignored_settings(self, self._unused_settings())

    def _unused_settings(self) -> dict[str, str]:
        """Return the settings that have no effect given the others, each with the reason."""
        reasons: dict[str, str] = {}
        if self.is_served():
            reasons |= dict.fromkeys(
                ("dtype", "quantize", "context"), "for a server, which has its own"
            )
        else:
            reasons["key_variable"] = "for a local model (a judge takes --judge-key-variable)"
        if not self.judge:
            reasons["judge_key_variable"] = "without --judge"
        if not self.servers():
            reasons |= dict.fromkeys(("price", "budget"), "when no server is used")
        if not self.temperature:
            reasons["top_p"] = "without --temperature"
        return reasons

    def typical_prompt(self, address: ServerAddress) -> Prompt:
        from endonym.data.conversations import Prompt

        if not self.is_served() or address != ServerAddress.parse(self.model):
            return super().typical_prompt(address)
        prompt = Prompt(text="Hello") if self.format == "base" else super().typical_prompt(address)
        return prompt._replace(max_tokens=self.max_tokens or 256)

    def input_path(self, field: str, given: str, base: Path) -> str:
        if field == "task":
            return parse_task_spec(given, base).path
        return "" if self.is_served() else given

    def depends_on(self, sources: list[Source]) -> list[str]:
        from endonym.evaluate.run import eval_key_parts

        task_sources = sources if self.is_served() else sources[1:]
        return eval_key_parts(self, task_sources)

    def downloads(self) -> dict[str, int | None]:
        from endonym.evaluate.forecast import hub_benchmarks

        return dict.fromkeys(hub_benchmarks(self))

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.evaluate.forecast import forecast_eval

        return forecast_eval(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.evaluate.run import evaluate

        return evaluate(self, job)


class Suite(Step):
    """Build evaluation tasks from held-out text, for a language that has no benchmark."""

    kind = "suite"
    version = 6
    output_type = OutputType.SUITE
    trial_limits: ClassVar = {"items": 4, "replies": 4, "max_bytes": 1000}

    corpus: Inputs
    """Text that none of the evaluated models was trained on."""
    language: LanguageCode
    """The ISO 639 code of the text's language."""
    language_name: LanguageName = None
    """What the skill tasks' instructions call the language. Default: its ISO 639-3 name."""
    parallel: OptionalInputs = ()
    """Held-out translation pairs, for a translation task in each direction: a corpus of pairs, or
    any file of pairs that `ingest` reads."""
    other_language: LanguageCode | None = None
    """The ISO 639 code of the other side of the pairs. Default: the one that most pairs in a corpus
    have, and English for other files."""
    items: Count = 500
    """Maximum number of items in each task that is scored by log-likelihood."""
    replies: Count = 100
    """Maximum number of items in each task that needs a generated reply, which is slower."""
    max_bytes: Count = 300_000
    """Bytes of text to sample for the bits-per-byte task. Documents are taken whole, so the sample
    can be larger."""
    skills: bool = False
    """Add tasks on quoting, citing, length limits, bullet lists, error correction and repetition
    loops. Their instructions are in English."""
    seed: NonNegativeInt = 0
    """Random seed for the choice of items."""

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.evaluate.forecast import forecast_suite

        return forecast_suite(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.evaluate.suite.run import build_suite

        return build_suite(self, job)


class Compare(Step):
    """Compare models' scores, each against the first model's, paired on the same items."""

    kind = "compare"
    version = 2
    output_type = OutputType.COMPARISON

    evaluations: Inputs
    """Output folders of `eval`. The first is the baseline. Evaluations of the same model are
    combined into one column."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return [source.name for source in sources]

    def run(self, job: Job) -> StepResult:
        from endonym.evaluate.compare.run import compare

        return compare(job)
