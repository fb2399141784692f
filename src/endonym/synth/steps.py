"""Declares the steps that generate and mix synthetic data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from endonym.client.settings import (
    ServerAddress,
    TeacherSettings,
    is_server_address,
    validate_address,
    validate_no_key,
    validate_variable_name,
)
from endonym.data.conversations import Prompt, Sampling
from endonym.data.read_options import LanguageCode
from endonym.pipeline.step import (
    Count,
    Inputs,
    OptionalCount,
    OptionalInput,
    OptionalInputs,
    OutputType,
    Role,
    Step,
    Strings,
)

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult

PassageKind = Literal[
    "grounded", "backtranslated", "reverse", "segments", "headings", "dialogues", "replay"
]
OfflineKind = Literal["cite", "quote", "format", "mend"]
TeacherKind = Literal["sourced", "summary", "entities"]
ToolKind = Literal["fits", "none-fits", "not-needed", "no-manifest", "refusals"]

MIN_CHRF_FOR_REQUESTS = 25
"""The chrF below which a teacher's text is not used even where the model only reads it."""
MIN_CHRF_FOR_REPLIES = 45
"""The chrF into the language below which a teacher's text is not used as a reply."""
_NEEDS_TEACHER = "this needs a teacher: give its server as --endpoint, or a model as --teacher."


def _check_model_or_address(value: str) -> str:
    return validate_address(value) if is_server_address(value) else validate_no_key(value)


def _check_host_and_variable(pair: str) -> str:
    validate_variable_name(pair.partition("=")[2])
    return pair


ModelOrAddress = Annotated[str, AfterValidator(_check_model_or_address)]
HostAndVariable = Annotated[str, AfterValidator(_check_host_and_variable)]


class FilteredStep(Step):
    """The settings of a step whose rows are filtered for language, duplicates and contamination."""

    output_type = OutputType.GENERATED_ROWS
    accepts_multipart_input = True

    language: LanguageCode
    """The ISO 639 code of the target language."""
    against: OptionalInputs = ()
    """Benchmarks to decontaminate against, in English and in the language. A row that overlaps one
    is rejected."""
    ngram: Annotated[int, Field(ge=5)] = 8
    """Length, in words, of the shared n-gram that counts as overlap with a benchmark."""
    reference: OptionalInputs = ()
    """A few pages of trusted text in the language, to tell it from related languages and from
    English."""
    identifier: OptionalInput = None
    """A fastText model for language identification, such as hf://cis-lmu/glotlid/model.bin.
    Default: pycld2."""
    license: str | None = None
    """The licence to record for inputs that state none, such as MIT."""


class MeasuredTeacherStep(TeacherSettings, FilteredStep):
    """The settings of a step whose teacher is measured on held-out pairs before it is used."""

    supports_dry_run = True
    uses_teacher = True

    pairs: OptionalInputs = ()
    """Human translations that the teacher was not trained on. The teacher's chrF on them, in each
    direction, is measured first, and what it is too weak for is skipped."""
    test_size: Count = 100
    """Number of pairs on which the teacher is measured."""
    min_chrf: Annotated[float, Field(ge=0, le=100)] | None = None
    """The lowest chrF at which the teacher is used. Default: 25 for text that the trained model
    will only read, and 45 for replies, which it will learn to write."""


class TeacherStep(MeasuredTeacherStep):
    """The settings of a step in which a teacher model generates rows and judges check them."""

    judges: tuple[ModelOrAddress, ...] = ()
    """Up to three judge models (LLM-as-a-judge), each a model name on the teacher's server or
    URL#MODEL. A row must pass a majority vote. Default: the teacher."""
    stronger: ModelOrAddress | None = None
    """The model that makes the last attempt at a failed translation, as a model name or URL#MODEL.
    Default: the teacher."""
    prompts: OptionalInput = None
    """A folder of prompt templates. Each replaces the built-in template of the same name."""
    max_tokens: Count = 4096
    """Maximum length of a reply, in tokens. A truncated reply is always rejected. A reasoning model
    that uses them up on reasoning is given more."""
    other_keys: Annotated[tuple[HostAndVariable, ...], Role.RUNTIME] = ()
    """The environment variables that hold the API keys of servers other than the teacher's, each as
    HOST=VARIABLE."""

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        needs_teacher = self.needs_teacher() or any(self.models()) or self.model or self.pairs
        if needs_teacher and not self.has_teacher:
            raise ValueError(_NEEDS_TEACHER)
        if self.teacher and not all(map(is_server_address, filter(None, self.models()))):
            raise ValueError("with --teacher, write any other model as http://HOST:PORT/v1#MODEL.")
        if len(self.judges) > 3:
            raise ValueError(f"give three judges at most, not {len(self.judges)}.")
        return self

    @property
    def judges_reverse_rows(self) -> bool:
        """Whether `reverse` rows go to a judge. A local teacher does not judge its own."""
        return bool(self.judges or self.endpoint)

    def needs_teacher(self) -> bool:
        """Return whether the step cannot run without a teacher."""
        return True

    def models(self) -> list[str]:
        """Return every model that may get requests. The empty name stands for the teacher."""
        teacher = [""] if self.has_teacher else []
        return [*teacher, *self.judges, *filter(None, [self.stronger])]

    def address(self, model: str) -> ServerAddress:
        """Return a model's address, from URL#MODEL or from its name on the teacher's server."""
        if is_server_address(model):
            return ServerAddress.parse(model)
        return ServerAddress.parse(self.endpoint or "", model or self.model)

    def servers(self) -> list[tuple[ServerAddress, str | None]]:
        served = [model for model in self.models() if model or self.endpoint]
        return [(address, self.key_variable_for(address)) for address in map(self.address, served)]

    def typical_prompt(self, address: ServerAddress) -> Prompt:
        prompt = super().typical_prompt(address)
        return prompt._replace(max_tokens=self.max_tokens, sampling=Sampling(0.7, 0.95))

    def key_variable_for(self, address: ServerAddress) -> str | None:
        """Return the variable that holds a server's API key. No server gets another's key."""
        if self.endpoint and address.url == self.address("").url:
            return self.key_variable
        return dict(pair.split("=", 1) for pair in self.other_keys).get(address.host)


class Translate(TeacherStep):
    """Translate English problems, conversations or a benchmark with a teacher, and verify each."""

    kind = "translate"
    version = 5
    trial_limits: ClassVar = {"limit": 4, "test_size": 4}

    items: Inputs
    """Problems in GSM8K, MATH or ARC format, or conversations in OpenAI, ShareGPT or Alpaca
    format."""
    limit: OptionalCount = None
    """Translate only the first N items. Default: all."""
    solver: ModelOrAddress | None = None
    """The model that solves each translated problem, to check that the answer is unchanged. It
    never sees the solution. Default: the teacher."""
    judged: bool = True
    """Also have a judge compare each translated problem with its English original."""
    benchmark: bool = False
    """Treat the items as a test set with any fields. Its layout is kept, so that `eval` can read
    the result."""
    fields: Strings = ()
    """With `benchmark`: the fields to translate. Default: the choices, and fields that hold
    sentences."""

    @model_validator(mode="after")
    def _check_language_and_fields(self) -> Self:
        if self.language == "eng":
            raise ValueError("the items are in English: name the language to translate into.")
        if self.fields and not self.benchmark:
            raise ValueError("--fields is only for a benchmark. Add --benchmark, or leave it out.")
        return self

    def models(self) -> list[str]:
        return [*super().models(), *filter(None, [self.solver])]

    def parts(self) -> list[str]:
        return [] if self.benchmark else ["translated", "english"]

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.synth.forecast import forecast_translate

        return forecast_translate(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.synth.translate.run import translate_items

        return translate_items(self, job)


class Backtranslate(MeasuredTeacherStep):
    """Have a teacher translate real sentences, as pairs that teach a model to write their side."""

    kind = "backtranslate"
    version = 3
    output_type = OutputType.CORPUS
    accepts_multipart_input = False
    trial_limits: ClassVar = {"count": 8, "test_size": 4}

    corpus: Inputs
    """Clean text in the language. It must not include text that is held out for evaluation."""
    other_language: LanguageCode = "eng"
    """The ISO 639 code of the language that the teacher translates into."""
    count: Count = 50_000
    """Maximum number of sentences to translate."""
    seed: NonNegativeInt = 0
    """Random seed for the choice of sentences."""

    @model_validator(mode="after")
    def _check_teacher_and_languages(self) -> Self:
        if not self.has_teacher:
            raise ValueError(_NEEDS_TEACHER)
        if self.language == self.other_language:
            raise ValueError("--language and --other-language must be different languages.")
        return self

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.synth.forecast import forecast_backtranslate

        return forecast_backtranslate(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.synth.translate.backtranslate import backtranslate

        return backtranslate(self, job)


class GenerationStep(TeacherStep):
    """The settings of a step that generates conversations from passages of real text."""

    trial_limits: ClassVar = {"count": 2, "test_size": 4}

    corpus: Inputs
    """Clean text in the language. It must not include text that is held out for evaluation."""
    count: Count = 1000
    """Number of rows to attempt of each kind. Those that fail a check are rejected."""
    seed: NonNegativeInt = 0
    """Random seed for the choice of passages, and for every other random choice."""
    kinds: tuple[str, ...]
    """The kinds of rows to generate. Each subclass has its own."""

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.synth.forecast import forecast_generation

        return forecast_generation(self, context)


class WritePassages(GenerationStep):
    """Make conversations from real passages. Most kinds need a teacher, and a judge checks them."""

    kind = "write passages"
    version = 5

    kinds: Annotated[tuple[PassageKind, ...], Field(min_length=1)] = (
        "grounded",
        "backtranslated",
        "segments",
    )
    """The kinds of rows. `grounded`: a question and answer about a passage. `backtranslated`: an
    instruction whose answer is the passage. `reverse`: the same by way of English, for a small
    teacher that can only translate. `segments`: sentence translation, which needs no
    teacher if the corpus has pairs. `headings`: a real question heading and its answer, with no
    teacher. `dialogues`: turns of a transcript. `replay`: the base model's own answers, with
    English text as the corpus and that model as the teacher."""

    def needs_teacher(self) -> bool:
        return not set(self.kinds) <= {"segments", "headings"}

    @model_validator(mode="after")
    def _check_kinds(self) -> Self:
        if "replay" in self.kinds and self.language != "eng":
            raise ValueError("replay rows are written from English text. Use --language eng.")
        if "segments" in self.kinds and self.language == "eng":
            raise ValueError(
                "segments are translated into English, so the text cannot be English. Choose "
                "other --kinds."
            )
        return self

    def run(self, job: Job) -> StepResult:
        from endonym.synth.generate.driver import generate_rows
        from endonym.synth.generate.grounded import GENERATORS

        return generate_rows(self, job, {kind: GENERATORS[kind] for kind in self.kinds})


class WritePrecision(GenerationStep):
    """Generate instruction-following rows whose answers are verified by code."""

    kind = "write precision"
    version = 5

    kinds: tuple[Literal[OfflineKind, TeacherKind, "continue"], ...] = ()
    """The kinds of rows. These need no teacher: `cite`, `quote`, `format`, `mend` (correct a typing
    error) and `continue` (continue a passage). These need one: `sourced` (answer with a citation),
    `summary` and `entities`. Default: all that are possible, except `continue`."""

    def needs_teacher(self) -> bool:
        return not set(self.kinds).isdisjoint(get_args(TeacherKind))

    def run(self, job: Job) -> StepResult:
        from endonym.synth.generate.driver import generate_rows
        from endonym.synth.generate.verifiable import GENERATORS

        default_kinds = get_args(OfflineKind) + (get_args(TeacherKind) if self.has_teacher else ())
        return generate_rows(
            self, job, {kind: GENERATORS[kind] for kind in self.kinds or default_kinds}
        )


class WriteTools(GenerationStep):
    """Have a teacher write tool-calling conversations, including ones where no call is right."""

    kind = "write tools"
    version = 5

    kinds: Annotated[tuple[ToolKind, ...], Field(min_length=1)] = get_args(ToolKind)[:4]
    """The kinds of rows. `fits`: one of the tools is called. `none-fits`: the right tool is not
    offered. `not-needed`: the request needs no tool. `no-manifest`: no tools are defined.
    `refusals`: a harmful request is declined. Refusals are off by default, because they can make a
    model's tool use less reliable."""
    tools: OptionalInputs = ()
    """JSON files of extra tool definitions, each with a name, a description and a parameter schema.
    These tools are not run, so their conversations end at the call."""

    def typical_prompt(self, address: ServerAddress) -> Prompt:
        is_teacher = self.endpoint and address == self.address("")
        sends_tools = is_teacher and set(self.kinds) - {"no-manifest", "refusals"}
        return super().typical_prompt(address)._replace(tools=[{}] if sends_tools else ())

    def run(self, job: Job) -> StepResult:
        from endonym.synth.generate.driver import generate_rows
        from endonym.synth.generate.tool_use import tool_generators

        generators = tool_generators(job.sources["tools"])
        return generate_rows(self, job, {kind: generators[kind] for kind in self.kinds})


class MixRows(FilteredStep):
    """Combine sets of conversations and problems, filter every row, and report the composition."""

    kind = "mix"
    version = 3

    rows: Inputs
    """The output of `translate` or `write`, or files of conversations or problems."""
    most: OptionalCount = None
    """Maximum number of rows to take from each input. Default: all."""

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.synth.forecast import forecast_mix

        return forecast_mix(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.synth.mix import mix_rows

        return mix_rows(self, job)
