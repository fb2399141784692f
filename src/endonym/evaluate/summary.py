"""The summary line and the tables that `eval` prints, and stores in its manifest."""

from typing import Any

from endonym.data.scores import FAILURE_LABELS, Evaluation, TaskScores
from endonym.pipeline.manifest import Table

# The keys of a task's `counts` that are shown beside its score, and their labels.
_COUNT_LABELS = FAILURE_LABELS | {
    "stopped": "stopped at the token limit",
    "unread": "with no answer found",
    "unjudged": "not rated by the judge",
    "judge_refused": "refused by the judge",
    "shortened": "with a truncated prompt",
    "skipped": "skipped",
}


def summary_line(evaluation: Evaluation, usage: dict[str, Any] | None) -> str:
    """Describe in one line the model, how it was run, and its API usage."""
    parts = [evaluation.model]
    if evaluation.dtype:
        parts[0] += f" in {evaluation.dtype}, with a context of {evaluation.context:,}"
    formats = {task.conditions.get("format") for task in evaluation.tasks.values()} - {None}
    parts += [f"replies in the {name} format" for name in formats]
    if usage:
        tokens = usage["tokens_in"] + usage["tokens_out"]
        parts.append(f"{usage['requests']:,} requests, {tokens:,} tokens")
        if usage["cost"] is not None:
            parts.append(f"a cost of {usage['cost']:.4g}")
    return "; ".join(parts)


def score_tables(scores: dict[str, TaskScores]) -> list[Table]:
    """Build the table of scores, then those of the English controls and of the groups, if any."""
    return [_main_table(scores), *_english_control_tables(scores), *_group_tables(scores)]


def _main_table(scores: dict[str, TaskScores]) -> Table:
    rows: list[list[Any]] = []
    for task_name, task in scores.items():
        for i, (name, metric) in enumerate(task.metrics.items()):
            # The task's name and notes appear only in its first row.
            label, notes = (task_name, _task_notes(task)) if i == 0 else ("", "")
            figures = [metric.count, metric.value, metric.span(), metric.chance, metric.majority]
            rows.append([label, metric.label(name), *figures, notes])
    columns = ["task", "metric", "items", "score", "95% interval", "chance", "majority", ""]
    return Table(title="Scores (↓ means that lower is better)", columns=columns, rows=rows)


def _task_notes(task: TaskScores) -> str:
    notes = [f"{task.conditions['shots']}-shot"] if task.conditions.get("shots") else []
    for key, label in _COUNT_LABELS.items():
        if count := task.counts.get(key):
            notes.append(f"{count:,} {label}")
    if task.trained_on:
        notes.append(f"{task.trained_on:,} trained on")
    return ", ".join(notes)


def _english_control_tables(scores: dict[str, TaskScores]) -> list[Table]:
    rows: list[list[Any]] = [
        [name, metric, difference.count, f"{difference.value:+.3f}", difference.span("+")]
        for name, task in scores.items()
        for metric, difference in task.against_english.items()
    ]
    if not rows:
        return []
    columns = ["task", "metric", "pairs", "difference", "95% interval"]
    return [Table(title="Against the same items in English", columns=columns, rows=rows)]


def _group_tables(scores: dict[str, TaskScores]) -> list[Table]:
    tables = []
    columns = ["group", "total", "items", "score", "95% interval"]
    for name, task in scores.items():
        for groups in task.groups:
            if len(groups) < 2:
                continue
            rows: list[list[Any]] = [
                [group, f"{score.value * score.count:.4g}", score.count, score.value, score.span()]
                for group, score in groups.items()
            ]
            headline = next(iter(task.metrics))
            tables.append(Table.truncated(f"{name}: {headline} by group", columns, rows))
    return tables
