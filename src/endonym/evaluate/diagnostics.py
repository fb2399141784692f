"""What an evaluation tells its user: the tables, and every reason to doubt a score."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from endonym.data.scores import BITS, FAILURES, Evaluation, Metric, TaskScores
from endonym.evaluate.scoring.results import Marks
from endonym.evaluate.task.registry import Task
from endonym.pipeline.manifest import Table

_NEARLY_ALL = 0.9
_MANY = 0.2
_COUNTED = FAILURES | {
    "stopped": "stopped at the limit",
    "unread": "unread",
    "unjudged": "unjudged",
    "judge_refused": "refused by the judge",
    "shortened": "shortened",
    "skipped": "skipped",
}


def summary(evaluation: Evaluation, usage: dict[str, Any] | None) -> str:
    parts = [evaluation.model]
    if evaluation.dtype:
        parts[0] += f" in {evaluation.dtype}, with a context of {evaluation.context:,}"
    formats = {task.conditions.get("format") for task in evaluation.tasks.values()} - {None}
    parts += [f"replies in the {name} format" for name in formats]
    if usage:
        parts.append(
            f"{usage['requests']:,} requests, {usage['tokens_in'] + usage['tokens_out']:,} tokens"
        )
        parts += [f"a cost of {usage['cost']:.4g}"] if usage["cost"] is not None else []
    return "; ".join(parts)


def tables(scores: dict[str, TaskScores]) -> list[Table]:
    rows: list[list[Any]] = []
    for name, task in scores.items():
        notes = [f"{task.conditions['shots']}-shot"] if task.conditions.get("shots") else []
        notes += [f"{n:,} {said}" for key, said in _COUNTED.items() if (n := task.counts.get(key))]
        notes += [f"{task.trained_on:,} trained on"] if task.trained_on else []
        for at, (metric, found) in enumerate(task.metrics.items()):
            figures = [found.count, found.value, found.span(), found.chance, found.majority]
            beside = ", ".join([] if at else notes)
            rows.append(["" if at else name, found.label(metric), *figures, beside])
    columns = ["task", "metric", "items", "score", "95% interval", "chance", "majority", ""]
    found_tables = [
        Table(title="Scores (↓ means that lower is better)", columns=columns, rows=rows)
    ]

    gaps: list[list[Any]] = [
        [name, metric, gap.count, f"{gap.value:+.3f}", gap.span("+")]
        for name, task in scores.items()
        for metric, gap in task.against_english.items()
    ]
    if gaps:
        columns = ["task", "metric", "pairs", "difference", "95% interval"]
        found_tables.append(
            Table(title="Against the same items in English", columns=columns, rows=gaps)
        )
    for name, task in scores.items():
        for groups in (groups for groups in task.groups if len(groups) > 1):
            rows = [
                [g, f"{s.value * s.count:.4g}", s.count, s.value, s.span()]
                for g, s in groups.items()
            ]
            title = f"{name}: {next(iter(task.metrics))} by group"
            columns = ["group", "total", "items", "score", "95% interval"]
            found_tables.append(Table.of_largest(title, columns, rows))
    return found_tables


def doubts(tasks: list[Task], scores: dict[str, TaskScores], marks: dict[str, Marks]) -> list[str]:
    english = {task.controls: scores[task.name] for task in tasks if task.controls}
    return [
        f"{task.name}: {doubt}"
        for task in tasks
        for doubt in (
            *_format(scores[task.name], english.get(task.name)),
            *_sameness(scores[task.name], marks[task.name]),
            *_losses(scores[task.name]),
        )
    ]


def _format(task: TaskScores, english: TaskScores | None) -> Iterator[str]:
    """A model that cannot pick a letter may know the language well enough."""
    letter = _by_letter(task)
    if not letter or _beats_chance(letter):
        return
    by_text = [
        m for name, m in task.metrics.items() if name in ("acc", "acc_norm") and _beats_chance(m)
    ]
    if by_text:
        yield (
            f"by letter it is at chance ({letter.value:.3f}), and by the answer's text above it "
            f"({by_text[0].value:.3f}). The model fails the format, not the language."
        )
    elif english and letter.count >= 50:
        control = _by_letter(english)
        if control and not _beats_chance(control):
            yield (
                f"by letter it is at chance in English too ({control.value:.3f}). The model fails "
                "the format, so that score says nothing about the language."
            )


def _by_letter(task: TaskScores) -> Metric | None:
    return task.metrics.get("letter_acc") or task.metrics.get("reply_acc")


def _beats_chance(metric: Metric) -> bool:
    return metric.low is not None and metric.chance is not None and metric.low > metric.chance


def _sameness(task: TaskScores, marks: Marks) -> Iterator[str]:
    for name, answers in marks.answers.items():
        ((answer, count),) = Counter(answers).most_common(1)
        metric, share = task.metrics.get(name), count / len(answers)
        if metric and metric.count >= 10 and share >= _NEARLY_ALL > (metric.majority or 0):
            known = metric.chance is not None and metric.majority is not None
            beside = (
                f" Chance is {metric.chance:.3f}, the majority {metric.majority:.3f}."
                if known
                else ""
            )
            yield (
                f"under {name} the model gives one answer, {answer!r:.60}, to {share:.0%} of the "
                f"items, so {metric.value:.3f} shows no skill.{beside}"
            )


def _losses(task: TaskScores) -> Iterator[str]:
    counts, replies = Counter(task.counts), task.counts.get("replies", 0)
    if task.kind == "bits" and task.metrics[BITS].count == 1:
        yield "one document gives no interval. `ingest --max-chars 2000` cuts it into passages."
    if counts["lost_bytes"]:
        yield (
            f"the tokenizer cannot spell {counts['lost_bytes']:,} bytes. "
            "They are neither scored nor counted."
        )
    if counts["shortened"]:
        yield f"{counts['shortened']:,} prompts lost their start. Use fewer shots, or more context."
    if counts["unread"] > _MANY * replies:
        yield (
            f"no answer could be read in {counts['unread']:,} of {replies:,} replies, which count "
            "as wrong. That is a failure of the format; items.jsonl shows them."
        )
    junk = {key: counts[key] for key in FAILURES if counts[key] and key != "refused"}
    if counts["failed"] - counts["refused"] > _MANY * replies:
        causes = ", ".join(f"{count:,} {FAILURES[key]}" for key, count in junk.items())
        advice = (
            f" The limit is {task.conditions['max_tokens']:,} tokens. If the replies are only "
            "long, raise --max-tokens."
            if counts["cut_off"] > counts["looped"]
            else ""
        )
        yield (
            f"of {replies:,} replies, these count as failures: {causes}. "
            f"items.jsonl shows them.{advice}"
        )
    for key, who in (("refused", "the server"), ("judge_refused", "the judge")):
        if counts[key]:
            yield f"{who} refused {counts[key]:,} of {replies:,} requests. They count as failures."
    if counts["unjudged"]:
        yield f"the judge gave no rating for {counts['unjudged']:,} replies. They are left out."
