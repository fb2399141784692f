"""Summarises a comparison: each model's gains and regressions, and a ranking of the models."""

from statistics import fmean
from typing import Any

from endonym.data.scores import MetricComparison, ScoreChange
from endonym.pipeline.manifest import Table


def summarize_comparison(
    models: list[str], comparisons: list[MetricComparison]
) -> tuple[str, list[Table], list[str]]:
    """Return a summary line, the tables, and a warning for each regression.

    The first of `models` is the baseline.
    """
    regressions = [
        f"{change.model} is worse on {comparison.label()}: {comparison.metric} went from "
        f"{comparison.changes[0].score.value:.3f} to {change.score.value:.3f}."
        for comparison in comparisons
        for change in comparison.changes
        if change.verdict == "worse"
    ]
    headlines = [comparison for comparison in comparisons if comparison.headline]
    changes = [change for comparison in headlines for change in comparison.changes]
    records = []
    for model in models[1:]:
        verdicts = [change.verdict for change in changes if change.model == model]
        records.append(
            f"{model} is better on {verdicts.count('better')} and worse on "
            f"{verdicts.count('worse')} of {len(verdicts)} tasks"
        )
    tables = [_changes_table(models[0], comparisons), *_ranking_tables(models, headlines)]
    return f"against {models[0]}, {'; '.join(records)}", tables, regressions


def _changes_table(baseline: str, comparisons: list[MetricComparison]) -> Table:
    rows: list[list[Any]] = []
    for comparison in comparisons:
        for i, change in enumerate(comparison.changes):
            labels, figures = ["", ""], ["", ""]
            if i == 0:
                labels = [comparison.label(), change.score.label(comparison.metric)]
            if change.difference:
                figures = [f"{change.difference.value:+.3f}", change.difference.span("+")]
            rows.append([*labels, change.model, change.score.value, *figures, change.verdict])
    columns = ["task", "metric", "model", "score", "change", "paired 95% interval", ""]
    return Table(title=f"Against {baseline} (↓: lower is better)", columns=columns, rows=rows)


def _ranking_tables(models: list[str], headlines: list[MetricComparison]) -> list[Table]:
    """Rank the models on the tasks that they all have, to help with choosing a base model.

    English tasks are left out, unless there are no others. There is no table if no task is common.
    """
    common = [task for task in headlines if len(task.changes) == len(models)]
    common = [task for task in common if task.language != "eng"] or common
    if not common:
        return []
    # Only accuracies and other scores from 0 (worst) to 1 (best) can be averaged across tasks.
    averaged = [task for task in common if task.changes[0].score.scale == "share"]
    rows: list[list[Any]] = [
        [
            model,
            fmean(_rank(task.changes[i], task.changes) for task in common),
            fmean(task.changes[i].score.value for task in averaged) if averaged else None,
        ]
        for i, model in enumerate(models)
    ]
    rows.sort(key=lambda row: row[1])
    title = f"Ranking on {len(common)} tasks, of which {len(averaged)} count in the mean score"
    return [Table(title=title, columns=["model", "mean rank", "mean score"], rows=rows)]


def _rank(change: ScoreChange, changes: list[ScoreChange]) -> float:
    """Return a model's rank on one task, where 1 is best. Tied models get their mean rank."""
    sign = -1 if change.score.lower_is_better else 1
    leads = [sign * (other.score.value - change.score.value) for other in changes]
    return sum(lead > 0 for lead in leads) + (leads.count(0) + 1) / 2
