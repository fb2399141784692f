"""Aggregates the scores of a task's items into its metrics, with confidence intervals."""

from collections import Counter

from endonym.data.scores import BITS_PER_BYTE, Interval, Metric, TaskScores
from endonym.evaluate.scoring.bits_per_byte import TextTask
from endonym.evaluate.scoring.results import ItemScores
from endonym.evaluate.statistics import (
    ItemStatistics,
    confidence_interval,
    item_statistics,
    paired_difference,
)
from endonym.evaluate.task.fewshot import PreparedTask

_MAX_SAMPLE_CHARS = 1500


def aggregate(
    prepared_tasks: list[TextTask | PreparedTask],
    item_scores: dict[str, ItemScores],
    trained_on: dict[str, int],
) -> dict[str, TaskScores]:
    """Aggregate every task's item scores, and compare each task with its English control.

    `trained_on` gives the number of each task's items that are in the model's training data.
    """
    scores = {
        prepared.task.name: _aggregate_task(prepared, item_scores[prepared.task.name])
        for prepared in prepared_tasks
    }
    for name, count in trained_on.items():
        scores[name].trained_on = count
    # `compare` matches tasks by this digest, so two tasks on the same items need different ones.
    digest_counts: Counter[str] = Counter()
    for task_scores in scores.values():
        digest_counts[task_scores.items_digest] += 1
        task_scores.items_digest += "+" * (digest_counts[task_scores.items_digest] - 1)
    for task in (prepared.task for prepared in prepared_tasks):
        if task.control_for:
            scores[task.control_for].against_english = _difference_from_english(
                item_scores[task.control_for], item_scores[task.name]
            )
    return scores


def _aggregate_task(prepared: TextTask | PreparedTask, item_scores: ItemScores) -> TaskScores:
    task = prepared.task
    statistics, metrics = {}, {}
    # The headline metric comes first.
    for name in sorted(item_scores.metrics, key=lambda name: name != task.definition.headline):
        statistics[name], info = item_statistics(item_scores.rows, name), item_scores.metrics[name]
        if statistics[name]:
            interval = confidence_interval(info.scale, statistics[name])
            metrics[name] = Metric(**dict(interval), **info._asdict())
    for sample in item_scores.samples:
        sample.prompt = sample.prompt[-_MAX_SAMPLE_CHARS:]
        sample.answer = sample.answer[:_MAX_SAMPLE_CHARS]
    scores = TaskScores(
        kind=task.definition.kind,
        language=task.lang.code if task.lang else None,
        data=[source.name for source in task.data],
        items_digest=prepared.items_digest(),
        metrics=metrics,
        conditions=item_scores.conditions,
        counts=item_scores.counts,
        samples=item_scores.samples,
        **item_scores.extra_fields,
    )
    if isinstance(prepared, TextTask):
        bits, scores.language = metrics[BITS_PER_BYTE], prepared.language
        margin = bits.high and bits.high - bits.value
        return scores.model_copy(update={BITS_PER_BYTE: bits.value, "margin": margin})
    if prepared.skipped:
        scores.counts["skipped"] = len(prepared.skipped)
    headline = next(iter(metrics))
    scores.groups = [
        _aggregate_groups(prepared, breakdown, metrics[headline], statistics[headline])
        for breakdown in range(len(task.definition.groups))
    ]
    return scores


def _aggregate_groups(
    prepared: PreparedTask, breakdown: int, metric: Metric, statistics: ItemStatistics
) -> dict[str, Interval]:
    """Compute a metric for each group. `breakdown` is an index into the task's `groups` key."""
    groups: dict[str, ItemStatistics] = {}
    for item in prepared.items:
        if item.id in statistics:
            groups.setdefault(item.groups[breakdown], {})[item.id] = statistics[item.id]
    return {name: confidence_interval(metric.scale, groups[name]) for name in sorted(groups)}


def _difference_from_english(scores: ItemScores, english: ItemScores) -> dict[str, Interval]:
    """Compute the paired difference from the English control for each metric from 0 to 1.

    Bits per byte, chrF and BLEU depend on the script, so they cannot be compared across languages.
    """
    differences = {}
    for name, info in scores.metrics.items():
        if info.scale in ("share", "rate"):
            sides = item_statistics(scores.rows, name), item_statistics(english.rows, name)
            if difference := paired_difference(info.scale, *sides):
                differences[name] = difference
    return differences
