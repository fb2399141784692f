"""The steps that make data, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from endonym.client.settings import (
    Address,
    Asking,
    Endpoint,
    LanguageName,
    ModelName,
    checked_address,
    is_address,
    variable_name,
    without_key,
)
from endonym.data.conversations import Prompt, Sampling
from endonym.data.read_options import Language
from endonym.pipeline.step import (
    Count,
    Inputs,
    OptionalCount,
    OptionalInput,
    OptionalInputs,
    OutputType,
    Role,
    Step,
    Words,
)

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome

PassageKind = Literal["grounded", "backtranslated", "segments", "dialogues", "replay"]
OfflineKind = Literal["cite", "quote", "format", "mend"]
TaughtKind = Literal["sourced", "summary", "entities"]
ToolKind = Literal["fits", "none-fits", "not-needed", "no-manifest", "refusals"]


def _model_or_address(given: str) -> str:
    return checked_address(given) if is_address(given) else without_key(given)


def _host_and_variable(pair: str) -> str:
    variable_name(pair.partition("=")[2])
    return pair


Helper = Annotated[str, AfterValidator(_model_or_address)]


class Gated(Step):
    """The fields of a step whose rows pass the gates."""

    takes_whole_steps = True

    language: Language
    """The ISO 639 code of the language that the data is for."""
    against: OptionalInputs = ()
    """Benchmarks, in English and in the language. A row that overlaps one is rejected."""
    ngram: Annotated[int, Field(ge=5)] = 8
    """How many words in a row are an overlap."""
    reference: OptionalInputs = ()
    """Some pages of good text in the language, to tell it from its neighbours and from English."""
    identifier: OptionalInput = None
    """A fastText model, such as hf://cis-lmu/glotlid/model.bin. The default is pycld2."""
    license: str | None = None
    """The licence of inputs that name none, such as MIT."""


class Taught(Asking, Gated):
    """The fields of a step that a teacher works for."""

    estimates = True
    uses_teacher = True

    endpoint: Endpoint | None = None
    """The teacher's server, as http://HOST:PORT/v1."""
    model: ModelName | None = None
    """The teacher's name there, if the server has several."""
    language_name: LanguageName = None
    """What to call the language in every prompt, such as "Western Armenian". The default is its
    name in ISO 639-3."""
    judges: tuple[Helper, ...] = ()
    """Up to three judges: models of that server, or URL#MODEL. A row needs the votes of more than
    half of them. The default is the teacher."""
    stronger: Helper | None = None
    """Who makes the last attempt at a translation. The default is the teacher."""
    prompts: OptionalInput = None
    """A folder of prompts that replace the shipped ones of the same names."""
    max_tokens: Count = 4096
    """The longest reply, in tokens. One that is cut off is never accepted. A model that spends
    them on reasoning is given more."""
    other_keys: Annotated[
        tuple[Annotated[str, AfterValidator(_host_and_variable)], ...], Role.RUNTIME
    ] = ()
    """The key variables of other servers than the teacher's, each as HOST=VARIABLE."""

    @model_validator(mode="after")
    def _has_a_teacher(self) -> Self:
        if not self.endpoint and (self.needs_teacher() or any(self.models()) or self.model):
            raise ValueError("this needs a teacher: give its server as the endpoint.")
        if len(self.judges) > 3:
            raise ValueError("there are three judges at most.")
        return self

    def needs_teacher(self) -> bool:
        return True

    def models(self) -> list[str]:
        """All who may be asked. The teacher has no name."""
        return [""] * bool(self.endpoint) + [*self.judges, *filter(None, [self.stronger])]

    def address(self, named: str) -> Address:
        if is_address(named):
            return Address.of(named)
        return Address.of(self.endpoint or "", named or self.model)

    def servers(self) -> list[tuple[Address, str | None]]:
        return [(address, self.key_for(address)) for address in map(self.address, self.models())]

    def typical_prompt(self, address: Address) -> Prompt:
        typical = super().typical_prompt(address)
        return typical._replace(max_tokens=self.max_tokens, sampling=Sampling(0.7, 0.95))

    def key_for(self, address: Address) -> str | None:
        """The variable that holds a server's key. No key goes to any other server."""
        if address.url == self.address("").url:
            return self.key_variable
        return dict(pair.split("=", 1) for pair in self.other_keys).get(address.host)


class Translate(Taught):
    """Translate English problems, conversations or a benchmark, and verify each."""

    kind = "translate"
    version = 2
    output_type = OutputType.GENERATED_ROWS

    items: Inputs
    """Problems (as GSM8K, MATH or ARC have them) or conversations (OpenAI, ShareGPT or Alpaca)."""
    limit: OptionalCount = None
    """Take only the first so many."""
    solver: Helper | None = None
    """Who solves each translated problem again. The default is the teacher."""
    judged: bool = True
    """Have a judge compare each problem with its English too. The solver never sees a solution."""
    benchmark: bool = False
    """The items are a test set of any layout, which is kept so that eval reads the result."""
    fields: Words = ()
    """A benchmark's fields to translate. The default is its choices and its running text."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.language == "eng":
            raise ValueError("the items are in English: name the language to translate into.")
        if self.fields and not self.benchmark:
            raise ValueError("fields are for a benchmark.")
        return self

    def models(self) -> list[str]:
        return [*super().models(), *filter(None, [self.solver])]

    def parts(self) -> list[str]:
        return [] if self.benchmark else ["translated", "english"]

    def run(self, job: Job) -> Outcome:
        from endonym.synth.translate.run import translate

        return translate(self, job)


class Writing(Taught):
    """The fields of a step that makes conversations around real text."""

    corpus: Inputs
    """Clean text in the language, none of it held out for evaluation."""
    count: Count = 1000
    """Rows to try of each kind. Fewer are accepted."""
    seed: NonNegativeInt = 0
    """Chooses the passages and all else that is drawn."""


class WritePassages(Writing):
    """Have a teacher write conversations from real passages, and a judge pass or fail each."""

    kind = "write passages"
    version = 2
    output_type = OutputType.GENERATED_ROWS

    kinds: Annotated[tuple[PassageKind, ...], Field(min_length=1)] = (
        "grounded",
        "backtranslated",
        "segments",
    )
    """Dialogues need transcripts. Replay needs English text, and the stock model as the teacher."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "replay" in self.kinds and self.language != "eng":
            raise ValueError("replay is written from English text, with the language eng.")
        if "segments" in self.kinds and self.language == "eng":
            raise ValueError("segments are translated into English: name other kinds.")
        return self

    def run(self, job: Job) -> Outcome:
        from endonym.synth.generate.driver import write
        from endonym.synth.generate.grounded import WRITERS

        return write(self, job, {kind: WRITERS[kind] for kind in self.kinds})


class WritePrecision(Writing):
    """Make rows on citing, quoting, formats, entities and mending, each checked by script."""

    kind = "write precision"
    version = 2
    output_type = OutputType.GENERATED_ROWS

    kinds: tuple[Literal[OfflineKind, TaughtKind, "continue"], ...] = ()
    """The default is cite, quote, format and mend; with a teacher, all but continue."""

    def needs_teacher(self) -> bool:
        return not set(self.kinds).isdisjoint(get_args(TaughtKind))

    def run(self, job: Job) -> Outcome:
        from endonym.synth.generate.driver import write
        from endonym.synth.generate.verifiable import WRITERS

        kinds = self.kinds or get_args(OfflineKind) + get_args(TaughtKind) * bool(self.endpoint)
        return write(self, job, {kind: WRITERS[kind] for kind in kinds})


class WriteTools(Writing):
    """Have a teacher write conversations with tools, in all four conditions, and refusals."""

    kind = "write tools"
    version = 2
    output_type = OutputType.GENERATED_ROWS

    kinds: Annotated[tuple[ToolKind, ...], Field(min_length=1)] = get_args(ToolKind)[:4]
    """Refusals are apart, since they can make a model's use of tools less reliable."""
    tools: OptionalInputs = ()
    """More tools, as JSON with a name, a description and a schema of parameters. They are not run,
    so their conversations end at the call."""

    def typical_prompt(self, address: Address) -> Prompt:
        has_tools = address == self.address("") and set(self.kinds) - {"no-manifest", "refusals"}
        return super().typical_prompt(address)._replace(tools=[{}] if has_tools else ())

    def run(self, job: Job) -> Outcome:
        from endonym.synth.generate.driver import write
        from endonym.synth.generate.tool_use import writers

        known = writers(job.sources["tools"])
        return write(self, job, {kind: known[kind] for kind in self.kinds})


class MixRows(Gated):
    """Join sets of conversations and problems, pass every row through the gates, and audit them."""

    kind = "mix"
    version = 2
    output_type = OutputType.GENERATED_ROWS

    rows: Inputs
    """What translate and write made, or files of conversations or problems."""
    most: OptionalCount = None
    """Take no more than this many rows of each input."""

    def run(self, job: Job) -> Outcome:
        from endonym.synth.mix import mix

        return mix(self, job)


class ReviewSheet(Step):
    """Draw a sample of rows as a sheet for native speakers to fill in."""

    kind = "review sheet"
    version = 1
    output_type = OutputType.REVIEW
    takes_whole_steps = True
    costly = True

    rows: Inputs
    """What translate, write or mix made."""
    size: Count = 300
    """Rows in the sample."""
    seed: NonNegativeInt = 0
    """Chooses them."""

    def run(self, job: Job) -> Outcome:
        from endonym.synth.feedback.review_sheet import draw_sheet

        return draw_sheet(self, job)


class ReviewScore(Step):
    """Turn filled-in sheets into a validity rate with its interval, and the raters' agreement."""

    kind = "review score"
    version = 1
    output_type = OutputType.REVIEW

    sheets: Inputs
    """One for each rater, as CSV, TSV, XLSX or ODS."""

    def run(self, job: Job) -> Outcome:
        from endonym.synth.feedback.review_score import score_sheets

        return score_sheets(job)
