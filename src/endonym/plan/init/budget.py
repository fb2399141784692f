"""Chooses a base for this machine, and shares the hours out between the steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from endonym.model.device import device_kind
from endonym.pipeline.errors import UserError
from endonym.pipeline.progress import say
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.plan import throughput as machine
from endonym.plan.init.inventory import Holding
from endonym.plan.model_info import Model
from endonym.plan.text_stats import Text
from endonym.plan.training_forecasts import pace_of
from endonym.train.engine.memory import room_for
from endonym.train.steps import Train

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASES = {
    "cuda": (
        "google/gemma-4-E4B-it",
        "google/gemma-4-E2B-it",
        "Qwen/Qwen3-1.7B",
        "Qwen/Qwen3-0.6B",
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        SMALLEST,
    ),
    "cpu": (SMALLEST,),
}
"""The best first. Each is a chat model under Apache-2.0."""
EPOCHS, MOST_EPOCHS, REPLAY = 3, 4, 0.15
_HOURS, _CONTEXT = {"cuda": 24, "cpu": 0.3}, {"cuda": 2048, "cpu": 256}
_USUAL_TOKENS = {"cuda": 10**8, "cpu": 10**6}
_ADAPTING = 0.5  # of the time
_MOST_REHEARSED, _REHEARSED_ROW = 2_000_000, 120  # tokens


class Base(NamedTuple):
    """The model to adapt, and how it trains on this machine."""

    name: str
    model: Model
    context: int
    seconds_per_token: float


@dataclass(frozen=True)
class Budget:
    machine: str
    hours: float
    base: str
    is_chat: bool
    context: int
    longest: int
    """The most tokens that the base reads."""
    reads_all: bool
    """Whether the text sets the length of the run, and not the hours."""
    tokens: float
    weights: list[float]
    """Of each language, and then of English."""
    epochs: list[float]
    effort: float
    """The tokens that could be trained on in all the hours. Other steps take shares of it."""
    has_english: bool

    @property
    def exports_4_bit(self) -> bool:
        """Whether there is time for a 4-bit file's importance matrix and scores."""
        return device_kind() == "cuda" or self.effort > 2e6

    @property
    def replayed(self) -> float:
        return self.tokens * self.weights[-1]

    @property
    def rehearsed(self) -> int:
        """Replies for the base to write: as its replay too, unless there is other English."""
        as_replay = not self.has_english and not self.fetches_english
        return round(max(2 * self.english_chats, as_replay * self.replayed / _REHEARSED_ROW))

    @property
    def english_chats(self) -> int:
        return self.scaled(8000, 1000)

    @property
    def fetches_english(self) -> bool:
        return not self.has_english and self.replayed > _MOST_REHEARSED

    def scaled(self, tokens_each: float, most: int, least: int = 20) -> int:
        """A count that grows with the hours."""
        return int(float(f"{min(max(least, self.effort / tokens_each), most):.2g}"))


def budget_for(
    found: list[Holding], base: Base, hours: float | None, english: Text | None, scale: float = 1
) -> Budget:
    """Size the steps for `hours`. A `scale` below 1 shrinks them, for a recipe that overruns."""
    hours = hours or _HOURS[device_kind()]
    name, model, context, each = base
    effort = scale * hours * 3600 / each
    unique = np.array([model.tokens_in(one.text) * (1 - one.held_share) for one in found])
    own = min(EPOCHS * unique.sum(), _ADAPTING * effort * (1 - REPLAY))
    shares = balanced(unique, own)
    have = model.tokens_in(english) if english and english.sample else np.inf
    if have * MOST_EPOCHS < (wanted := own * REPLAY / (1 - REPLAY)):
        raise UserError(
            f"The English has about {have:,.0f} tokens, and {wanted:,.0f} are to be replayed, so "
            "it would be memorised. Give more, or leave --english out."
        )
    return Budget(
        machine=machine.in_words(),
        hours=hours,
        base=name,
        is_chat=model.is_chat,
        context=context,
        longest=model.context or 2**20,
        reads_all=own == EPOCHS * unique.sum(),
        tokens=max(own / (1 - REPLAY), 20 * context * len(found)),
        weights=[*(float(f"{share * (1 - REPLAY):.2g}") for share in shares), REPLAY],
        epochs=(shares * own / unique).tolist(),
        effort=effort,
        has_english=bool(english),
    )


def balanced(unique: np.ndarray, tokens: float) -> np.ndarray:
    """Shares by the square root of each language's size, with none read too often."""
    most, shares = MOST_EPOCHS * unique / tokens, np.sqrt(unique)
    for _ in unique:
        shares, full = shares / shares.sum(), shares / shares.sum() >= most - 1e-12
        if full.any() and not full.all():
            shares = np.where(full, most, shares * (1 - most[full].sum()) / shares[~full].sum())
    return shares / shares.sum()


def choose_base(given: str | None) -> Base:
    """Return the given base, or else the best one that fits this machine."""
    names = (given,) if given else BASES[device_kind()]
    for name in names:
        try:
            model = Model.of(find_source(name, Role.MODEL, hashed=False))
            if not model.sizes:
                raise UserError(f"{name} is a tokenizer, and no model.")
            context = min(_CONTEXT[device_kind()], model.context or 2**20)
            tokens = _USUAL_TOKENS[device_kind()]
            step = Train(corpus="text", base=name, tokens=tokens, context=context)
            if 2.2 * model.sizes.parameters > room_for(step, 1):  # eval loads it whole
                raise UserError(f"{name} is too large to be scored here.")
            return Base(name, model, context, pace_of(step, model.sizes, tokens).seconds)
        except UserError as error:
            if name == names[-1]:
                raise
            say(f"Passing over {name}: {error}")
    raise AssertionError
