"""Forecasts a step that sends requests to a teacher, by scaling up a small dry run."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from endonym.client.settings import TeacherSettings
from endonym.data.jsonl_io import write_json_lines
from endonym.forecast.context import PlanContext
from endonym.forecast.result import PROCESS_BYTES_WITHOUT_TORCH, Forecast, UnknownInput
from endonym.forecast.text_stats import TextStats
from endonym.forecast.units import format_count
from endonym.pipeline.errors import UserError
from endonym.pipeline.runner import estimate
from endonym.pipeline.step import Step

DRY_RUN_ITEMS = 50
_TOKENS_PER_SECOND = 40  # in each reply
_SECONDS_PER_REQUEST = 0.25  # before its first token
_TEST_TOKENS_IN, _TEST_TOKENS_OUT = 55, 40  # to translate one sentence


def forecast_without_teacher(items: float, output: TextStats) -> Forecast:
    """Forecast the local work on `items` items, for a step that sends no requests."""
    return Forecast(2 + items / 500, PROCESS_BYTES_WITHOUT_TORCH, 2 * output.bytes, output=output)


def forecast_with_teacher(
    small_step: Step,
    context: PlanContext,
    text: TextStats,
    items: float,
    output: TextStats,
    test_requests: int = 0,
) -> Forecast:
    """Forecast the requests, time and cost of `items` items.

    `small_step` is the step, cut down to a few items. It is given a dry run, in which the sample
    of `text` replaces its corpus. `test_requests` sentences are translated first, to measure the
    teacher.
    """
    assert isinstance(small_step, TeacherSettings)
    forecast = forecast_without_teacher(items, output)
    try:
        usage = _dry_run(small_step, text)
        model = context.model(small_step.teacher) if small_step.teacher else None
        sizes = model and model.known_sizes()
    except UnknownInput:
        return replace(forecast, seconds=None)
    scale = items / max(usage["items"], 1)
    requests = scale * usage["requests"] + test_requests
    tokens_in = scale * usage["tokens_in"] + test_requests * _TEST_TOKENS_IN
    tokens_out = scale * usage["tokens_out"] + test_requests * _TEST_TOKENS_OUT
    serial_seconds = requests * _SECONDS_PER_REQUEST + tokens_out / _TOKENS_PER_SECOND
    forecast.seconds = serial_seconds / small_step.concurrency
    forecast.teacher_usage = (
        f"{requests:,.0f} requests, {format_count(tokens_in)} tokens in, "
        f"{format_count(tokens_out)} out"
    )
    if model and sizes:
        from endonym.forecast.throughput import forecast_inference  # this imports torch

        # A dry run assumes four bytes to a token, but this model's own tokenizer is known.
        ratio = 4 * model.count_tokens(text) / max(text.bytes, 1)
        local = forecast_inference(sizes, small_step.workers, ratio * tokens_in, tokens_out)
        forecast.seconds, forecast.memory = (local.seconds or 0) + items / 2000, local.memory
    elif small_step.price:
        forecast.cost = small_step.cost(tokens_in, tokens_out)
        forecast.teacher_usage += f", costing {forecast.cost:,.2f}"
    return forecast


def _dry_run(step: Step, text: TextStats) -> dict[str, Any]:
    if not text.sample:  # the input is on the Hub, and was not read
        raise UnknownInput
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(step, TeacherSettings) and step.teacher:
            # A dry run loads no model, and this one may not exist yet, or be slow to hash.
            (stand_in := Path(scratch, "teacher")).mkdir()
            (stand_in / "config.json").write_text("{}")
            step = step.model_copy(update={"teacher": str(stand_in)})
        if "corpus" in type(step).model_fields:
            sample_file = Path(scratch, "sample.jsonl")
            write_json_lines(sample_file, ({"text": passage} for passage in text.sample))
            step = step.model_copy(update={"corpus": (str(sample_file),)})
        try:
            return estimate(step).results
        except UserError:  # an error on the sample may not occur on the whole corpus
            raise UnknownInput from None
