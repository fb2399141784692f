"""From the marks of a task's items to its scores."""

from collections import Counter

from endonym.data.scores import BITS, Interval, Metric, TaskScores
from endonym.evaluate.scoring.bits_per_byte import Panel
from endonym.evaluate.scoring.results import Marks
from endonym.evaluate.statistics import Counts, counts_of, difference, interval
from endonym.evaluate.task.fewshot import Exam

_EXCERPT = 1500  # characters


def sum_up(
    papers: list[Panel | Exam], marks: dict[str, Marks], trained_on: dict[str, int]
) -> dict[str, TaskScores]:
    """`trained_on` is how many of each task's items are in the model's training data."""
    scores = {paper.task.name: _scores(paper, marks[paper.task.name]) for paper in papers}
    for name, count in trained_on.items():
        scores[name].trained_on = count
    copies: Counter[str] = Counter()
    for found in scores.values():  # the same items, asked in a second way, are another task
        copies[found.items_digest] += 1
        found.items_digest += "+" * (copies[found.items_digest] - 1)
    for task in (paper.task for paper in papers):
        if own := task.controls:
            scores[own].against_english = _against_english(marks[own], marks[task.name])
    return scores


def _scores(paper: Panel | Exam, marks: Marks) -> TaskScores:
    task = paper.task
    names = sorted(marks.measures, key=lambda name: name != task.definition.headline)
    counts = {name: found for name in names if (found := counts_of(marks.rows, name))}
    metrics = {
        name: Metric(
            **dict(interval(marks.measures[name].scale, found)), **marks.measures[name]._asdict()
        )
        for name, found in counts.items()
    }
    for sample in marks.samples:
        sample.prompt, sample.answer = sample.prompt[-_EXCERPT:], sample.answer[:_EXCERPT]
    scores = TaskScores(
        kind=task.definition.kind,
        language=task.lang and task.lang.code,
        data=[source.name for source in task.data],
        items_digest=paper.items_digest(),
        metrics=metrics,
        conditions=marks.conditions,
        counts=marks.counts,
        samples=marks.samples,
        **marks.more,
    )
    if isinstance(paper, Panel):
        bits, scores.language = metrics[BITS], paper.language
        return scores.model_copy(
            update={BITS: bits.value, "margin": bits.high and bits.high - bits.value}
        )
    if paper.skipped:
        scores.counts["skipped"] = len(paper.skipped)
    headline = next(iter(metrics))
    scores.groups = [
        _by_group(paper, way, metrics[headline], counts[headline])
        for way in range(len(task.definition.groups))
    ]
    return scores


def _by_group(exam: Exam, way: int, metric: Metric, counts: Counts) -> dict[str, Interval]:
    groups: dict[str, Counts] = {}
    for item in exam.items:
        if item.id in counts:
            groups.setdefault(item.groups[way], {})[item.id] = counts[item.id]
    return {name: interval(metric.scale, groups[name]) for name in sorted(groups)}


def _against_english(own: Marks, english: Marks) -> dict[str, Interval]:
    """Only shares compare between languages: bits, chrF and BLEU depend on the script."""
    gaps = {
        name: difference(measure.scale, counts_of(own.rows, name), counts_of(english.rows, name))
        for name, measure in own.measures.items()
        if measure.scale in ("share", "rate")
    }
    return {name: gap for name, gap in gaps.items() if gap}
