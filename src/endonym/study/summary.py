"""What a study comes to: a sentence, a table and a plot."""

from typing import Any

from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Plot, Point, Series, Table
from endonym.study.base import Study
from endonym.study.results import BASE, Gap, Results
from endonym.study.steps import Repetition

_WORTH_IT = 0.01  # of the bits per byte


def matched_arms(study: Study, job: Job) -> Outcome:
    found = Results(study, job)
    return outcome_of(found, who_won(found), trade(found) if found.english else side_by_side(found))


def repetition(study: Repetition, job: Job) -> Outcome:
    found = Results(study, job)
    bits = found.language

    def gains(arm: str, later: str) -> bool:
        gap = bits.gap(later, arm)
        return -gap.value > max(gap.margin, _WORTH_IT * bits.mean(arm))

    arms = found.arms
    last = next(a for at, a in enumerate(arms) if not any(gains(a, b) for b in arms[at + 1 :]))
    stops = f"The gain stops at {last}: no longer run is clearly 1% better."
    told = f"The gain has not stopped by {last}." if last == arms[-1] else stops
    points = [point(found, arm, epochs) for arm, epochs in zip(arms, study.epochs, strict=True)]
    series = [Series(name="", points=points, joined=True)]
    plot = Plot(x="epochs", y=bits.label, series=series, logarithmic=True)
    outcome = outcome_of(found, f"{who_won(found)} {told}", plot)
    outcome.results["gain_stops"] = None if last == arms[-1] else study.epochs[arms.index(last)]
    return outcome


def who_won(found: Results) -> str:
    bits = found.language
    best, second, *_ = sorted(found.arms, key=bits.mean)
    gap = bits.gap(second, best)
    told = (
        f"'{best}' won with {bits.mean(best):.3f} bits per byte, {gap.value:.3f} ahead of "
        f"'{second}'. {against_chance(gap, found.seeds)}"
    )
    if BASE in found.rows and bits.mean(BASE) <= bits.mean(best):
        told += f" No arm beat the base's {bits.mean(BASE):.3f}."
    if (english := found.english) and (kept := min(found.arms, key=english.mean)) != best:
        told += f" In English, '{kept}' is ahead of it by {str(english.gap(best, kept))[1:]}."
    return told


def against_chance(gap: Gap, seeds: int) -> str:
    if seeds == 1:
        return "One seed shows no spread, so the gap may be chance."
    spread = f"the spread between seeds (±{gap.seeds:.3f})"
    if abs(gap.value) <= gap.seeds:
        return f"The gap is within {spread}, so it may be chance."
    if abs(gap.value) <= gap.margin:
        return f"The gap exceeds {spread}, but the test text is too short to be sure of it."
    return f"The gap exceeds {spread}."


def outcome_of(found: Results, summary: str, plot: Plot, **more: dict[str, Any]) -> Outcome:
    """`more` are further columns, by arm."""
    measures = [found.language, *filter(None, [found.english]), *found.others]
    first, columns, rows = found.rows[0], ["arm", "tokens"], []
    for measure in measures:
        columns += [measure.label, "change"]
    for arm in found.rows:
        row: list[Any] = [arm, None if arm == BASE else found.fact(arm, "tokens")]
        for measure in measures:
            row += [measure.mean(arm), None if arm == first else str(measure.gap(arm, first))]
        rows.append(row + [column.get(arm) for column in more.values()])
    columns += [name.replace("_", " ") for name in more]
    over = "seeds and items" if found.seeds > 1 else "items alone"
    title = f"Means of {found.seeds} seeds, and the change from {first} (95% over {over})"
    values = {arm: {m.label: m.values(arm).tolist() for m in measures} for arm in found.rows}
    return Outcome(
        summary=summary,
        tables=[Table(title=title, columns=columns, rows=rows)],
        plots=[plot],
        results={"best": min(found.arms, key=found.language.mean), "arms": values},
    )


def point(found: Results, arm: str, x: float) -> Point:
    return Point(x=x, y=found.language.mean(arm), y_margin=found.language.margin(arm))


def side_by_side(found: Results) -> Plot:
    series = [Series(name="", points=[point(found, arm, at) for at, arm in enumerate(found.rows)])]
    return Plot(x="", y=found.language.label, series=series, names=found.rows)


def trade(found: Results) -> Plot:
    assert found.english
    first, *others = found.rows
    series = [Series(name=first, points=[Point(x=0, y=0)])]
    for arm in others:
        lost, gained = found.english.gap(arm, first), found.language.gap(first, arm)
        at = Point(x=lost.value, y=gained.value, x_margin=lost.margin, y_margin=gained.margin)
        series.append(Series(name=arm, points=[at]))
    return Plot(x="bits per byte lost in English", y="bits per byte gained", series=series)
