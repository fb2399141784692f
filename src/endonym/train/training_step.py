"""The settings that all the training steps share. `steps.py` declares the steps themselves."""

from __future__ import annotations

from itertools import compress
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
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
    OptionalCount,
    OptionalInputs,
    OptionalModel,
    OutputType,
    Role,
    Step,
)

if TYPE_CHECKING:
    from endonym.model.quantization import Quantization

Fraction = Annotated[float, Field(ge=0, lt=1)]
ContextLength = Annotated[Count, Field(ge=2)]
Method = Literal["rslora", "lora", "full"]
Processes = Annotated[PositiveInt | None, Role.RUNTIME]
CompileMode = Annotated[Literal["auto", "always", "never"], Role.RUNTIME]


class TrainingStep(Step):
    """The settings of every step that uses the trainer."""

    output_type = OutputType.TRAINED_MODEL
    protected = True

    base: OptionalModel = None
    """The pretrained model to adapt: a folder, an earlier adapter, or a name on the Hugging Face
    Hub."""
    method: Method = "rslora"
    """How to fine-tune a base. `rslora` (rank-stabilised LoRA) and `lora` train an adapter on every
    attention and MLP matrix. `full` trains all the weights."""
    rank: PositiveInt = 64
    """The LoRA rank."""
    alpha: PositiveFloat = 32
    """The LoRA alpha. The adapter is scaled by alpha / rank, or with rsLoRA by alpha /
    sqrt(rank)."""
    embedding_rate: PositiveFloat | None = None
    """With LoRA: also train the embeddings and the output head, at this peak learning rate, such
    as 1e-5. Default: they are frozen, unless the base has untrained tokens (from `tokenizer
    extend`, or for a new chat template)."""
    embeddings_first: Fraction = 0
    """Fraction of the steps, at the start, in which only the embeddings are trained."""
    eight_bit: bool = False
    """Quantise the frozen base's matrices to 8 bits (int8), which halves their memory."""
    four_bit: bool = False
    """Use QLoRA: quantise the frozen base's matrices to 4 bits (NF4). This saves more memory than
    `eight_bit`, but is slower and less exact."""
    validation: OptionalInputs = ()
    """Held-out corpora to score during training. If there are fewer of them than data sources in
    the mix, up to 1% of each source is held out too."""
    context: ContextLength = 512
    """Sequence length, in tokens. Documents are packed, and a long one continues in the next
    sequence."""
    batch_tokens: OptionalCount = None
    """Batch size, in tokens per optimizer step. Default: a power of two that grows with the length
    of the run, mostly near 2.5 * sqrt(total tokens)."""
    optimizer: Literal["auto", "muon", "adamw"] = "auto"
    """The optimizer for the attention and MLP matrices. Other weights always use AdamW. `auto` is
    Muon from scratch and with `train --replay`, and otherwise AdamW."""
    learning_rate: PositiveFloat | None = None
    """Peak learning rate. Default: with `train --replay`, short probe runs choose it. Otherwise it
    is 2e-4 for LoRA (1e-3 with Muon), and 3e-5 for full fine-tuning. From scratch it is 4e-3 (3e-3
    with AdamW), and lower if the hidden size is above 384."""
    schedule: Literal["auto", "linear", "cosine"] = "auto"
    """The learning-rate schedule after warm-up. `auto` is linear decay with Muon, and otherwise
    cosine decay."""
    final_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    """Final learning rate, as a fraction of the peak. Default: 0.1 for cosine decay and 0 for
    linear decay. From scratch with Muon, the default for linear decay rises from 0 at 8 epochs to
    0.1 at 16."""
    warmup: NonNegativeInt | None = None
    """Number of learning-rate warm-up steps. Default: 5% of the steps, up to 2,000."""
    weight_decay: NonNegativeFloat | None = None
    """Weight decay, on matrices only. Default: 0.1. From scratch with Muon, it rises with the
    number of epochs, up to 5. With `train --replay`, all the weights decay towards the base's, with
    a timescale of a third of the run. It is then at most 1 for each epoch, up to 3."""
    dropout: Fraction | None = None
    """Dropout probability on the output of each attention and MLP block. Default: 0. From scratch
    with Muon, it rises from 0 at 4 epochs to 0.05 at 16."""
    embedding_dropout: Fraction | None = None
    """Dropout probability on the input embeddings. Default: 0. From scratch with Muon, it rises
    from 0 at 4 epochs to 0.15 at 16."""
    average: Fraction | None = None
    """Fraction of the steps, at the end, whose weights are averaged to give the saved model.
    Default: 0.25 from scratch with Muon and over 10 epochs, and otherwise 0."""
    dtype: Literal["auto", "float32", "float16", "bfloat16", "float8"] = "auto"
    """The compute dtype for mixed-precision training. `auto` is bfloat16 if the hardware supports
    it, float16 on an older NVIDIA GPU, and otherwise float32. It is float8 for all the weights of a
    model with a hidden size of 2,048 or more, on a GPU that supports float8. With LoRA, `float8`
    holds the frozen base's matrices in 8 bits, and multiplies by them in float8."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Random seed for the initial weights, the order of the data and dropout."""
    keep_checkpoints: NonNegativeInt = 0
    """Number of evenly spaced snapshots of the model to keep in checkpoints/."""
    checkpoint_every: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """Number of steps between the checkpoints that a run resumes from. Default: about one
    checkpoint a minute, or fewer if saving is slow."""
    processes: Processes = None
    """Number of data-parallel processes. The trained weights and the optimizer state are sharded
    over them with FSDP. Default: one for each GPU."""
    gpu_memory: Annotated[OptionalCount, Role.RUNTIME] = None
    """Maximum bytes of memory to use on each GPU, such as 22g. Default: all that is free."""
    micro_batch: Annotated[PositiveInt | None, Role.RUNTIME] = None
    """Micro-batch size, in sequences per forward pass. Gradient accumulation makes up the rest of
    the batch. Default: chosen to fit the memory."""
    recompute: Annotated[NonNegativeInt | None, Role.RUNTIME] = None
    """Number of layers that use activation checkpointing (gradient checkpointing). Default: the
    fewest with which the run fits in memory."""
    compile: CompileMode = "auto"
    """Whether to use torch.compile. `auto` compiles on a GPU if the run is long enough to gain
    from it, or uses float8."""

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        bits = {"--eight-bit": self.eight_bit, "--four-bit": self.four_bit}
        for option, value in {"--embedding-rate": self.embedding_rate, **bits}.items():
            if value and not self.is_lora():
                raise ValueError(f"{option} is only for LoRA on a base. Leave it out.")
        formats = bits | {"--dtype float8": self.dtype == "float8"}
        if len(chosen := list(compress(formats, formats.values()))) > 1:
            raise ValueError(f"{' and '.join(chosen)} each set the base's format. Give only one.")
        return self

    def quantization(self) -> Quantization | None:
        """Return the format of the frozen base's matrices, if they are quantised."""
        if self.is_lora() and self.dtype == "float8":
            return "float8"
        return "nf4" if self.four_bit else "int8" if self.eight_bit else None

    def unused_settings(self) -> dict[str, str]:
        """Return the settings that have no effect given the others, each with the reason."""
        reasons: dict[str, str] = {}
        if not self.is_lora():
            mode = "with --method full" if self.base else "from scratch"
            reasons |= dict.fromkeys(("rank", "alpha"), f"{mode}, where there is no adapter")
        if not self.base and self.method != "full":
            reasons["method"] = "from scratch, where all the weights are trained"
        if self.final_rate == 1:
            reasons["schedule"] = "with --final-rate 1, where the learning rate is constant"
        return reasons

    def missing_requirements(self) -> list[str]:
        return ignored_settings(self, self.unused_settings())

    def is_lora(self) -> bool:
        """Return whether the step trains an adapter, and not all the weights."""
        return bool(self.base) and self.method != "full"

    def uses_kl_replay(self) -> bool:
        """Return whether the step replays data by KL to its frozen base."""
        return False

    def stops_early(self) -> bool:
        """Return whether the step keeps its best checkpoint, and ends when it overfits."""
        return False

    def scratch_parameters(self) -> int | None:
        """Return the number of parameters of a model trained from scratch, or None with a base."""
        return None

    def required_extra(self) -> str:
        return "train"

    def for_trial(self) -> Self:
        """Train on one sequence in each step, and keep no snapshots."""
        changes = {"batch_tokens": self.context, "warmup": 1, "keep_checkpoints": 0}
        return super().for_trial().model_copy(update=changes)
