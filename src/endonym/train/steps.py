"""Declares the training steps, and the two steps that generate data for them."""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import compress
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    model_validator,
)

from endonym.pipeline.step import (
    Count,
    Input,
    Inputs,
    Model,
    OptionalCount,
    OptionalInputs,
    OptionalModel,
    OutputType,
    Step,
    Strings,
)
from endonym.text.languages import resolve_language
from endonym.train.training_step import (
    CompileMode,
    ContextLength,
    Fraction,
    Method,
    Processes,
    TrainingStep,
)

if TYPE_CHECKING:
    from endonym.forecast.context import PlanContext
    from endonym.forecast.result import Forecast
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import StepResult

__all__ = ["Dpo", "Ftpo", "MineLoops", "Rehearse", "Sft", "Train", "TrainingStep", "parse_phase"]


def parse_phase(phase: str) -> tuple[float, list[float]]:
    """Parse 'START:W1,W2' into the fraction of the run at which a phase starts, and its weights."""
    try:
        start_text, weights_text = phase.split(":")
        start, weights = float(start_text), [float(weight) for weight in weights_text.split(",")]
        if 0 < start < 1 and min(weights) >= 0 and 0 < sum(weights) < math.inf:
            return start, weights
    except ValueError:
        pass
    raise ValueError(
        f"'{phase}' is not a phase. Write the fraction of the run at which it starts, a colon and "
        "the weights, as in 0.8:0.5,0.5."
    )


def _language_codes(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(resolve_language, names)))


def _sort_phases(phases: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(phases, key=parse_phase))


class Train(TrainingStep):
    """Train on text, translation pairs and conversations: adapt a base, or start from scratch."""

    kind = "train"
    version = 6
    trained_fields = ("corpus", "pairs", "conversations", "replay")
    supports_dry_run = True

    corpus: Inputs
    """The text: files, folders, globs, or corpora from earlier steps."""
    pairs: OptionalInputs = ()
    """Translation pairs and word lists, such as the output of `ingest` or `align`. They are trained
    in both directions, as requests and replies in the chat template."""
    conversations: OptionalInputs = ()
    """Conversations, in any format that `sft` reads. The loss is on the replies only."""
    replay: OptionalInputs = ()
    """Text and conversations of the kinds that the base must not forget, such as the output of
    `rehearse`. On these, the model is trained to predict what the base predicts (KL replay)."""
    replay_share: Annotated[float, Field(gt=0, le=0.8)] = 0.25
    """Fraction of each step's sequences that are replayed. They are in addition to `tokens` and
    `batch_tokens`."""
    max_kl: PositiveFloat = 0.09
    """The forgetting budget: the largest KL divergence from the base, in nats per token, on
    held-out data of each `replay` input. A higher limit learns more and forgets more."""
    token_noise: Fraction | None = None
    """Fraction of the input tokens of text and translations to replace with random ones, in the
    first 80% of the run, against memorising them. Default: with `replay`, 0.05 for text and 0.1 for
    pairs that are read more than once, and otherwise 0."""
    unlikelihood: NonNegativeFloat = 0
    """Weight of the unlikelihood loss, which penalises repeated bigrams in a reply or a
    translation. Use it if a short run gives a model whose replies repeat themselves."""
    early_stopping: bool | None = None
    """Whether to keep the best checkpoint, and end the run once held-out data stops improving.
    Default: only with `replay`."""
    tokens: OptionalCount = None
    """Number of tokens to train on, such as 40k or 2b. Give one of `tokens`, `epochs` and
    `flops`."""
    epochs: PositiveFloat | None = None
    """Number of epochs to train for. With `weights`, they are epochs of the first input."""
    flops: PositiveFloat | None = None
    """Compute budget in FLOPs, such as 1e17. Use it to compare different models at equal
    compute."""
    size: OptionalCount = None
    """From scratch: the approximate number of parameters, with the embeddings, such as 14m."""
    tokenizer: OptionalModel = None
    """From scratch: the tokenizer, as a folder or a name on the Hugging Face Hub."""
    weights: tuple[PositiveFloat, ...] = ()
    """The data mix: each input's relative amount of the training tokens, in the order `corpus`,
    `pairs`, `conversations`. Default: text alone is pooled into one data source. With other
    inputs, all get the same `epochs`; or, with `tokens`, text and small inputs are upsampled."""
    kind_weights: tuple[PositiveFloat, ...] = ()
    """Instead of `weights`: three relative amounts of the tokens, for all of `corpus`, of `pairs`
    and of `conversations`. The inputs of one kind share its amount as in the default mix."""
    phases: Annotated[Strings, AfterValidator(_sort_phases)] = ()
    """Changes to the mix during the run, each as START:WEIGHTS. For example, 0.8:1,0 uses only the
    first of two inputs after 80% of the run."""
    max_epochs: PositiveFloat | None = None
    """Maximum number of epochs of any one data source. The other sources supply the tokens that it
    cannot. Default: no limit."""

    @model_validator(mode="after")
    def _check_model_and_mix(self) -> Self:
        if bool(self.base) == bool(self.size) or bool(self.size) != bool(self.tokenizer):
            raise ValueError("give either a base to adapt, or both a size and a tokenizer.")
        if sum(map(bool, (self.tokens, self.epochs, self.flops))) != 1:
            raise ValueError("give exactly one of --tokens, --epochs and --flops.")
        mixes = [self.weights, *self._phase_weights()]
        inputs = len(self.corpus) + len(self.pairs) + len(self.conversations)
        if any(mixes) and any(len(weights) != inputs for weights in mixes):
            raise ValueError(f"give one weight for each of the {inputs} inputs.")
        if len(self.kind_weights) not in (0, 3):
            raise ValueError("give three --kind-weights: for text, pairs and conversations.")
        if self.replay and not self.base:
            raise ValueError("--replay keeps a model close to its base, so it needs a --base.")
        return self

    def without_inputs(self, paths: Collection[str]) -> Self:
        """Drop the weights of the empty inputs too."""
        is_kept = [path not in paths for path in (*self.corpus, *self.pairs, *self.conversations)]
        phases = [
            f"{start}:{','.join(map(str, compress(weights, is_kept)))}"
            for start, weights in map(parse_phase, self.phases)
        ]
        mix = {"weights": tuple(compress(self.weights, is_kept)), "phases": tuple(phases)}
        return super().without_inputs(paths).model_copy(update=mix)

    def uses_kl_replay(self) -> bool:
        return bool(self.replay)

    def pools_text(self) -> bool:
        """Return whether all of `corpus` is one data source."""
        return not (self.weights or self.pairs or self.conversations or self.replay)

    def stops_early(self) -> bool:
        return self.uses_kl_replay() if self.early_stopping is None else self.early_stopping

    def unused_settings(self) -> dict[str, str]:
        reasons = super().unused_settings()
        if not self.replay:
            reasons |= dict.fromkeys(("replay_share", "max_kl"), "without --replay")
        if not (self.pairs or self.conversations):
            reasons["unlikelihood"] = "without --pairs or --conversations"
        if self.weights or self.epochs:
            reasons["kind_weights"] = "with --weights or --epochs, which set the mix themselves"
        return reasons

    def _phase_weights(self) -> list[list[float]]:
        return [parse_phase(phase)[1] for phase in self.phases]

    def scratch_parameters(self) -> int | None:
        return self.size

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.train.forecast import forecast_train

        return forecast_train(self, context)

    def for_trial(self) -> Self:
        """Train on just enough sequences for the rarest data source to get one."""
        equal = [1.0] * (
            1 if self.pools_text() else len(self.corpus + self.pairs + self.conversations)
        )
        mixes = [list(self.weights or equal), *self._phase_weights()]
        rarest = min(weight / sum(weights) for weights in mixes for weight in weights if weight)
        sequences = max(4, math.ceil(1.5 / rarest) * len(mixes))
        budget = {"tokens": sequences * self.context, "epochs": None, "flops": None}
        return super().for_trial().model_copy(update={**budget, "max_epochs": None})

    def run(self, job: Job) -> StepResult:
        from endonym.train.pretrain import pretrain

        return pretrain(self, job)


class Sft(TrainingStep):
    """Run supervised fine-tuning (SFT) on conversations, with the loss on the replies only."""

    kind = "sft"
    version = 1
    trained_fields = ("conversations", "replay")
    accepts_multipart_input = True
    supports_dry_run = True
    trial_limits: ClassVar = {"epochs": 1}

    conversations: Inputs
    """Conversations in OpenAI, ShareGPT or Alpaca format, or the output of `write`, `translate` or
    `mix`."""
    base: Model
    """The model to fine-tune: a folder, an earlier adapter, or a name on the Hugging Face Hub."""
    validation: OptionalInputs = ()
    """Held-out corpora to score during training. No conversations are held out."""
    epochs: PositiveFloat = 1
    """Number of epochs over the conversations."""
    limit: OptionalCount = None
    """Use only the first N conversations of each input. Default: all."""
    name: str | None = None
    """The assistant's name. Unless `system` is given, the system prompt becomes "You are NAME."."""
    system: str | None = None
    """The system prompt for conversations that have none, both in training and in the saved chat
    template. Default: that of an earlier `sft`, or else none, even if the base's template has
    one."""
    replay: OptionalInputs = ()
    """Raw text to mix into the first 80% of the run, to reduce forgetting."""
    replay_share: Annotated[float, Field(gt=0, le=0.8)] = 0.18
    """Fraction of all the training sequences that come from `replay`."""
    context: ContextLength = 2048
    """Sequence length, in tokens. Whole conversations are packed into each sequence."""

    def unused_settings(self) -> dict[str, str]:
        reasons = super().unused_settings()
        if not self.replay:
            reasons["replay_share"] = "without --replay"
        if self.system is not None and (self.name or "") not in self.system:
            reasons["name"] = "with a --system prompt that does not contain the name"
        return reasons

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.train.forecast import forecast_sft

        return forecast_sft(self, context)

    def for_trial(self) -> Self:
        return super().for_trial().model_copy(update={"limit": 8})

    def run(self, job: Job) -> StepResult:
        from endonym.train.sft import sft

        return sft(self, job)


class Rehearse(Step):
    """Have a model write conversations and text, as replay data that keeps it from forgetting."""

    kind = "rehearse"
    version = 3
    output_type = OutputType.GENERATED_ROWS
    trial_limits: ClassVar = {"count": 8, "documents": 8}

    model: Model
    """The model that will be adapted: a folder, or a name on the Hugging Face Hub."""
    count: Count = 1000
    """Number of replies to generate."""
    conversations: OptionalCount = None
    """Maximum number of conversations to save for `sft`. Default: all whose reply is complete.
    chats/, which is for `train --replay`, holds all of them, complete or not."""
    documents: OptionalCount = None
    """Number of free texts, such as articles and stories, for the model to write into text/.
    Default: text/ holds the replies."""
    languages: Annotated[Strings, AfterValidator(_language_codes)] = ("eng",)
    """The languages that the model must not forget, such as eng spa. Each gets an equal number of
    the replies and texts."""
    max_tokens: Count = 192
    """Maximum length of a reply or a text, in tokens."""
    seed: NonNegativeInt = 0
    """Random seed for the choice of prompts and for sampling."""

    def parts(self) -> list[str]:
        return ["text", "chats"]

    def required_extra(self) -> str:
        return "train"

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.train.forecast import forecast_rehearse

        return forecast_rehearse(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.train.data.self_replay import rehearse

        return rehearse(self, job)


class MineLoops(Step):
    """Find the tokens at which a model's replies start to repeat, as preference data for ftpo."""

    kind = "loops"
    version = 2
    output_type = OutputType.PREFERENCES
    accepts_multipart_input = True
    trial_limits: ClassVar = {"limit": 40, "max_tokens": 96}

    prompts: Inputs
    """Conversations, or rows with a `prompt`, `question` or `text` field."""
    model: Model
    """The model whose repetition loops are to be fixed."""
    against: OptionalInputs = ()
    """Test sets, such as that of the `loops` task. Prompts that overlap them are left out."""
    limit: Count = 5000
    """Maximum number of prompts to use."""
    max_tokens: Count = 512
    """Maximum length of a reply, in tokens."""
    seed: NonNegativeInt = 0
    """Random seed for the choice of prompts and of preference rows."""

    def required_extra(self) -> str:
        return "train"

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.train.forecast import forecast_mine_loops

        return forecast_mine_loops(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.train.ftpo.mine_loops import mine

        return mine(self, job)


class Ftpo(TrainingStep):
    """Reduce a model's repetition loops with final-token preference optimisation (FTPO)."""

    kind = "ftpo"
    version = 2
    trained_fields = ("loops",)
    trial_limits: ClassVar = {"epochs": 1}

    loops: Input
    """The output of the `loops` step, run on the same model as `base`."""
    base: Model
    """The model whose repetition loops are to be fixed."""
    epochs: PositiveFloat = 1
    """Maximum number of epochs. With more than one, the model memorises the rows and the loops come
    back."""
    stop_at: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Stop early once this fraction of the chosen tokens are more likely than the rejected one."""
    learning_rate: PositiveFloat | None = None
    """Peak learning rate. Default: 7e-5 up to a hidden size of 576, falling to 2e-5 at 2,560."""
    context: ContextLength = 2048
    """Maximum number of tokens before a loop that the model is given."""

    # These are declared again only for their help, since they work differently here.
    method: Method = "rslora"
    """`rslora` (rank-stabilised LoRA) or `lora`. `full` is not allowed, because the reference model
    is the base with the adapter disabled."""
    embedding_rate: PositiveFloat | None = None
    """Not allowed: FTPO trains only an adapter, so that the reference model stays unchanged."""
    embeddings_first: Fraction = 0
    """Not allowed, because FTPO does not train the embeddings."""
    validation: OptionalInputs = ()
    """Held-out corpora to score during training, to show what FTPO costs in bits per byte."""
    batch_tokens: OptionalCount = None
    """Batch size, in tokens per optimizer step. Default: enough for about 8 preference rows."""
    average: Fraction | None = None
    """Fraction of the steps, at the end, whose weights are averaged. It needs `stop_at` = 1, since
    the run may otherwise stop before those steps. Default: 0."""
    processes: Processes = None
    """Only 1 is allowed: FTPO always runs in one process, on one GPU."""
    compile: CompileMode = "auto"
    """Whether to use torch.compile. For FTPO, `auto` never compiles."""

    @model_validator(mode="after")
    def _check_adapter_only(self) -> Self:
        if not self.is_lora() or self.embedding_rate:
            setting = "--embedding-rate" if self.embedding_rate else "--method full"
            raise ValueError(
                f"{setting} cannot be used. FTPO trains only an adapter, because its reference "
                "model is the base with that adapter disabled. Leave it out."
            )
        return self

    def unused_settings(self) -> dict[str, str]:
        reasons = super().unused_settings() | {
            "embeddings_first": "since the embeddings are not trained"
        }
        if self.processes != 1:
            reasons["processes"] = "since FTPO runs in one process"
        if self.stop_at < 1:
            reasons["average"] = "if the run stops early, as it may unless --stop-at is 1"
        return reasons

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.train.forecast import forecast_ftpo

        return forecast_ftpo(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.train.ftpo.run import ftpo

        return ftpo(self, job)


class Dpo(TrainingStep):
    """Train a model to prefer the chosen reply, with direct preference optimisation (DPO)."""

    kind = "dpo"
    version = 2
    trained_fields = ("preferences", "replay")
    accepts_multipart_input = True
    supports_dry_run = True
    trial_limits: ClassVar = {"epochs": 1, "limit": 8}

    preferences: Inputs
    """The output of `feedback`, or rows with `prompt`, `chosen` and `rejected` as in TRL. Each is
    a string or a list of messages. Without `prompt`, it is what the other two start with."""
    base: Model
    """The model to improve, which is also the reference model: a folder, an earlier adapter, or a
    name on the Hugging Face Hub."""
    test: OptionalInputs = ()
    """Held-out preference rows, on which the accuracy is measured. Their prompts are never trained
    on. Default: the test/ of a whole `feedback` folder, or else see `test_fraction`."""
    test_fraction: Fraction = 0.1
    """Without test rows: the fraction of the prompts to hold out, up to 500 prompts."""
    beta: PositiveFloat = 0.1
    """The strength of the tie to the base. With a higher value, the model changes less."""
    epochs: PositiveFloat = 2
    """Number of epochs over the preference pairs."""
    limit: OptionalCount = None
    """Use only the first N rows of each input. Default: all."""
    raw_text: bool = False
    """Join a string `prompt` to its replies as they are, as TRL does. Default: a chat model gets
    them in its chat template, unless the prompt already has the template's special tokens."""
    replay: OptionalInputs = ()
    """Text and conversations that the base must not forget, as in `train` (KL replay)."""
    replay_share: Annotated[float, Field(gt=0, le=0.8)] = 0.25
    """Fraction of each step's sequences that are replayed, in addition to the pairs."""
    max_kl: PositiveFloat = 0.09
    """The forgetting budget, as in `train`: the largest KL divergence from the base, in nats per
    token, on held-out data of each `replay` input."""

    # These are declared again because their defaults differ here.
    validation: OptionalInputs = ()
    """Held-out corpora to score during training, to show what DPO costs in bits per byte."""
    context: ContextLength = 2048
    """Maximum sequence length, in tokens. A pair must fit in one sequence, with its prompt twice.
    Above 512, sequences are no longer than the longest pair needs."""
    batch_tokens: OptionalCount = None
    """Batch size, in tokens per optimizer step. Default: enough for about 8 pairs, rising to 64
    in a large data set."""
    optimizer: Literal["muon", "adamw"] = "adamw"
    """The optimizer for the attention and MLP matrices. Other weights always use AdamW."""
    learning_rate: PositiveFloat | None = None
    """Peak learning rate. Default: 3e-5 for LoRA and 5e-6 for full fine-tuning up to a hidden size
    of 576, and lower for a wider model. It is never searched for."""
    weight_decay: NonNegativeFloat = 0
    """Weight decay, on matrices only. With `replay`, the weights decay towards the base's."""

    def uses_kl_replay(self) -> bool:
        return bool(self.replay)

    def unused_settings(self) -> dict[str, str]:
        reasons = super().unused_settings()
        reasons |= dict.fromkeys(("dropout", "embedding_dropout"), "since DPO uses no dropout")
        if not self.replay:
            reasons |= dict.fromkeys(("replay_share", "max_kl"), "without --replay")
        return reasons

    def forecast(self, context: PlanContext) -> Forecast:
        from endonym.train.forecast import forecast_dpo

        return forecast_dpo(self, context)

    def run(self, job: Job) -> StepResult:
        from endonym.train.dpo.run import dpo

        return dpo(self, job)
