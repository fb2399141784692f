"""Summarise a study's results as a sentence, a table and a plot."""

from typing import Any

from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Plot, Point, Series, StepResult, Table
from endonym.study.base import Study
from endonym.study.results import BASE, ScoreDifference, StudyResults
from endonym.study.steps import Repetition

_MIN_RELATIVE_GAIN = 0.01  # in bits per byte, for more epochs to count as better


def summarize_variants(study: Study, job: Job) -> StepResult:
    """Name the best variant. With English text, plot what each gains against what it forgets."""
    results = StudyResults(study, job)
    plot = plot_gain_and_forgetting(results) if results.english else plot_scores(results)
    return build_summary(results, describe_winner(results), plot)


def summarize_repetition(study: Repetition, job: Job) -> StepResult:
    """Find the fewest epochs that no longer run clearly improves on."""
    results = StudyResults(study, job)
    bits, variants = results.language, results.variants

    def improves_on(longer: str, shorter: str) -> bool:
        change = bits.difference(longer, shorter)
        return -change.value > max(change.margin, _MIN_RELATIVE_GAIN * bits.mean(shorter))

    plateau = next(
        index
        for index, variant in enumerate(variants)
        if not any(improves_on(longer, variant) for longer in variants[index + 1 :])
    )
    still_improving = plateau == len(variants) - 1
    if still_improving:
        sentence = f"The gain has not stopped by {variants[plateau]}."
    else:
        sentence = f"The gain stops at {variants[plateau]}: no longer run is clearly 1% better."
    points = [
        plot_point(results, variant, epochs)
        for variant, epochs in zip(variants, study.epochs, strict=True)
    ]
    series = [Series(name="", points=points, joined=True)]
    plot = Plot(x="epochs", y=bits.label, series=series, logarithmic=True)
    summary = build_summary(results, f"{describe_winner(results)} {sentence}", plot)
    summary.results["gain_stops"] = None if still_improving else study.epochs[plateau]
    return summary


def describe_winner(results: StudyResults) -> str:
    """Say which variant is best, by how much, and whether the base or its English is better."""
    bits, english = results.language, results.english
    best, second, *_ = sorted(results.variants, key=bits.mean)
    lead = bits.difference(second, best)
    text = (
        f"'{best}' won with {bits.mean(best):.3f} bits per byte, {lead.value:.3f} ahead of "
        f"'{second}'. {describe_significance(lead, results.num_seeds)}"
    )
    if BASE in results.row_names and bits.mean(BASE) <= bits.mean(best):
        text += f" No arm beat the base's {bits.mean(BASE):.3f}."
    if english:
        best_in_english = min(results.variants, key=english.mean)
        if best_in_english != best:
            english_lead = str(english.difference(best, best_in_english)).removeprefix("+")
            text += f" In English, '{best_in_english}' is ahead of it by {english_lead}."
    return text


def describe_significance(difference: ScoreDifference, num_seeds: int) -> str:
    """Say whether a difference is larger than seeds and the choice of test items can explain."""
    if num_seeds == 1:
        return "One seed shows no spread, so the gap may be chance."
    spread = f"the spread between seeds (±{difference.seed_margin:.3f})"
    if abs(difference.value) <= difference.seed_margin:
        return f"The gap is within {spread}, so it may be chance."
    if abs(difference.value) <= difference.margin:
        return f"The gap exceeds {spread}, but the test text is too short to be sure of it."
    return f"The gap exceeds {spread}."


def build_summary(
    results: StudyResults, sentence: str, plot: Plot, **extra_columns: dict[str, Any]
) -> StepResult:
    """Return a study's result, with a table of each row's means and their change from the first.

    Each of `extra_columns` maps variants to values. Its name, with spaces, is the column's heading.
    """
    metrics = [results.language, *filter(None, [results.english]), *results.other_metrics]
    baseline = results.row_names[0]
    columns = ["arm", "tokens"]
    for metric in metrics:
        columns += [metric.label, "change"]
    columns += [name.replace("_", " ") for name in extra_columns]
    rows = []
    for name in results.row_names:
        row: list[Any] = [name, None if name == BASE else results.train_result(name, "tokens")]
        for metric in metrics:
            change = None if name == baseline else str(metric.difference(name, baseline))
            row += [metric.mean(name), change]
        rows.append(row + [column.get(name) for column in extra_columns.values()])
    sampled = "seeds and items" if results.num_seeds > 1 else "items alone"
    title = (
        f"Means of {results.num_seeds} seeds, and the change from {baseline} (95% over {sampled})"
    )
    scores_by_seed = {
        name: {metric.label: metric.values(name).tolist() for metric in metrics}
        for name in results.row_names
    }
    return StepResult(
        summary=sentence,
        tables=[Table(title=title, columns=columns, rows=rows)],
        plots=[plot],
        results={"best": min(results.variants, key=results.language.mean), "arms": scores_by_seed},
    )


def plot_point(results: StudyResults, variant: str, x: float) -> Point:
    """Return a variant's bits per byte as a point at `x`, with its margin over seeds."""
    bits = results.language
    return Point(x=x, y=bits.mean(variant), y_margin=bits.seed_margin(variant))


def plot_scores(results: StudyResults) -> Plot:
    """Plot the bits per byte of the base and each variant, side by side."""
    points = [plot_point(results, name, index) for index, name in enumerate(results.row_names)]
    series = [Series(name="", points=points)]
    return Plot(x="", y=results.language.label, series=series, names=results.row_names)


def plot_gain_and_forgetting(results: StudyResults) -> Plot:
    """Plot what each variant gains in the language against what it loses in English."""
    assert results.english
    baseline, *variants = results.row_names
    series = [Series(name=baseline, points=[Point(x=0, y=0)])]
    for variant in variants:
        lost = results.english.difference(variant, baseline)
        gained = results.language.difference(baseline, variant)
        point = Point(x=lost.value, y=gained.value, x_margin=lost.margin, y_margin=gained.margin)
        series.append(Series(name=variant, points=[point]))
    return Plot(x="bits per byte lost in English", y="bits per byte gained", series=series)
