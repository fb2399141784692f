"""Chooses a base model for this machine, and divides the user's time between the steps."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from endonym.forecast.model_info import ModelInfo
from endonym.forecast.throughput import describe_machine, forecast_inference
from endonym.model.device import device_kind
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import print_status
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.plan.init.inventory import LanguageInventory
from endonym.plan.read_model import read_model_info
from endonym.release.gguf.host_memory import check_export_fits
from endonym.train.engine.hyperparams import with_trained_embeddings
from endonym.train.engine.memory import check_fits
from endonym.train.forecast import pair_tokens
from endonym.train.steps import Train
from endonym.train.throughput import estimate_throughput, replay_cost_factor

SMALLEST_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASES = {
    "cuda": (
        "google/gemma-4-E4B-it",
        "google/gemma-4-E2B-it",
        "Qwen/Qwen3-1.7B",
        "Qwen/Qwen3-0.6B",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        SMALLEST_BASE,
    ),
    "cpu": (SMALLEST_BASE,),
}
"""The candidate bases, best first. Each is a chat model under Apache-2.0."""
EPOCHS = 4

_DEFAULT_HOURS = {"cuda": 24, "cpu": 1 / 3}
_CONTEXT_LENGTH = {"cuda": 1024, "cpu": 256}
_TEACHER_CONTEXT = 2048  # A teacher's conversations are longer.
_UNLIMITED_CONTEXT = 2**20  # for a model that states no limit
_TYPICAL_RUN_TOKENS = {"cuda": 10**8, "cpu": 10**6}
_TRAINING_TIME_FRACTION = {"cuda": 0.55, "cpu": 0.75}
_MAX_FULL_PARAMETERS = 500e6  # on a GPU, a model up to this size trains all its weights
_QUANTIZATION_FLAGS = "eight_bit", "four_bit"
_SHORT_RUN_TOKENS = 1_000_000
_REPLAY_EPOCHS = 4
_GENERATED_EPOCHS = 2.5  # With many, the KL falls on the replayed rows but not on held-out ones.
_MAX_GENERATED_FRACTION = 0.07  # of the capacity, since generating a token is slower than training
_MAX_GENERATED_TOKENS = 8_000_000
_MIN_CONVERSATION_BYTES = 100_000
_BYTES_PER_TOKEN = 3
_BYTES_PER_PAIR = 250


class Base(NamedTuple):
    """The model to adapt, and how it trains on this machine."""

    name: str
    model: ModelInfo
    context: int
    seconds_per_token: float
    """For each token of the user's data, with the replay that goes with it."""
    trains_all_weights: bool
    workers: int | None = None
    """The CPU cores that its speed was estimated for, if not all of them."""
    quantization_flag: str | None = None
    """The setting that quantises the frozen base, if that is needed for it to fit."""


@dataclass(frozen=True)
class Budget:
    """The sizes that the recipe's template is filled in with."""

    machine: str
    hours: float
    base: str
    is_chat: bool
    trains_all_weights: bool
    quantization_flag: str | None
    context: int
    max_context: int
    """The base's own limit, in tokens."""
    tokens: float
    """The tokens of the user's data to train on."""
    epochs: float
    token_capacity: float
    """The tokens that could be trained on in the whole time. The other steps scale with this."""
    has_english: bool
    """Whether the user gave English text to replay."""

    @property
    def is_data_limited(self) -> bool:
        """Whether the amount of data, and not the time, sets the length of the run."""
        return self.epochs >= EPOCHS - 1e-9

    @property
    def is_very_short(self) -> bool:
        """Whether time cuts the run so short that replay cannot repair its drift from the base."""
        return not self.is_data_limited and self.tokens < _SHORT_RUN_TOKENS

    @property
    def is_short_cpu_run(self) -> bool:
        """Whether the run is too short, on too small a model, to teach translation or knowledge.

        Its time then goes to text and replies, in small batches, and it is scored on little.
        """
        return self.is_very_short and device_kind() == "cpu"

    @property
    def short_run_learning_rate(self) -> float:
        """The learning rate of a short run on a CPU. The best one falls as the run gets longer."""
        return min(0.0035, 0.75 / math.sqrt(self.tokens))

    @property
    def teacher_context(self) -> int:
        """The sequence length for training on a teacher's conversations."""
        return min(_TEACHER_CONTEXT, self.max_context)

    @property
    def exports_4_bit(self) -> bool:
        """Whether there is time for a 4-bit file's importance matrix and scores."""
        return device_kind() == "cuda" or self.token_capacity > 2e6

    @property
    def replay_tokens(self) -> float:
        """The number of tokens that will be replayed."""
        share: float = Train.model_fields["replay_share"].default
        return self.tokens * share / (1 - share)

    @property
    def downloads_english(self) -> bool:
        """Whether more English is needed than the base should generate."""
        return not self.has_english and self.replay_tokens / _REPLAY_EPOCHS > _MAX_GENERATED_TOKENS

    @property
    def reply_tokens(self) -> int:
        """The longest reply that the base generates. With its request, it must fit the context."""
        return min(192, self.context // 2)

    @property
    def generated_replies(self) -> int:
        """The number of conversations that `rehearse` writes, and also of texts."""
        affordable = min(_MAX_GENERATED_FRACTION * self.token_capacity, _MAX_GENERATED_TOKENS)
        count = min(self.replay_tokens / _GENERATED_EPOCHS, affordable) / (2 * self.reply_tokens)
        return int(float(f"{max(count, 40):.2g}"))

    def needs_more_conversations(self, language: LanguageInventory) -> bool:
        """Return whether a language has too few conversations to learn to reply from.

        A model that is trained only on translations and questions echoes a user's statement. So
        question headings count as conversations only in a run too short to teach translation.
        """
        if self.is_short_cpu_run:
            size, wanted = language.conversation_bytes + language.question_bytes, self.tokens / 3
        else:
            size, wanted = language.conversation_bytes, self.tokens / 10
        return size < min(_MIN_CONVERSATION_BYTES, wanted)

    def scaled(self, tokens_per_item: float, maximum: int, minimum: int = 20) -> int:
        """Return one item for each `tokens_per_item` of capacity, to two significant figures."""
        count = min(max(minimum, self.token_capacity / tokens_per_item), maximum)
        return int(float(f"{count:.2g}"))


def make_budget(
    languages: list[LanguageInventory],
    base: Base,
    hours: float | None,
    has_english: bool,
    scale: float = 1,
) -> Budget:
    """Size the steps for `hours`. A `scale` below 1 shrinks them, for a recipe that overruns."""
    hours = hours or _DEFAULT_HOURS[device_kind()]
    capacity = scale * hours * 3600 / base.seconds_per_token
    one_epoch = max(1, sum(epoch_tokens(language, base.model) for language in languages))
    tokens = min(EPOCHS * one_epoch, _TRAINING_TIME_FRACTION[device_kind()] * capacity)
    return Budget(
        machine=describe_machine(base.workers),
        hours=hours,
        base=base.name,
        is_chat=base.model.is_chat,
        trains_all_weights=base.trains_all_weights,
        quantization_flag=base.quantization_flag,
        context=base.context,
        max_context=base.model.context_length or _UNLIMITED_CONTEXT,
        tokens=max(tokens, 20 * base.context * len(languages)),
        epochs=tokens / one_epoch,
        token_capacity=capacity,
        has_english=has_english,
    )


def epoch_tokens(language: LanguageInventory, model: ModelInfo) -> float:
    """Estimate the tokens in one epoch of a language's text, pairs and conversations."""
    pairs = language.pairs + language.words
    # Documents that are yet to be aligned will become many pairs each.
    rows = max(pairs.rows, pairs.bytes / _BYTES_PER_PAIR)
    one_side = replace(pairs, bytes=pairs.bytes / 2, rows=rows)
    conversations = (language.conversation_bytes + language.question_bytes) / _BYTES_PER_TOKEN
    tokens = model.count_tokens(language.text) + pair_tokens(model, one_side) + conversations
    return tokens * (1 - language.test_fraction)


def choose_base(name: str | None, workers: int | None = None, has_teacher: bool = False) -> Base:
    """Return the named base, or else the best one that fits this machine."""
    *preferred, last = (name,) if name else BASES[device_kind()]
    for candidate in preferred:
        try:
            return _check_base(candidate, workers, has_teacher)
        except UserError as error:
            print_status(f"Skipping {candidate}: {error}")
    return _check_base(last, workers, has_teacher)


def _check_base(name: str, workers: int | None, has_teacher: bool) -> Base:
    """Describe a base, or raise `UserError` if a step of the recipe would not fit with it."""
    model = read_model_info(find_source(name, Role.MODEL, hashed=False))
    if not model.sizes:
        raise UserError(f"{name} is a tokenizer, not a model. Give a model as --base.")
    forecast_inference(model.sizes, workers, 0)  # This refuses a model that cannot run here.
    check_export_fits(name, model.sizes)
    limit = model.context_length or _UNLIMITED_CONTEXT
    context = min(_CONTEXT_LENGTH[device_kind()], limit)
    tokens = _TYPICAL_RUN_TOKENS[device_kind()]
    step = Train(
        corpus="text", replay="text", base=name, tokens=tokens, context=context, workers=workers
    )
    longest = min(_TEACHER_CONTEXT, limit) if has_teacher else context
    step = step.model_copy(update=_method_that_fits(step, model, longest))
    seconds = estimate_throughput(step, model.sizes, tokens).seconds_per_token
    return Base(
        name,
        model,
        context,
        seconds * replay_cost_factor(step),
        not step.is_lora(),
        workers,
        next((flag for flag in _QUANTIZATION_FLAGS if getattr(step, flag)), None),
    )


def _method_that_fits(step: Train, model: ModelInfo, context: int) -> dict[str, Any]:
    """Return the settings of the most exact way to train that fits, or raise `UserError`."""
    sizes = model.known_sizes()
    methods: list[dict[str, Any]] = [{}]
    if device_kind() == "cuda":
        methods += [{flag: True} for flag in _QUANTIZATION_FLAGS]
        if sizes.parameters <= _MAX_FULL_PARAMETERS:
            methods.insert(0, {"method": "full"})
    if model.is_extended or not model.is_chat:  # It will get new tokens, or a chat template's.
        step = with_trained_embeddings(step)

    def check(method: dict[str, Any]) -> dict[str, Any]:
        check_fits(sizes, step.model_copy(update=method | {"context": context}), 1)
        return method

    for method in methods[:-1]:
        with suppress(UserError):
            return check(method)
    return check(methods[-1])
