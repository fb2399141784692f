"""The evaluation steps, as users see them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from endonym.client.settings import (
    Address,
    Asking,
    Endpoint,
    KeyVariable,
    LanguageName,
    checked_address,
    is_address,
)
from endonym.data.read_options import Language
from endonym.evaluate.task.spec import parse
from endonym.model.gguf.llama_cpp import lacking
from endonym.pipeline.ignored import ignored_settings
from endonym.pipeline.step import (
    COUNT,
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
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome
    from endonym.pipeline.sources import Source

Way = Literal["text", "letter", "reply"]
Temperature = Annotated[float, Field(ge=0, le=2)]
TopP = Annotated[float, Field(gt=0, le=1)]
Penalty = Annotated[float, Field(ge=1, le=2)]


class Eval(Asking, Step):
    """Score a model on held-out text, benchmarks and skills."""

    kind = "eval"
    version = 3
    output_type = OutputType.EVALUATION

    model: Model
    """A folder, a GGUF file, a name on the Hugging Face Hub, or http://HOST:PORT/v1#MODEL."""
    task: Inputs
    """Held-out text, a file of questions, a task's TOML file, a suite, or a shipped task as in
    belebele:hye or belebele:hye:FILE. Put NAME= before one to name it."""
    limit: OptionalCount = None
    """Score a random sample of this many items of each task, the same one for every model."""
    max_bytes: OptionalCount = None
    """Score a random sample of this much of each text, the same one for every model."""
    shots: NonNegativeInt | None = None
    """Worked examples before each item. The default is the task's own number."""
    scoring: tuple[Way, ...] = ()
    """How choices are scored: by the likelihood of their text, of their letter, or by the letter in
    a reply. The default is text and letter; for a server, reply."""
    control: bool = True
    """Score the English of a task from the Hub as well, on the same items."""
    format: Literal["auto", "base", "chat"] = "auto"
    """How replies are asked for: auto is chat for a chat model or a server."""
    system: str | None = None
    """A system prompt, for items that have none."""
    language_name: LanguageName = None
    """What prompts call the language, as in "Translate into NAME". Default: its ISO 639-3 name."""
    max_tokens: OptionalCount = None
    """The longest reply, in tokens. One that is cut off there fails. Default: the task's own."""
    temperature: Temperature = 0.0
    """0 takes the likeliest token. A task that sets its own sampling keeps it."""
    top_p: TopP = 1.0
    """Sample among the likeliest tokens that make up this share."""
    repeat_penalty: Penalty = 1.0
    """Makes the last 64 tokens less likely, as in llama.cpp."""
    samples: PositiveInt = 1
    """Replies to each item that is sampled. Its score is their mean."""
    seed: NonNegativeInt = 0
    """Seeds the sampling."""
    context: Annotated[Annotated[int, Field(gt=3)] | None, COUNT] = None
    """Tokens in a window. The default is the model's own limit, up to 8,192."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision: auto is bfloat16 on a GPU that has it, and otherwise float32."""
    judge: Annotated[Endpoint | None, Role.RUNTIME] = None
    """The server that marks judged writing, as http://HOST:PORT/v1#MODEL."""
    judge_key_variable: KeyVariable = None
    """The environment variable that holds the judge's API key."""

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if self.is_served():
            checked_address(self.model)
            if set(self.scoring) - {"reply"}:
                raise ValueError("a server gives no likelihoods, so its scoring can only be reply.")
        return self

    def is_served(self) -> bool:
        return is_address(self.model)

    def needs(self) -> str | None:
        return None if self.is_served() else "train"

    def servers(self) -> list[tuple[Address, str | None]]:
        """The model's, and then the judge's."""
        own = [(Address.of(self.model), self.key_variable)] if self.is_served() else []
        return own + ([(Address.of(self.judge), self.judge_key_variable)] if self.judge else [])

    def lacks(self) -> list[str]:
        is_gguf_file = self.model.endswith(".gguf") and not self.is_served()
        missing = super().lacks() + lacking(*["llama-server"] * is_gguf_file)
        return missing + ignored_settings(self, self._ignored())

    def _ignored(self) -> dict[str, str]:
        found: dict[str, str] = {}
        if self.is_served():
            found |= dict.fromkeys(("dtype", "context"), "for a server, which has its own")
        else:
            found["key_variable"] = "for a local model (a judge takes --judge-key-variable)"
        if not self.judge:
            found["judge_key_variable"] = "without --judge"
        if not self.servers():
            found |= dict.fromkeys(("price", "budget"), "where no server is asked")
        if not self.temperature:
            found["top_p"] = "without --temperature"
        return found

    def typical_prompt(self, address: Address) -> Prompt:
        from endonym.data.conversations import Prompt

        if not self.is_served() or address != Address.of(self.model):
            return super().typical_prompt(address)
        prompt = Prompt(text="Hello") if self.format == "base" else super().typical_prompt(address)
        return prompt._replace(max_tokens=self.max_tokens or 256)

    def path_in(self, field: str, given: str, base: Path) -> str:
        if field == "task":
            return parse(given, base).path
        return "" if self.is_served() else given

    def depends_on(self, sources: list[Source]) -> list[str]:
        from endonym.evaluate.run import identity

        return identity(self, sources if self.is_served() else sources[1:])

    def run(self, job: Job) -> Outcome:
        from endonym.evaluate.run import evaluate

        return evaluate(self, job)


class Suite(Step):
    """Build tasks from held-out text, for a language that has no benchmark."""

    kind = "suite"
    version = 3
    output_type = OutputType.SUITE

    corpus: Inputs
    """Text that no model under test was trained on."""
    language: Language
    """Its ISO 639 code."""
    language_name: LanguageName = None
    """What the skills' instructions call the language. Default: its ISO 639-3 name."""
    parallel: OptionalInputs = ()
    """Held-out sentences with their English: a TMX or PO file, what ingest makes of aligned files,
    or rows with a field for each language's code."""
    items: Count = 500
    """The most items in a task that is scored by likelihood."""
    replies: Count = 100
    """The most items in a task that needs a written reply, which is slower."""
    max_bytes: Count = 300_000
    """The most text for bits per byte."""
    skills: bool = False
    """Add quoting, citing, length, bullets, repair and loops, with instructions in English."""
    seed: NonNegativeInt = 0
    """Chooses the items."""

    def run(self, job: Job) -> Outcome:
        from endonym.evaluate.suite.run import build_suite

        return build_suite(self, job)


class Compare(Step):
    """Set models side by side, each against the first on the very same items."""

    kind = "compare"
    version = 2
    output_type = OutputType.COMPARISON

    evaluations: Inputs
    """The folders that eval wrote. Those of one model become one column."""

    def depends_on(self, sources: list[Source]) -> list[str]:
        return [source.name for source in sources]

    def run(self, job: Job) -> Outcome:
        from endonym.evaluate.compare.run import compare

        return compare(job)
