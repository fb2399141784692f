"""The training steps, as users see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from endonym.pipeline.ignored import ignored_settings
from endonym.pipeline.step import (
    Count,
    Input,
    Inputs,
    Model,
    OptionalCount,
    OptionalInputs,
    OptionalModel,
    OutputType,
    Role,
    Step,
    Words,
)

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome

Share = Annotated[float, Field(ge=0, lt=1)]


def read_phase(phase: str) -> tuple[float, list[float]]:
    """When it begins, as a share of the run, and its weights."""
    try:
        begins, listed = phase.split(":")
        start, weights = float(begins), [float(weight) for weight in listed.split(",")]
        if 0 < start < 1 and min(weights) >= 0 and 0 < sum(weights) < float("inf"):
            return start, weights
    except ValueError:
        pass
    raise ValueError(f"'{phase}' is not a share of the run and then weights, as in 0.8:0.5,0.5.")


def _in_order(phases: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(phases, key=read_phase))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class Training(Step):
    """The fields of every step that goes through the training loop."""

    costly = True

    base: OptionalModel = None
    """The model to adapt: a folder, an earlier adapter, or a name on the Hugging Face Hub."""
    method: Literal["rslora", "lora", "full"] = "rslora"
    """How a base is adapted: an adapter on each attention and MLP matrix, or all weights."""
    rank: PositiveInt = 64
    """LoRA's rank."""
    alpha: PositiveFloat = 32
    """LoRA's scale is alpha over the rank, and rsLoRA's is alpha over its square root."""
    embedding_rate: PositiveFloat | None = None
    """With LoRA: train the embeddings and the output head too, at this peak rate, such as 1e-5. On
    what `tokenizer extend` made, they are always trained."""
    embeddings_first: Share = 0
    """Train only the embeddings for this first share of the steps."""
    four_bit: bool = False
    """With LoRA: hold the base's matrices in 4 bits (NF4). It is slower, and saves memory."""
    validation: OptionalInputs = ()
    """Held-out corpora to watch. With fewer of them than streams, a little of each stream is held
    out too."""
    context: Annotated[Count, Field(ge=2)] = 512
    """Tokens in a row. Longer documents go on in the next row."""
    batch_tokens: OptionalCount = None
    """Tokens in a step. The default grows with the square root of the budget."""
    optimizer: Literal["auto", "muon", "adamw"] = "auto"
    """For the matrices inside the layers: auto is Muon from scratch, and otherwise AdamW."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. The default is 0.0002 for LoRA (0.001 with Muon), 0.00003 for all weights of
    a base, and follows the width from scratch."""
    schedule: Literal["auto", "linear", "cosine"] = "auto"
    """How the rate falls from its peak: auto is linear with Muon, and otherwise a cosine."""
    final_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of the peak that it falls to. The default is a tenth for a cosine; for a line it is
    nothing, and from scratch with Muon it grows with the epochs."""
    warmup: NonNegativeInt | None = None
    """Steps in which the rate rises. The default is a twentieth, up to 2,000."""
    weight_decay: NonNegativeFloat | None = None
    """On matrices. The default is 0.1; from scratch with Muon, it grows with the epochs."""
    dropout: Share | None = None
    """On each branch of each layer. From scratch with Muon, the default grows with the epochs."""
    embedding_dropout: Share | None = None
    """On the embeddings that the layers read. Its default grows in the same way."""
    average: Share | None = None
    """End with the mean of the weights over this last share of the steps. From scratch with Muon,
    the default is a quarter past ten epochs."""
    dtype: Literal["auto", "float32", "bfloat16", "float8"] = "auto"
    """The arithmetic: auto is bfloat16 where the hardware has it, and float8 for all the weights of
    a wide model on a GPU that has it."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the starting weights, the order of the documents and the dropout."""
    keep_checkpoints: NonNegativeInt = 0
    """Keep the model at this many evenly spaced steps, in checkpoints/."""
    checkpoint_every: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """Steps between checkpoints. The default is about one a minute, and fewer if they are slow."""
    processes: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """How many share the model and each batch. The default is one for each GPU."""
    gpu_memory: Annotated[OptionalCount, Role.RUNTIME] = None
    """Use no more of each GPU than this, such as 22g. The default is all that is free."""
    micro_batch: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """Rows in one forward pass. The default is chosen for the memory."""
    recompute: Annotated[NonNegativeInt | None, Role.RUNTIME] = None
    """Layers that are run again in the backward pass. The default is as few as fit."""
    compile: Annotated[Literal["auto", "always", "never"], Role.RUNTIME] = "auto"
    """Whether to compile the layers: auto does on a GPU, if the run is long enough to gain."""

    @model_validator(mode="after")
    def _suits_the_method(self) -> Self:
        for name in ("embedding_rate", "four_bit"):
            if getattr(self, name) and not self.is_lora():
                raise ValueError(f"{_flag(name)} is only for LoRA on a base. Leave it out.")
        if self.is_lora() and self.dtype == "float8":
            raise ValueError("--dtype float8 is for training all the weights, and not for LoRA.")
        return self

    def ignored(self) -> dict[str, str]:
        """Return the settings that do nothing beside the others, each with the reason."""
        found: dict[str, str] = {}
        if not self.is_lora():
            how = "with --method full" if self.base else "from scratch"
            found |= dict.fromkeys(("rank", "alpha"), f"{how}, where there is no adapter")
        if not self.base and self.method != "full":
            found["method"] = "from scratch, where all the weights are trained"
        if self.final_rate == 1:
            found["schedule"] = "with --final-rate 1, where the rate does not fall"
        return found

    def lacks(self) -> list[str]:
        return ignored_settings(self, self.ignored())

    def is_lora(self) -> bool:
        return bool(self.base) and self.method != "full"

    def new_size(self) -> int | None:
        """The parameters of a model that is made from scratch."""
        return None

    def needs(self) -> str:
        return "train"


class Train(Training):
    """Train a model from scratch, or go on with one: in all its weights, or with LoRA."""

    kind = "train"
    version = 4
    output_type = OutputType.TRAINED_MODEL
    trained_fields = ("corpus",)
    estimates = True

    corpus: Inputs
    """Files, folders, globs or earlier corpora."""
    tokens: OptionalCount = None
    """How many tokens to train on, such as 40k or 2b."""
    epochs: PositiveFloat | None = None
    """Or else how many times to read the first stream."""
    flops: PositiveFloat | None = None
    """Or else how much arithmetic to spend, such as 1e17, so that unlike models are matched."""
    size: OptionalCount = None
    """From scratch: the number of parameters with the embeddings, such as 14m."""
    tokenizer: OptionalModel = None
    """From scratch: the tokenizer."""
    weights: tuple[PositiveFloat, ...] = ()
    """Each input's share of the tokens. Without weights the inputs are one stream."""
    phases: Annotated[Words, AfterValidator(_in_order)] = ()
    """Other weights from a share of the run on: 0.8:1,0 leaves the second input out at the end."""
    max_epochs: PositiveFloat | None = None
    """Read no stream more often than this. The others make up for it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.base) == bool(self.size) or bool(self.size) != bool(self.tokenizer):
            raise ValueError("give either a base to adapt, or both a size and a tokenizer.")
        if sum(map(bool, (self.tokens, self.epochs, self.flops))) != 1:
            raise ValueError("give either tokens or epochs, or else flops.")
        lists = [self.weights, *(read_phase(phase)[1] for phase in self.phases)]
        if any(lists) and any(len(weights) != len(self.corpus) for weights in lists):
            raise ValueError(f"give one weight for each of the {len(self.corpus)} inputs.")
        return self

    def new_size(self) -> int | None:
        return self.size

    def run(self, job: Job) -> Outcome:
        from endonym.train.pretrain import pretrain

        return pretrain(self, job)


class Sft(Training):
    """Tune a model on conversations. Only the replies are trained on."""

    kind = "sft"
    version = 1
    output_type = OutputType.TRAINED_MODEL
    trained_fields = ("conversations", "replay")
    takes_whole_steps = True
    estimates = True

    conversations: Inputs
    """OpenAI, ShareGPT or Alpaca rows, or what write, translate and mix made."""
    base: Model
    """The model to tune: a folder, an earlier adapter, or a name on the Hugging Face Hub."""
    epochs: PositiveFloat = 1
    """How many times to read the conversations."""
    limit: OptionalCount = None
    """Take only the first so many of each input."""
    name: str | None = None
    """What the model is called. Without a system prompt, it is told: You are NAME."""
    system: str | None = None
    """The system prompt of conversations that have none, in training and in use. Without one there
    is none, whatever the model's own template would put there."""
    replay: OptionalInputs = ()
    """Raw text to mix into the first four fifths of the run."""
    replay_share: Annotated[float, Field(gt=0, le=0.8)] = 0.18
    """Its share of all the rows."""
    context: Annotated[Count, Field(ge=2)] = 2048
    """Tokens in a row, which holds whole conversations."""

    def ignored(self) -> dict[str, str]:
        found = super().ignored()
        if not self.replay:
            found["replay_share"] = "without --replay"
        if self.system is not None and (self.name or "") not in self.system:
            found["name"] = "beside a --system prompt that does not hold the name"
        return found

    def run(self, job: Job) -> Outcome:
        from endonym.train.sft import sft

        return sft(self, job)


class Rehearse(Step):
    """Have a model write English, to be replayed as it learns another language."""

    kind = "rehearse"
    version = 2
    output_type = OutputType.GENERATED_ROWS

    model: Model
    """The model that is to be adapted."""
    count: Count = 1000
    """Replies to write."""
    conversations: OptionalCount = None
    """Keep no more of them as conversations, for sft. All serve as text."""
    max_tokens: Count = 192
    """The longest reply."""
    seed: NonNegativeInt = 0
    """Chooses the requests, and seeds the sampling."""

    def parts(self) -> list[str]:
        return ["text"]

    def needs(self) -> str:
        return "train"

    def run(self, job: Job) -> Outcome:
        from endonym.train.data.self_replay import rehearse

        return rehearse(self, job)


class MineLoops(Step):
    """Find where a model's own replies start to repeat, as rows for ftpo."""

    kind = "loops"
    version = 2
    output_type = OutputType.PREFERENCES
    takes_whole_steps = True

    prompts: Inputs
    """Conversations, or rows with a prompt, a question or a text."""
    model: Model
    """The model that is to be mended."""
    against: OptionalInputs = ()
    """The files of the loop check and other tests. A prompt that overlaps them is left out."""
    limit: Count = 5000
    """The most prompts to use."""
    max_tokens: Count = 512
    """The longest reply."""
    seed: NonNegativeInt = 0
    """Chooses the prompts and the rows."""

    def needs(self) -> str:
        return "train"

    def run(self, job: Job) -> Outcome:
        from endonym.train.ftpo.mine_loops import mine

        return mine(self, job)


class Ftpo(Training):
    """Teach a model not to start its loops, by preferences on that one token."""

    kind = "ftpo"
    version = 2
    output_type = OutputType.TRAINED_MODEL
    trained_fields = ("loops",)
    former_defaults: ClassVar = {1: {"epochs": 3, "learning_rate": 2e-5, "stop_at": 0.4}}

    loops: Input
    """What the loops step mined from the base."""
    base: Model
    """The model to mend."""
    epochs: PositiveFloat = 1
    """The most times to read the rows. With more, they are memorised and loops come back."""
    stop_at: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Stop once this share of the chosen tokens beat the rejected one."""
    learning_rate: PositiveFloat | None = None
    """The peak rate. The default falls with the width: 0.00007 at 576, and 0.00002 at 2,560."""
    context: Annotated[Count, Field(ge=2)] = 2048
    """The most tokens before a loop that are read."""

    @model_validator(mode="after")
    def _has_a_reference(self) -> Self:
        if not self.is_lora() or self.embedding_rate:
            setting = "--embedding-rate" if self.embedding_rate else "--method full"
            raise ValueError(
                f"{setting} cannot be used. FTPO trains an adapter alone, since it compares with "
                "that turned off."
            )
        return self

    def ignored(self) -> dict[str, str]:
        found = super().ignored() | {"embeddings_first": "since the embeddings are not trained"}
        if self.processes != 1:
            found["processes"] = "since it runs in one process"
        if self.stop_at < 1:
            found["average"] = "if the run stops early, as it may unless --stop-at is 1"
        return found

    def run(self, job: Job) -> Outcome:
        from endonym.train.ftpo.run import ftpo

        return ftpo(self, job)
