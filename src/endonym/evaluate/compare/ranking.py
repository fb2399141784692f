"""What a comparison comes to: gains, regressions, and which model is ahead."""

from statistics import fmean
from typing import Any

from endonym.data.scores import Change, Contrast
from endonym.pipeline.manifest import Table


def standings(models: list[str], contrasts: list[Contrast]) -> tuple[str, list[Table], list[str]]:
    """A sentence, the tables, and a warning for each regression."""
    rows: list[list[Any]] = []
    for contrast in contrasts:
        for at, change in enumerate(contrast.changes):
            names = ["", ""] if at else [contrast.label(), change.score.label(contrast.metric)]
            gap = change.difference
            moved = [f"{gap.value:+.3f}", gap.span("+")] if gap else ["", ""]
            rows.append([*names, change.model, change.score.value, *moved, change.verdict])
    columns = ["task", "metric", "model", "score", "change", "paired 95% interval", ""]
    side_by_side = Table(
        title=f"Against {models[0]} (↓: lower is better)", columns=columns, rows=rows
    )

    regressions = [
        f"{change.model} is worse on {contrast.label()}: {contrast.metric} went from "
        f"{contrast.changes[0].score.value:.3f} to {change.score.value:.3f}."
        for contrast in contrasts
        for change in contrast.changes
        if change.verdict == "worse"
    ]
    headlines = [contrast for contrast in contrasts if contrast.headline]
    told = [
        f"{model} is better on {_count(headlines, model, 'better')} and worse on "
        f"{_count(headlines, model, 'worse')} of {_count(headlines, model, None)} tasks"
        for model in models[1:]
    ]
    return (
        f"against {models[0]}, {'; '.join(told)}",
        [side_by_side, *_ranking(models, headlines)],
        regressions,
    )


def _count(contrasts: list[Contrast], model: str, verdict: str | None) -> int:
    changes = (change for contrast in contrasts for change in contrast.changes)
    return sum(change.model == model and verdict in (None, change.verdict) for change in changes)


def _ranking(models: list[str], headlines: list[Contrast]) -> list[Table]:
    """For choosing a base: by the tasks that all have, and without English if there are others."""
    common = [contrast for contrast in headlines if len(contrast.changes) == len(models)]
    common = [contrast for contrast in common if contrast.language != "eng"] or common
    if not common:
        return []
    shares = [contrast for contrast in common if contrast.changes[0].score.scale == "share"]
    rows: list[list[Any]] = [
        [
            model,
            fmean(_rank(contrast.changes[at], contrast.changes) for contrast in common),
            fmean(contrast.changes[at].score.value for contrast in shares) if shares else None,
        ]
        for at, model in enumerate(models)
    ]
    title = f"Ranking on {len(common)} tasks, of which {len(shares)} are scored as shares"
    rows.sort(key=lambda row: row[1])
    return [Table(title=title, columns=["model", "mean rank", "mean share"], rows=rows)]


def _rank(own: Change, changes: list[Change]) -> float:
    sign = -1 if own.score.lower_is_better else 1
    gaps = [sign * (other.score.value - own.score.value) for other in changes]
    return sum(gap > 0 for gap in gaps) + (gaps.count(0) + 1) / 2
