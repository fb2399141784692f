"""A scaling ladder: `bits = a * size^-b + c`, fitted to the rungs and tried on a larger size."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Plot, Point, Series
from endonym.study.results import Results
from endonym.study.steps import Ladder
from endonym.study.summary import outcome_of, point, who_won

_EXPONENTS = np.geomspace(0.005, 3, 4000)


class Law(NamedTuple):
    a: float
    b: float
    c: float
    low: float
    high: float
    """The 95% interval of the prediction."""

    def at(self, size: float) -> float:
        return float(self.a * size**-self.b + self.c)


def fit(sizes: np.ndarray, bits: np.ndarray, target: float, seeds: int) -> Law:
    """By least squares on every run, with c not below zero. For each b the rest is a line.

    The interval is the profile likelihood's, for the mean of `seeds` new runs of size `target`.
    """
    powers = (sizes / target) ** -_EXPONENTS[:, None]  # so that the prediction is a + c
    centred = powers - powers.mean(1, keepdims=True)
    slopes = centred @ bits / (centred**2).sum(1)
    floors = bits.mean() - slopes * powers.mean(1)
    slopes = np.where(floors < 0, powers @ bits / (powers**2).sum(1), slopes)
    floors = floors.clip(min=0)
    squares = ((slopes[:, None] * powers + floors[:, None] - bits) ** 2).sum(1)

    best, freedom = squares.argmin(), len(bits) - 3
    slack = squares[best] * (1 + stdtrit(freedom, 0.975) ** 2 / freedom) - squares
    leverage = 1 / seeds + 1 / len(bits) + (1 - powers.mean(1)) ** 2 / (centred**2).sum(1)
    likely = slack >= 0
    middle, reach = (slopes + floors)[likely], np.sqrt((slack * leverage)[likely])
    b = _EXPONENTS[best]
    found = slopes[best] * target**b, b, floors[best], min(middle - reach), max(middle + reach)
    return Law(*map(float, found))


def ladder(study: Ladder, job: Job) -> Outcome:
    found = Results(study, job)
    bits, rungs = found.language, found.arms[: len(study.sizes)]
    sizes = {arm: found.fact(arm, "trained_parameters") for arm in found.arms}
    target = sizes[found.arms[-1]] if study.check else study.predict
    each = np.repeat([float(sizes[arm]) for arm in rungs], study.seeds)
    law = fit(each, np.concatenate([bits.values(arm) for arm in rungs]), target, study.seeds)
    predicted, real = law.at(target), bits.mean(found.arms[-1])

    told = (
        f"{law.a:.4g} * N^-{law.b:.3f} + {law.c:.3f} predicts {predicted:.3f} bits per byte "
        f"({law.low:.3f} to {law.high:.3f}) for {target:,} parameters."
    )
    if study.check:
        where = "inside" if law.low <= real <= law.high else "outside"
        told += (
            f" It had {real:.3f}: {abs(predicted / real - 1):.2%} off, and {where} that interval."
        )
    curve = [Point(x=n, y=law.at(n)) for n in np.geomspace(each[0], target, 40)]
    reach = [Point(x=target, y=(law.low + law.high) / 2, y_margin=(law.high - law.low) / 2)]
    series = [
        Series(name="rungs", points=[point(found, arm, sizes[arm]) for arm in rungs]),
        Series(name="the law", points=curve, marked=False, joined=True),
        Series(name="predicted", points=reach, marked=False),
        *[Series(name="left out", points=[point(found, found.arms[-1], target)])] * study.check,
    ]
    plot = Plot(x="parameters", y=bits.label, series=series, logarithmic=True)
    by_law = {arm: law.at(size) for arm, size in sizes.items()}
    outcome = outcome_of(
        found, f"{told} {who_won(found)}", plot, parameters=sizes, by_the_law=by_law
    )
    outcome.results |= {"law": law._asdict(), "predicted": predicted}
    outcome.results["error"] = predicted / real - 1 if study.check else None
    if np.diff([bits.mean(arm) for arm in rungs]).max() >= 0:
        outcome.warnings.append(
            "A larger rung is no better than the one below it, so the law does not hold here. "
            "Give more tokens, or sizes that are further apart."
        )
    return outcome
