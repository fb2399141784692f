"""Compare the scores of several models on the same items, for the report."""

from itertools import islice
from typing import Any, NamedTuple

from endonym.data.scores import (
    BITS_PER_BYTE,
    GRADING_VERSION,
    Evaluation,
    ExampleItem,
    Metric,
    MetricComparison,
    ScoreChange,
    TaskScores,
    comparison_notes,
)
from endonym.pipeline.lineage import LineageEntry
from endonym.pipeline.manifest import Table
from endonym.pipeline.step import OutputType
from endonym.release.provenance import evaluations_in, with_output


class TaskComparison(NamedTuple):
    """The scores of several models on one task. The first model is the baseline."""

    contrast: MetricComparison
    """The scores on the task's main metric."""
    others: list[MetricComparison]
    """The scores on its other metrics."""
    samples: list[dict[str, ExampleItem]]
    """A few items, each with every model's answer."""

    def bar_maximum(self) -> float:
        """Return the score at which a bar in the chart is full."""
        scores = [change.score for change in self.contrast.changes]
        highest = max(score.high or score.value for score in scores) or 1
        return {"bits": highest, "chrf": 100, "bleu": max(highest, 50)}.get(scores[0].scale, 1)


def compare_tasks(entries: list[LineageEntry]) -> list[TaskComparison]:
    """Return a comparison for each task that these steps scored.

    First come the paired comparisons that `compare` made, then the other evaluations side by side,
    and last each training run's validation scores at its start and end.
    """
    evaluations = _evaluations_in_training_order(entries)
    paired = [
        MetricComparison(**fields)
        for entry in with_output(entries, OutputType.COMPARISON)
        for fields in entry.manifest.results["contrasts"]
    ]
    paired_items = {contrast.items_digest for contrast in paired}
    unpaired = [
        contrast
        for contrast in _side_by_side(evaluations)
        if contrast.items_digest not in paired_items
    ]

    comparisons: list[TaskComparison] = []
    latest_by_items: dict[str, TaskComparison] = {}
    for contrast in [*paired, *unpaired, *_validation_contrasts(entries)]:
        if contrast.headline:
            samples = _sample_answers(evaluations, contrast.items_digest)
            comparisons.append(TaskComparison(contrast, [], samples))
            latest_by_items[contrast.items_digest] = comparisons[-1]
        else:
            latest_by_items[contrast.items_digest].others.append(contrast)
    return comparisons


def exported_files(entries: list[LineageEntry]) -> list[dict[str, Any]]:
    """Return the record of every GGUF file that these steps wrote."""
    exports = with_output(entries, OutputType.GGUF)
    return [file for entry in exports for file in entry.manifest.results["files"]]


def _evaluations_in_training_order(entries: list[LineageEntry]) -> list[Evaluation]:
    """Sort the evaluations by when their model was made. A base model from elsewhere is first."""
    models = with_output(entries, OutputType.TRAINED_MODEL, OutputType.MERGED_MODEL)
    names = [entry.name for entry in models] + [file["file"] for file in exported_files(entries)]

    def position(evaluation: Evaluation) -> int:
        return names.index(evaluation.model) if evaluation.model in names else -1

    return sorted(evaluations_in(entries), key=position)


def _side_by_side(evaluations: list[Evaluation]) -> list[MetricComparison]:
    """Group the scores on identical items by metric, with no paired test.

    Scores that were graded under older rules are left out where there are newer ones.
    """
    by_items: dict[str, list[tuple[str, str, TaskScores]]] = {}
    for evaluation in evaluations:
        for name, task in evaluation.tasks.items():
            by_items.setdefault(task.items_digest, []).append((name, evaluation.model, task))
    contrasts = []
    for items_digest, group in by_items.items():
        task_name, _, first_task = group[0]
        models = [(model, task) for _, model, task in group]
        metrics = dict.fromkeys(metric for _, task in models for metric in task.metrics)
        for index, metric in enumerate(metrics):
            scored = [(model, task) for model, task in models if metric in task.metrics]
            newest_grading = max(task.grading(metric) or 0 for _, task in scored)
            contrast = MetricComparison(
                task=task_name,
                language=first_task.language,
                items_digest=items_digest,
                metric=metric,
                headline=index == 0,
                changes=[
                    ScoreChange(model=model, score=task.metrics[metric])
                    for model, task in scored
                    if task.grading(metric) in (None, newest_grading)
                ],
                notes=comparison_notes(models) if index == 0 else [],
            )
            contrasts.append(contrast)
    return contrasts


def _validation_contrasts(entries: list[LineageEntry]) -> list[MetricComparison]:
    """Compare the first and last point of each validation curve of each training run."""

    def change(model: str, bits: float) -> ScoreChange:
        return ScoreChange(model=model, score=Metric(value=bits, count=0, scale="bits"))

    return [
        MetricComparison(
            task=name,
            items_digest="",
            metric=BITS_PER_BYTE,
            headline=True,
            changes=[change("at the start", curve[0][1]), change(entry.name, curve[-1][1])],
        )
        for entry in entries
        for name, curve in entry.manifest.results.get("validation", {}).items()
    ]


def _sample_answers(
    evaluations: list[Evaluation], items_digest: str
) -> list[dict[str, ExampleItem]]:
    """For each sampled item of a task, return every model's answer."""
    by_item: dict[str, dict[str, ExampleItem]] = {}
    for evaluation in evaluations:
        for task in evaluation.tasks.values():
            if task.items_digest == items_digest:
                for sample in task.samples:
                    by_item.setdefault(sample.id, {}).setdefault(evaluation.model, sample)
    return list(by_item.values())


def bits_per_byte_tables(comparisons: list[TaskComparison]) -> list[Table]:
    """Tabulate each model's bits per byte against its baseline's, if any model has a baseline."""
    rows: list[list[str | int | float | None]] = []
    for contrast in (comparison.contrast for comparison in comparisons):
        if contrast.metric != BITS_PER_BYTE:
            continue
        before = contrast.changes[0].score.value
        for change in contrast.changes[1:]:
            after = change.score.value
            rows.append(
                [contrast.label(), change.model, before, after, f"{after / before - 1:+.1%}"]
            )
    columns = ["text", "model", "before", "after", "change"]
    title = "Held-out bits per byte (lower is better)"
    return [Table(title=title, columns=columns, rows=rows)] if rows else []


def export_tables(entries: list[LineageEntry]) -> list[Table]:
    """For each export, tabulate the size and main scores of the original and of each GGUF file."""
    tables, evaluations = [], evaluations_in(entries)
    for entry in with_output(entries, OutputType.GGUF):
        original = next(record.name for record in entry.manifest.inputs if record.field == "model")
        files: list[Any] = [
            {"file": original, "bytes": _weight_bytes(entries, original)},
            *entry.manifest.results["files"],
        ]
        file_scores = [_main_scores(evaluations, file["file"]) for file in files]
        tasks = list(dict.fromkeys(task for scores in file_scores for task in scores))
        rows = [
            [
                file["file"],
                file["bytes"] / 1e6 or None,
                file.get("divergence"),
                *map(scores.get, tasks),
            ]
            for file, scores in zip(files, file_scores, strict=True)
        ]
        columns = ["file", "MB", "KL from the original", *(label for label, _ in tasks)]
        tables.append(Table(title=f"Files exported by {entry.name}", columns=columns, rows=rows))
    return tables


def _weight_bytes(entries: list[LineageEntry], model: str) -> int:
    """Return the size of a model's weights, or 0 if none of these steps wrote it."""
    outputs = next((entry.manifest.outputs for entry in entries if entry.name == model), {})
    return sum(output.size for name, output in outputs.items() if name.endswith(".safetensors"))


def _main_scores(evaluations: list[Evaluation], model: str) -> dict[tuple[str, str], float]:
    """Return a model's first metric on each task, by column heading and digest of the items."""
    scores = {}
    for evaluation in evaluations:
        if evaluation.model != model:
            continue
        for name, task in evaluation.tasks.items():
            for key, metric in islice(task.metrics.items(), 1):
                note = "" if task.grading(key) in (None, GRADING_VERSION) else " (earlier grading)"
                scores[f"{name}: {metric.label(key)}{note}", task.items_digest] = metric.value
    return scores
