"""Chooses a base model for this machine, and divides the user's time between the steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from endonym.forecast.model_info import ModelInfo
from endonym.forecast.text_stats import TextStats
from endonym.forecast.throughput import describe_machine
from endonym.model.device import device_kind
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import print_status
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.plan.init.inventory import LanguageInventory
from endonym.plan.read_model import read_model_info
from endonym.train.engine.memory import available_memory
from endonym.train.steps import Train
from endonym.train.throughput import estimate_throughput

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
EPOCHS, MAX_EPOCHS = 3, 4
REPLAY_FRACTION = 0.15
"""The fraction of the training tokens that are English."""

_DEFAULT_HOURS = {"cuda": 24, "cpu": 0.3}
_CONTEXT_LENGTH = {"cuda": 2048, "cpu": 256}
_UNLIMITED_CONTEXT = 2**20  # for a model that states no limit
_TYPICAL_RUN_TOKENS = {"cuda": 10**8, "cpu": 10**6}
_PRETRAINING_TIME_FRACTION = 0.5
_MAX_GENERATED_REPLAY_TOKENS = 2_000_000
_TOKENS_PER_GENERATED_REPLY = 120
_INFERENCE_BYTES_PER_PARAMETER = 2.2


class Base(NamedTuple):
    """The model to adapt, and how it trains on this machine."""

    name: str
    model: ModelInfo
    context: int
    seconds_per_token: float


@dataclass(frozen=True)
class Budget:
    """The sizes that the recipe's template is filled in with."""

    machine: str
    hours: float
    base: str
    is_chat: bool
    context: int
    max_context: int
    """The base's own limit, in tokens."""
    is_data_limited: bool
    """Whether the amount of text, and not the time, sets the length of the run."""
    tokens: float
    weights: list[float]
    """The mixing weight of each language, and then of English."""
    epochs: list[float]
    """The epochs of each language."""
    token_capacity: float
    """The tokens that could be trained on in the whole time. The other steps scale with this."""
    has_english: bool
    """Whether the user gave English text to replay."""

    @property
    def exports_4_bit(self) -> bool:
        """Whether there is time for a 4-bit file's importance matrix and scores."""
        return device_kind() == "cuda" or self.token_capacity > 2e6

    @property
    def replay_tokens(self) -> float:
        """The number of English tokens to train on."""
        return self.tokens * self.weights[-1]

    @property
    def downloads_english(self) -> bool:
        """Whether more English is needed than the base should generate."""
        return not self.has_english and self.replay_tokens > _MAX_GENERATED_REPLAY_TOKENS

    @property
    def english_conversations(self) -> int:
        """The number of the base's own conversations to fine-tune on."""
        return self.scaled(8000, 1000)

    @property
    def generated_replies(self) -> int:
        """The number of replies for `rehearse`: for SFT, and as replay if there is no other."""
        for_sft = 2 * self.english_conversations
        if self.has_english or self.downloads_english:
            return for_sft
        return round(max(for_sft, self.replay_tokens / _TOKENS_PER_GENERATED_REPLY))

    def scaled(self, tokens_per_item: float, maximum: int, minimum: int = 20) -> int:
        """Return one item for each `tokens_per_item` of capacity, to two significant figures."""
        count = min(max(minimum, self.token_capacity / tokens_per_item), maximum)
        return int(float(f"{count:.2g}"))


def make_budget(
    languages: list[LanguageInventory],
    base: Base,
    hours: float | None,
    english: TextStats | None,
    scale: float = 1,
) -> Budget:
    """Size the steps for `hours`. A `scale` below 1 shrinks them, for a recipe that overruns."""
    hours = hours or _DEFAULT_HOURS[device_kind()]
    model, capacity = base.model, scale * hours * 3600 / base.seconds_per_token
    unique_tokens = np.array(
        [model.count_tokens(language.text) * (1 - language.test_fraction) for language in languages]
    )
    data_limit = EPOCHS * unique_tokens.sum()
    language_tokens = min(data_limit, _PRETRAINING_TIME_FRACTION * capacity * (1 - REPLAY_FRACTION))
    fractions = balance_languages(unique_tokens, language_tokens)

    english_tokens = model.count_tokens(english) if english and english.sample else np.inf
    replay_tokens = language_tokens * REPLAY_FRACTION / (1 - REPLAY_FRACTION)
    if english_tokens * MAX_EPOCHS < replay_tokens:
        raise UserError(
            f"The English text has about {english_tokens:,.0f} tokens, but {replay_tokens:,.0f} "
            "are needed for replay, so the model would memorise it. Give more, or leave "
            "--english out."
        )
    weights = [float(f"{fraction * (1 - REPLAY_FRACTION):.2g}") for fraction in fractions]
    return Budget(
        machine=describe_machine(),
        hours=hours,
        base=base.name,
        is_chat=model.is_chat,
        context=base.context,
        max_context=model.context_length or _UNLIMITED_CONTEXT,
        is_data_limited=language_tokens == data_limit,
        tokens=max(language_tokens / (1 - REPLAY_FRACTION), 20 * base.context * len(languages)),
        weights=[*weights, REPLAY_FRACTION],
        epochs=(fractions * language_tokens / unique_tokens).tolist(),
        token_capacity=capacity,
        has_english=bool(english),
    )


def balance_languages(unique_tokens: np.ndarray, total_tokens: float) -> np.ndarray:
    """Return each language's fraction of the mix, in proportion to the square root of its size.

    This is temperature sampling, which upsamples small languages. A language that would exceed
    `MAX_EPOCHS` is capped there, and the others are scaled up to fill the rest.
    """
    caps, fractions = MAX_EPOCHS * unique_tokens / total_tokens, np.sqrt(unique_tokens)
    for _ in unique_tokens:  # each round may push another language over its cap
        fractions = fractions / fractions.sum()
        capped = fractions >= caps - 1e-12
        if capped.any() and not capped.all():
            scaled_up = fractions * (1 - caps[capped].sum()) / fractions[~capped].sum()
            fractions = np.where(capped, caps, scaled_up)
    return fractions / fractions.sum()


def choose_base(name: str | None) -> Base:
    """Return the named base, or else the best one that fits this machine."""
    *preferred, last = (name,) if name else BASES[device_kind()]
    for candidate in preferred:
        try:
            return _check_base(candidate)
        except UserError as error:
            print_status(f"Skipping {candidate}: {error}")
    return _check_base(last)


def _check_base(name: str) -> Base:
    """Describe a base, or raise `UserError` if it cannot be trained and evaluated here."""
    model = read_model_info(find_source(name, Role.MODEL, hashed=False))
    if not model.sizes:
        raise UserError(f"{name} is a tokenizer, not a model. Give a model as --base.")
    context = min(_CONTEXT_LENGTH[device_kind()], model.context_length or _UNLIMITED_CONTEXT)
    tokens = _TYPICAL_RUN_TOKENS[device_kind()]
    step = Train(corpus="text", base=name, tokens=tokens, context=context)
    if _INFERENCE_BYTES_PER_PARAMETER * model.sizes.parameters > available_memory(step, 1):
        raise UserError(f"{name} does not fit in memory for evaluation. Use a smaller --base.")
    throughput = estimate_throughput(step, model.sizes, tokens)
    return Base(name, model, context, throughput.seconds_per_token)
