"""Reads evaluations, and pools those of the same model into one column of a comparison."""

from dataclasses import dataclass, field
from typing import Any

from endonym.data.scores import FAILURE_LABELS, TaskScores, read_evaluation
from endonym.evaluate.statistics import ItemStatistics, item_statistics
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source, distinct_names


@dataclass
class TaskResult:
    """One model's results on one task, from one evaluation or from several with different seeds."""

    name: str
    scores: TaskScores
    rows: list[dict[str, Any]]
    """The rows of `items.jsonl`, each with the index of its evaluation as `run`."""
    seeds: set[int]

    def statistics(self, metric: str) -> ItemStatistics:
        """Return a metric's statistics for each item, added up over the evaluations."""
        totals: ItemStatistics = {}
        for run in {row["run"] for row in self.rows}:
            rows = (row for row in self.rows if row["run"] == run)
            for item_id, values in item_statistics(rows, metric).items():
                totals[item_id] = totals.get(item_id, 0) + values
        return totals

    def settings(self) -> dict[str, Any]:
        """Return the conditions under which the task was scored, except for the seeds."""
        return {key: value for key, value in self.scores.conditions.items() if key != "seeds"}


@dataclass
class ModelColumn:
    """All of one model's results."""

    name: str
    folder: str
    model: tuple[str | None, str | None]
    """The model's digest and dtype."""
    results: dict[str, TaskResult] = field(default_factory=dict)
    """The results, keyed by the digest of each task's items."""

    def can_merge(self, other: "ModelColumn") -> bool:
        """Return whether `other` has the same model and settings, with new tasks or new seeds."""
        if self.model != other.model or self.model[0] is None:
            return False
        common = [
            (self.results[key], other.results[key]) for key in other.results if key in self.results
        ]
        has_new_tasks = len(common) < len(other.results)
        has_new_seeds = any(not a.seeds & b.seeds for a, b in common)
        has_same_settings = all(a.settings() == b.settings() for a, b in common)
        return (has_new_tasks or has_new_seeds) and has_same_settings

    def merge(self, other: "ModelColumn") -> None:
        """Add the tasks and the seeds of `other` that this column does not have yet."""
        for key, new in other.results.items():
            if key not in self.results:
                self.results[key] = new
                continue
            result = self.results[key]
            result.rows += [
                row for row in new.rows if row.get("sample", min(new.seeds)) not in result.seeds
            ]
            if not result.seeds & new.seeds:
                for name in ("replies", "failed", *FAILURE_LABELS):
                    if name in result.scores.counts:
                        result.scores.counts[name] += new.scores.counts.get(name, 0)
            result.seeds |= new.seeds


def read_columns(sources: list[Source]) -> list[ModelColumn]:
    """Read the folders that `eval` wrote, and return a uniquely named column for each model."""
    columns: list[ModelColumn] = []
    for run, (source, folder) in enumerate(zip(sources, distinct_names(sources), strict=True)):
        new = _read_column(source, folder, run)
        if existing := next((column for column in columns if column.can_merge(new)), None):
            existing.merge(new)
        else:
            columns.append(new)
    names = [column.name for column in columns]
    for column in columns:
        if names.count(column.name) > 1:
            column.name = f"{column.name} ({column.folder})"
    return columns


def _read_column(source: Source, folder: str, run: int) -> ModelColumn:
    if not source.manifest or source.manifest.kind != "eval":
        raise UserError(
            f"{source.name} is not a folder that eval wrote. Run eval on each model first."
        )
    evaluation, rows_by_task = read_evaluation(source.path)
    column = ModelColumn(evaluation.model, folder, (evaluation.model_digest, evaluation.dtype))
    for name, scores in evaluation.tasks.items():
        rows = [row | {"run": run} for row in rows_by_task[name]]
        if scores.kind == "bits":
            # The same texts may have other ids in another evaluation, so pair them by position.
            rows = [row | {"id": str(i)} for i, row in enumerate(rows)]
            scores.conditions.setdefault("context", evaluation.context)
        seeds = set(scores.conditions.get("seeds", [0]))
        column.results[scores.items_digest] = TaskResult(name, scores, rows, seeds)
    return column
