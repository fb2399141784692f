"""The studies, as users see them."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, PositiveFloat

from endonym.corpus.steps import Sample
from endonym.pipeline.step import (
    Count,
    OptionalCount,
    OptionalInputs,
    OutputType,
    Words,
)
from endonym.study.base import Arm, Bench, Fields, Study, declared
from endonym.tokenizer.steps import ExtendTokenizer, Start
from endonym.train.engine.hyperparams import with_embeddings
from endonym.train.steps import Share

if TYPE_CHECKING:
    from endonym.pipeline.job import Job
    from endonym.pipeline.manifest import Outcome

FEWEST_RUNGS = 4
_ASCENDING = AfterValidator(lambda values: tuple(sorted(set(values))))


class MatchedArms(Study):
    """Swap any settings or streams with all else equal, and see what is gained and lost."""

    kind = "study arms"
    output_type = OutputType.STUDY

    arms: dict[str, Fields] = Field(default_factory=dict)
    """Each arm's own settings of train, as in arms.replay.weights = [0.8, 0.2]."""
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Values to try in every arm, as in vary.learning_rate = [2e-4, 8e-4]."""

    def scores_base(self) -> bool:
        return super().scores_base() and not any(
            "base" in s for s in (self.vary, *self.arms.values())
        )

    def arms_on(self, bench: Bench) -> list[Arm]:
        found = []
        for (name, own), *values in product((self.arms or {"": {}}).items(), *self.vary.values()):
            varied = dict(zip(self.vary, values, strict=True))
            if twice := (own.keys() & varied.keys()) | ({"seed"} & {*own, *varied}):
                raise ValueError(f"{min(twice)} is set twice. Seeds are set by seeds alone.")
            words = [name, *(f"{key} {_brief(value)}" for key, value in varied.items())]
            found.append(Arm(", ".join(filter(None, words)), own | varied))
        return found

    def sum_up(self, job: Job) -> Outcome:
        from endonym.study.summary import matched_arms

        return matched_arms(self, job)


class Corpora(Study):
    """Train on each corpus and on their unions, at one size and one budget."""

    kind = "study corpora"
    output_type = OutputType.STUDY

    corpora: Annotated[dict[str, Words], Field(min_length=2)]
    """Each by its name, as in corpora.news = "@news"."""
    unions: tuple[Annotated[tuple[str, ...], Field(min_length=2)], ...] | None = None
    """Lists of those names. Each gives an equal part. The default is one union of all."""
    size: OptionalCount = None
    """Bytes of text in every arm. The default is all that the smallest corpus has."""

    def own(self) -> set[str]:
        return {"corpus", "weights", "epochs"}

    def arms_on(self, bench: Bench) -> list[Arm]:
        clean = {name: bench.clean(*corpus) for name, corpus in self.corpora.items()}
        amount = {"size": self.size} if self.size else {"like": list(clean.values())}
        unions = [tuple(clean)] if self.unions is None else self.unions
        for name in {name for union in unions for name in union} - clean.keys():
            raise ValueError(f"there is no corpus '{name}' for a union.")

        def part(name: str, count: int) -> str:
            step = Sample(corpus=clean[name], share=1 / count, **amount)
            return bench.add(f"sample {name} 1of{count}", step)

        groups = [*((name,) for name in clean), *unions]
        return [Arm(" + ".join(g), {"corpus": [part(n, len(g)) for n in g]}) for g in groups]

    def sum_up(self, job: Job) -> Outcome:
        from endonym.study.summary import matched_arms

        return matched_arms(self, job)


class Repetition(Study):
    """Read one corpus more and more often, and find where the gain stops."""

    kind = "study repetition"
    output_type = OutputType.STUDY

    epochs: Annotated[tuple[PositiveFloat, ...], _ASCENDING] = (1, 2, 4, 8, 16)
    """Each is a run of its own, with its own schedule."""

    def own(self) -> set[str]:
        return {"epochs", "tokens", "flops", "max_epochs"}

    def arms_on(self, bench: Bench) -> list[Arm]:
        return [Arm(f"{n:g} epoch{'s' * (n != 1)}", {"epochs": n}) for n in self.epochs]

    def sum_up(self, job: Job) -> Outcome:
        from endonym.study.summary import repetition

        return repetition(self, job)


class Ladder(Study):
    """Fit bits per byte to the size of small models, and predict a larger one."""

    kind = "study ladder"
    output_type = OutputType.STUDY

    sizes: Annotated[tuple[Count, ...], _ASCENDING]
    """The rungs, in parameters: four or more, as in ["1m", "2m", "4m", "8m"]."""
    predict: Count
    """A larger size, which is left out of the fit."""
    check: bool = True
    """Train that size too, and see how near the prediction came."""
    tokens_a_parameter: PositiveFloat | None = None
    """Give each size its own budget, in place of train.tokens."""

    def own(self) -> set[str]:
        return {"size", "base"}

    def arms_on(self, bench: Bench) -> list[Arm]:
        if len(self.sizes) < FEWEST_RUNGS:
            raise ValueError(
                f"the law has 3 numbers to fit, so {len(self.sizes)} sizes leave nothing to "
                f"judge the fit by. Give {FEWEST_RUNGS} or more."
            )
        if self.predict <= self.sizes[-1]:
            raise ValueError(f"predict is {self.predict:,}, and must be above {self.sizes[-1]:,}.")
        # The law is for fresh text, and past four epochs repeats are worth clearly less.
        limit = {} if self.train.keys() & {"epochs", "max_epochs"} else {"max_epochs": 4}
        arms = []
        for size in (*self.sizes, *[self.predict] * self.check):
            own = {"tokens": round(n * size)} if (n := self.tokens_a_parameter) else {}
            arms.append(Arm(f"{size / 1e6:g}m", {"size": size, **limit, **own}))
        return arms

    def sum_up(self, job: Job) -> Outcome:
        from endonym.study.scaling_law import ladder

        return ladder(self, job)


class Tokenizers(Study):
    """Adapt a base with its stock tokenizer and with an extended one, at equal compute."""

    kind = "study tokenizers"
    output_type = OutputType.STUDY

    add: Count = 4096
    """How many tokens to add."""
    replayed: OptionalInputs = ()
    """Those of train.corpus that are English. They give no new tokens, and keep their ids."""
    starts: Annotated[tuple[Start, ...], Field(min_length=1)] = ("mean", "fitted")
    """The ways to start the new rows, each an arm."""
    embeddings_first: Share = 0.2
    """The last of those is also tried with only the embeddings training for this share."""

    def own(self) -> set[str]:
        return {"tokens", "epochs", "embeddings_first"}

    def arms_on(self, bench: Bench) -> list[Arm]:
        if "flops" not in self.train or "base" not in self.train:
            raise ValueError(
                "give train.base, and the compute as train.flops: for a token, about 5 times the "
                "parameters with LoRA and 6 times without."
            )
        stock = self.run_of(Arm("stock", {}))
        shared: Fields = {"embedding_rate": with_embeddings(stock).embedding_rate}
        if stray := set(self.replayed) - set(stock.corpus):
            raise ValueError(f"replayed names {min(stray)}, which is not in train.corpus.")
        texts = {
            "corpus": [bench.clean(one) for one in stock.corpus if one not in self.replayed],
            "english": list(map(bench.clean, self.replayed)),
        }
        arms = [Arm("stock", shared)]
        for start in self.starts:
            step = declared(
                ExtendTokenizer,
                start,
                {"base": stock.base, "add": self.add, "start": start, **texts},
            )
            arms.append(Arm(start, shared | {"base": bench.add(f"extended {start}", step)}))
        if self.embeddings_first:
            phase = arms[-1].settings | {"embeddings_first": self.embeddings_first}
            arms.append(Arm(f"{start}, embeddings first", phase))
        return arms

    def sum_up(self, job: Job) -> Outcome:
        from endonym.study.tokenizer_study import tokenizers

        return tokenizers(self, job)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_brief, value)) or "none"
    return Path(value).name if isinstance(value, str) and value[:1] != "@" else str(value)
