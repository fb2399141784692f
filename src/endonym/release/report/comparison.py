"""Before and after: the scores of several models on the very same items."""

from typing import Any, NamedTuple

from endonym.data.scores import (
    BITS,
    GRADING,
    Change,
    Contrast,
    Evaluation,
    Metric,
    Sample,
    TaskScores,
    notes_on,
)
from endonym.pipeline.lineage import Entry
from endonym.pipeline.manifest import Table
from endonym.release.provenance import TRAINING, evaluations_in, of_kind


class Comparison(NamedTuple):
    """One task. The first model is the one to beat."""

    contrast: Contrast
    others: list[Contrast]
    """On the metrics that are not its headline."""
    samples: list[dict[str, Sample]]
    """A few items, with each model's answer."""

    def end(self) -> float:
        """The value at which a bar is full."""
        scores = [change.score for change in self.contrast.changes]
        highest = max(score.high or score.value for score in scores) or 1
        return {"bits": highest, "chrf": 100, "bleu": max(highest, 50)}.get(scores[0].scale, 1)


def comparisons(entries: list[Entry]) -> list[Comparison]:
    """Paired by `compare` where it was run, and otherwise side by side; then from training."""
    trained = [entry.name for entry in of_kind(entries, *TRAINING, "merge")]
    trained += [file["file"] for some in _results(entries, "export") for file in some["files"]]
    evaluations = evaluations_in(entries)
    evaluations.sort(key=lambda e: trained.index(e.model) if e.model in trained else -1)
    paired = [Contrast(**one) for some in _results(entries, "compare") for one in some["contrasts"]]
    compared = {contrast.items_digest for contrast in paired}
    rest = [one for one in _side_by_side(evaluations) if one.items_digest not in compared]

    found: list[Comparison] = []
    for contrast in [*paired, *rest, *_watched(entries)]:
        if contrast.headline:
            found.append(Comparison(contrast, [], _samples(evaluations, contrast.items_digest)))
        else:
            same = (c for c in reversed(found) if c.contrast.items_digest == contrast.items_digest)
            next(same).others.append(contrast)
    return found


def _results(entries: list[Entry], kind: str) -> list[dict[str, Any]]:
    return [entry.manifest.results for entry in of_kind(entries, kind)]


def _side_by_side(evaluations: list[Evaluation]) -> list[Contrast]:
    """Scores under older rules of grading are left out where there are newer ones."""
    by_items: dict[str, list[tuple[str, str, TaskScores]]] = {}
    for evaluation in evaluations:
        for name, task in evaluation.tasks.items():
            by_items.setdefault(task.items_digest, []).append((name, evaluation.model, task))
    found = []
    for digest, scored in by_items.items():
        models = [(model, task) for _, model, task in scored]
        metrics = dict.fromkeys(metric for _, task in models for metric in task.metrics)
        for at, metric in enumerate(metrics):
            having = [(model, task) for model, task in models if metric in task.metrics]
            newest = max(task.grading(metric) or 0 for _, task in having)
            contrast = Contrast(
                task=scored[0][0],
                language=scored[0][2].language,
                items_digest=digest,
                metric=metric,
                headline=at == 0,
                changes=[
                    Change(model=model, score=task.metrics[metric])
                    for model, task in having
                    if task.grading(metric) in (None, newest)
                ],
                notes=[] if at else notes_on(models),
            )
            found.append(contrast)
    return found


def _watched(entries: list[Entry]) -> list[Contrast]:
    def change(model: str, bits: float) -> Change:
        return Change(model=model, score=Metric(value=bits, count=0, scale="bits"))

    return [
        Contrast(
            task=name,
            items_digest="",
            metric=BITS,
            headline=True,
            changes=[change("at the start", curve[0][1]), change(entry.name, curve[-1][1])],
        )
        for entry in entries
        for name, curve in entry.manifest.results.get("validation", {}).items()
    ]


def _samples(evaluations: list[Evaluation], items_digest: str) -> list[dict[str, Sample]]:
    found: dict[str, dict[str, Sample]] = {}
    for evaluation in evaluations:
        for task in (t for t in evaluation.tasks.values() if t.items_digest == items_digest):
            for sample in task.samples:
                found.setdefault(sample.id, {}).setdefault(evaluation.model, sample)
    return list(found.values())


def before_and_after(found: list[Comparison]) -> list[Table]:
    """A row for each model that has one to beat, in bits per byte."""
    rows: list[list[str | int | float | None]] = []
    for contrast in (one.contrast for one in found if one.contrast.metric == BITS):
        before = contrast.changes[0].score.value
        for change in contrast.changes[1:]:
            after = change.score.value
            rows.append(
                [contrast.label(), change.model, before, after, f"{after / before - 1:+.1%}"]
            )
    columns = ["text", "model", "before", "after", "change"]
    title = "Held-out bits per byte (lower is better)"
    return [Table(title=title, columns=columns, rows=rows)] if rows else []


def shipped(entries: list[Entry]) -> list[Table]:
    """For each export: the original and its files, with their sizes and their headline scores."""
    tables, evaluations = [], evaluations_in(entries)
    for entry in of_kind(entries, "export"):
        original = next(one for one in entry.manifest.inputs if one.field == "model")
        outputs = next((e.manifest.outputs for e in entries if e.name == original.name), {})
        size = sum(file.size for name, file in outputs.items() if name.endswith(".safetensors"))
        files: list[Any] = [
            {"file": original.name, "bytes": size},
            *entry.manifest.results["files"],
        ]
        scores = [_headlines(evaluations, file["file"]) for file in files]
        tasks = list(dict.fromkeys(task for some in scores for task in some))
        rows = [
            [
                file["file"],
                file["bytes"] / 1e6 or None,
                file.get("divergence"),
                *map(some.get, tasks),
            ]
            for file, some in zip(files, scores, strict=True)
        ]
        columns = ["file", "MB", "KL from the original", *(label for label, _ in tasks)]
        tables.append(Table(title=f"What ships from {entry.name}", columns=columns, rows=rows))
    return tables


def _if_outdated(task: TaskScores, metric: str) -> str:
    return "" if task.grading(metric) in (None, GRADING) else " (earlier grading)"


def _headlines(evaluations: list[Evaluation], model: str) -> dict[tuple[str, str], float]:
    return {
        (f"{name}: {metric.label(key)}{_if_outdated(task, key)}", task.items_digest): metric.value
        for evaluation in evaluations
        if evaluation.model == model
        for name, task in evaluation.tasks.items()
        for key, metric in list(task.metrics.items())[:1]
    }
