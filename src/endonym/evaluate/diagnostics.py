"""Warns about scores that may mislead: format failures, constant answers and lost data."""

from collections import Counter
from collections.abc import Iterator

from endonym.data.scores import BITS_PER_BYTE, FAILURE_LABELS, Metric, TaskScores
from endonym.evaluate.scoring.results import ItemScores
from endonym.evaluate.task.registry import Task

_CONSTANT_ANSWER_FRACTION = 0.9
_MAX_BAD_REPLY_FRACTION = 0.2


def score_warnings(
    tasks: list[Task], scores: dict[str, TaskScores], item_scores: dict[str, ItemScores]
) -> list[str]:
    """Return a warning for each reason to doubt a task's score."""
    controls = {task.control_for: scores[task.name] for task in tasks if task.control_for}
    return [
        f"{task.name}: {warning}"
        for task in tasks
        for warning in (
            *_format_warnings(scores[task.name], controls.get(task.name)),
            *_constant_answer_warnings(scores[task.name], item_scores[task.name]),
            *_input_warnings(scores[task.name]),
            *_reply_warnings(scores[task.name]),
        )
    ]


def _format_warnings(task: TaskScores, english: TaskScores | None) -> Iterator[str]:
    """Warn if the model cannot answer with a letter, since it may still know the language."""
    by_letter = _letter_metric(task)
    if not by_letter or _beats_chance(by_letter):
        return
    by_text = [
        metric
        for name, metric in task.metrics.items()
        if name in ("acc", "acc_norm") and _beats_chance(metric)
    ]
    if by_text:
        yield (
            f"the model is at chance when it must pick a letter ({by_letter.value:.3f}), but above "
            f"chance when the text of each choice is scored ({by_text[0].value:.3f}). It fails the "
            "format, not the language."
        )
    elif english and by_letter.count >= 50:
        control = _letter_metric(english)
        if control and not _beats_chance(control):
            yield (
                "when it must pick a letter, the model is at chance in English too "
                f"({control.value:.3f}). It fails the format, so that score says nothing about "
                "the language."
            )


def _letter_metric(task: TaskScores) -> Metric | None:
    return task.metrics.get("letter_acc") or task.metrics.get("reply_acc")


def _beats_chance(metric: Metric) -> bool:
    """Return whether the metric's whole confidence interval is above the chance baseline."""
    return metric.low is not None and metric.chance is not None and metric.low > metric.chance


def _constant_answer_warnings(task: TaskScores, item_scores: ItemScores) -> Iterator[str]:
    """Warn if the model nearly always gives one answer, though the correct answers vary."""
    for name, predictions in item_scores.predictions.items():
        ((answer, count),) = Counter(predictions).most_common(1)
        metric, fraction = task.metrics.get(name), count / len(predictions)
        if not metric or metric.count < 10 or fraction < _CONSTANT_ANSWER_FRACTION:
            continue
        if (metric.majority or 0) >= _CONSTANT_ANSWER_FRACTION:
            continue
        warning = (
            f"for {name}, the model gives the same answer, {answer!r:.60}, to {fraction:.0%} of "
            f"the items, so its score of {metric.value:.3f} shows no skill."
        )
        if metric.chance is not None and metric.majority is not None:
            warning += (
                f" Chance is {metric.chance:.3f}, and the majority baseline is "
                f"{metric.majority:.3f}."
            )
        yield warning


def _input_warnings(task: TaskScores) -> Iterator[str]:
    """Warn about too little text, and about text that the model did not see."""
    counts = Counter(task.counts)
    if task.kind == "bits" and task.metrics[BITS_PER_BYTE].count == 1:
        yield (
            "a single document gives no confidence interval. Split it into passages with "
            "`ingest --max-chars 2000`."
        )
    if counts["lost_bytes"]:
        yield (
            f"the tokenizer cannot encode {counts['lost_bytes']:,} bytes of the text. "
            "They are neither scored nor counted."
        )
    if counts["shortened"]:
        yield (
            f"{counts['shortened']:,} prompts did not fit the context, so their start was "
            "truncated. Lower --shots, or raise --context."
        )


def _reply_warnings(task: TaskScores) -> Iterator[str]:
    """Warn about replies that had no answer, failed, were refused, or got no rating."""
    counts = Counter(task.counts)
    replies = counts["replies"]
    if counts["unread"] > _MAX_BAD_REPLY_FRACTION * replies:
        yield (
            f"no answer could be found in {counts['unread']:,} of {replies:,} replies, so they "
            "count as wrong. The model does not follow the answer format. See items.jsonl."
        )
    if counts["failed"] - counts["refused"] > _MAX_BAD_REPLY_FRACTION * replies:
        causes = ", ".join(
            f"{counts[key]:,} {label}"
            for key, label in FAILURE_LABELS.items()
            if counts[key] and key != "refused"
        )
        warning = f"of {replies:,} replies, these count as failures: {causes}. See items.jsonl."
        if counts["cut_off"] > counts["looped"]:
            warning += (
                f" The limit is {task.conditions['max_tokens']:,} tokens. If the replies are "
                "simply long, raise --max-tokens."
            )
        yield warning
    for key, refuser in (("refused", "the server"), ("judge_refused", "the judge")):
        if counts[key]:
            yield (
                f"{refuser} refused {counts[key]:,} of {replies:,} requests. "
                "They count as failures."
            )
    if counts["unjudged"]:
        yield f"the judge gave no rating for {counts['unjudged']:,} replies. They are left out."
