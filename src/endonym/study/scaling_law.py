"""`study ladder`: fit the scaling law `bits = a * size^-b + c`, and predict a larger model."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Plot, Point, Series, StepResult
from endonym.study.results import StudyResults
from endonym.study.steps import Ladder
from endonym.study.summary import build_summary, describe_winner, plot_point

_EXPONENTS = np.geomspace(0.005, 3, 4000)  # the grid of values of b


class ScalingLaw(NamedTuple):
    """A fitted law. `low` and `high` are the 95% interval of its prediction for the target size."""

    a: float
    b: float
    c: float
    low: float
    high: float

    def predict(self, size: float) -> float:
        """Return the bits per byte of a model with `size` parameters."""
        return float(self.a * size**-self.b + self.c)


def fit_scaling_law(sizes: np.ndarray, bits: np.ndarray, target: float, seeds: int) -> ScalingLaw:
    """Fit the law to every run's model size and bits per byte by least squares, with `c >= 0`.

    For a fixed b the law is linear in a and c, so it is solved exactly for each b on a grid. The
    interval is from the profile likelihood, for the mean of `seeds` new runs of size `target`.
    """
    # Sizes are relative to the target, so the prediction for it is slope + intercept.
    powers = (sizes / target) ** -_EXPONENTS[:, None]  # (exponents, runs)
    centred = powers - powers.mean(1, keepdims=True)
    slopes = centred @ bits / (centred**2).sum(1)
    intercepts = bits.mean() - slopes * powers.mean(1)
    # Where c would be negative, fit a line through the origin instead.
    slopes = np.where(intercepts < 0, powers @ bits / (powers**2).sum(1), slopes)
    intercepts = intercepts.clip(min=0)
    errors = ((slopes[:, None] * powers + intercepts[:, None] - bits) ** 2).sum(1)  # squared
    best = errors.argmin()

    # An exponent is plausible if its squared error is under the 95% limit. What is left of that
    # limit, the slack, sets how far its prediction can move. The interval covers all of them.
    dof = len(bits) - 3  # degrees of freedom
    slack = errors[best] * (1 + stdtrit(dof, 0.975) ** 2 / dof) - errors
    leverage = 1 / seeds + 1 / len(bits) + (1 - powers.mean(1)) ** 2 / (centred**2).sum(1)
    plausible = slack >= 0
    predictions = (slopes + intercepts)[plausible]
    margins = np.sqrt((slack * leverage)[plausible])
    return ScalingLaw(
        a=float(slopes[best] * target ** _EXPONENTS[best]),
        b=float(_EXPONENTS[best]),
        c=float(intercepts[best]),
        low=float(min(predictions - margins)),
        high=float(max(predictions + margins)),
    )


def summarize_scaling_law(study: Ladder, job: Job) -> StepResult:
    """Fit the law, and compare its prediction with the larger model, if that was trained."""
    results = StudyResults(study, job)
    bits = results.language
    fitted, largest = results.variants[: len(study.sizes)], results.variants[-1]
    sizes = {name: results.train_result(name, "trained_parameters") for name in results.variants}
    target = sizes[largest] if study.check else study.predict
    run_sizes = np.repeat([float(sizes[name]) for name in fitted], study.seeds)
    run_bits = np.concatenate([bits.values(name) for name in fitted])
    law = fit_scaling_law(run_sizes, run_bits, target, study.seeds)
    predicted = law.predict(target)

    sentence = (
        f"{law.a:.4g} * N^-{law.b:.3f} + {law.c:.3f} predicts {predicted:.3f} bits per byte "
        f"({law.low:.3f} to {law.high:.3f}) for {target:,} parameters."
    )
    curve = [Point(x=size, y=law.predict(size)) for size in np.geomspace(run_sizes[0], target, 40)]
    interval = Point(x=target, y=(law.low + law.high) / 2, y_margin=(law.high - law.low) / 2)
    measured = [plot_point(results, name, sizes[name]) for name in fitted]
    series = [
        Series(name="fitted sizes", points=measured),
        Series(name="scaling law", points=curve, marked=False, joined=True),
        Series(name="predicted", points=[interval], marked=False),
    ]
    error = None
    if study.check:
        actual = bits.mean(largest)
        error = predicted / actual - 1
        side = "inside" if law.low <= actual <= law.high else "outside"
        sentence += f" It had {actual:.3f}: {abs(error):.2%} off, and {side} that interval."
        series.append(Series(name="held-out size", points=[plot_point(results, largest, target)]))

    summary = build_summary(
        results,
        f"{sentence} {describe_winner(results)}",
        Plot(x="parameters", y=bits.label, series=series, logarithmic=True),
        parameters=sizes,
        by_the_law={name: law.predict(size) for name, size in sizes.items()},
    )
    summary.results |= {"law": law._asdict(), "predicted": predicted, "error": error}
    if np.diff([bits.mean(name) for name in fitted]).max() >= 0:
        summary.warnings.append(
            "One model size scored no better than the next smaller size, so the scaling law does "
            "not hold here. Train on more tokens, or choose sizes that are further apart."
        )
    return summary
