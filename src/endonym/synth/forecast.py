"""Forecasts of the steps that generate and mix synthetic data."""

from dataclasses import replace
from typing import Any

from endonym.forecast.context import PlanContext
from endonym.forecast.result import PROCESS_BYTES_WITHOUT_TORCH, Forecast
from endonym.forecast.teacher import DRY_RUN_ITEMS, forecast_with_teacher, forecast_without_teacher
from endonym.forecast.text_stats import TextStats
from endonym.synth.generate.headings import question_headings
from endonym.synth.steps import (
    Backtranslate,
    GenerationStep,
    MeasuredTeacherStep,
    MixRows,
    Translate,
)

_CONVERSATION_BYTES = 700
_BYTES_PER_SENTENCE = 200  # of a corpus, for each distinct, complete sentence in it
_PROSE_FRACTION = 0.7
_USUAL_QUESTION_FRACTION, _QUESTION_BYTES = 0.005, 250  # assumed of a text that has no sample
_ASSUMED_KINDS = 5  # of `write precision`, whose default is 4 kinds, or 7 with a teacher
_DRY_RUN_ROWS_PER_KIND = 10
_NO_FILTER_INPUTS: dict[str, Any] = {
    "against": (),
    "reference": (),
    "identifier": None,
    "pairs": (),
}
"""A dry run needs none of these, and they may not exist yet."""


def forecast_translate(step: Translate, context: PlanContext) -> Forecast:
    """Forecast `translate`, assuming that every translation is accepted."""
    items = context.rows(step, "items")
    output = items.scaled(min(1, (step.limit or items.rows) / max(items.rows, 1)))
    return _forecast_requests(step, context, {"limit": DRY_RUN_ITEMS}, items, output)


def forecast_backtranslate(step: Backtranslate, context: PlanContext) -> Forecast:
    """Forecast `backtranslate`, assuming that every translation is accepted."""
    text = context.text(step, "corpus")
    rows = min(step.count, text.bytes / _BYTES_PER_SENTENCE)
    output = replace(text, bytes=rows * _BYTES_PER_SENTENCE * _PROSE_FRACTION, rows=rows)
    return _forecast_requests(step, context, {"count": DRY_RUN_ITEMS}, text, output)


def forecast_generation(step: GenerationStep, context: PlanContext) -> Forecast:
    """Forecast a `write` step, assuming that every row is accepted."""
    text, rows = context.text(step, "corpus"), step.count * (len(step.kinds) or _ASSUMED_KINDS)
    output = replace(text, bytes=rows * _CONVERSATION_BYTES, rows=rows)
    if "headings" in step.kinds:  # The text, and not `count`, usually limits these.
        questions = estimate_questions(text)
        output = output.scaled(1 - 1 / len(step.kinds))
        output += questions.scaled(min(1, step.count / max(questions.rows, 1)))
    return _forecast_requests(step, context, {"count": _DRY_RUN_ROWS_PER_KIND}, text, output)


def estimate_questions(text: TextStats) -> TextStats:
    """Estimate the number and the size of a text's question headings with their answers."""
    if not text.sample:
        size = _USUAL_QUESTION_FRACTION * text.bytes
        return TextStats(size, size / _QUESTION_BYTES, licenses=text.licenses)
    questions = sorted({found for passage in text.sample for found in question_headings(passage)})
    sampled = TextStats(
        len("".join(questions).encode()), len(questions), questions, 0, text.licenses
    )
    return sampled.scaled(text.bytes / max(len("".join(text.sample).encode()), 1))


def forecast_mix(step: MixRows, context: PlanContext) -> Forecast:
    """Forecast `mix`, assuming that every row passes the filters."""
    rows = context.rows(step, "rows")
    seconds = 2 + rows.rows / 1000
    return Forecast(seconds, PROCESS_BYTES_WITHOUT_TORCH, 1.5 * rows.bytes, output=rows)


def _forecast_requests(
    step: MeasuredTeacherStep,
    context: PlanContext,
    dry_run_settings: dict[str, int],
    text: TextStats,
    output: TextStats,
) -> Forecast:
    if not step.has_teacher:
        return forecast_without_teacher(output.rows, output)
    small_step = step.model_copy(update=_NO_FILTER_INPUTS | dry_run_settings)
    is_measured = step.pairs or step.teacher or isinstance(step, Backtranslate)
    test_requests = 2 * step.test_size if is_measured and step.language != "eng" else 0
    return forecast_with_teacher(small_step, context, text, output.rows, output, test_requests)
