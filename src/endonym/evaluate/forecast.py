"""Forecasts of the evaluation steps, and the benchmarks that they download."""

from dataclasses import replace
from pathlib import Path

from endonym.data.corpus import is_corpus
from endonym.evaluate.steps import Eval, Suite
from endonym.evaluate.task.schema import read_definitions
from endonym.evaluate.task.spec import SHIPPED_TASKS_DIR, parse_task_spec
from endonym.evaluate.task.templates import TaskLanguage, render_template
from endonym.forecast.context import PlanContext
from endonym.forecast.measure import measure_rows, measure_text
from endonym.forecast.result import PROCESS_BYTES_WITHOUT_TORCH, Forecast, UnknownInput
from endonym.forecast.text_stats import TextStats
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source

_HUB_BENCHMARK = TextStats(bytes=600_000, rows=1000)  # assumed, since a plan downloads no data
_SUITE_REPLY_TOKENS = 300  # a weak model often generates up to the limit
_SENTENCE_CHARS = 100
_PROMPT_OVERHEAD = 1.3  # prompt bytes for each byte of an item
_REPLY_FRACTION = 0.7  # of `max_tokens`, in a typical reply


def forecast_eval(step: Eval, context: PlanContext) -> Forecast:
    """Forecast scoring a local model. A server's speed is unknown, so it gets no figures."""
    if step.is_served():
        return Forecast()
    from endonym.forecast.throughput import forecast_inference  # this imports torch

    model = context.model(step.model)
    sizes = model.known_sizes()
    tasks = [_task_stats(task, step, context) for task in step.task]
    generated_tokens = sum(task.generated_tokens for task in tasks) * step.samples
    prefill_tokens = sum(map(model.count_tokens, tasks))
    return forecast_inference(sizes, step.workers, prefill_tokens, generated_tokens)


def forecast_suite(step: Suite, context: PlanContext) -> Forecast:
    """Forecast building a suite. Its output counts the text that scoring the suite will read."""
    text = context.text(step, "corpus")
    sample_bytes = sum(len(passage.encode()) for passage in text.sample)
    sentence_bytes = _SENTENCE_CHARS * sample_bytes / max(sum(map(len, text.sample)), 1)
    generative_tasks = 1 + (2 if step.parallel else 0) + (12 if step.skills else 0)
    replies = step.replies * generative_tasks
    # One task chooses among four words, and another between two sentences.
    size = text.up_to(step.max_bytes).bytes + sentence_bytes * (4.5 * step.items + replies)
    output = TextStats(size, 0, text.sample, generated_tokens=_SUITE_REPLY_TOKENS * replies)
    return Forecast(2, PROCESS_BYTES_WITHOUT_TORCH, size, output=output)


def hub_benchmarks(step: Eval) -> list[str]:
    """Name each benchmark that the step will download from the Hugging Face Hub."""
    names = []
    for task in step.task:
        spec = parse_task_spec(task, Path())
        if not spec.language or spec.path:
            continue
        if hub := read_definitions(SHIPPED_TASKS_DIR / f"{spec.task}.toml")[""].hub:
            repository = render_template(hub.repository, {"lang": TaskLanguage.of(spec.language)})
            names.append(f"{repository}, as {spec.task}:{spec.language}")
    return names


def _task_stats(task: str, step: Eval, context: PlanContext) -> TextStats:
    """Estimate the bytes that are scored and the tokens that are generated for one task."""
    spec = parse_task_spec(task, Path())
    definitions = (
        read_definitions(SHIPPED_TASKS_DIR / f"{spec.task}.toml").values() if spec.task else ()
    )
    shipped_data = (definition.data[0] for definition in definitions if definition.data)
    path = spec.path or next(shipped_data, "")
    stats = context.task(path, _measure_task) if path else _HUB_BENCHMARK
    if step.limit:
        fraction = min(1, step.limit / (stats.rows or 100))
        stats = replace(stats.scaled(fraction), generated_tokens=stats.generated_tokens * fraction)
    if step.max_tokens:  # A suite's forecast assumes its tasks' own limits.
        fraction = min(1, _REPLY_FRACTION * step.max_tokens / _SUITE_REPLY_TOKENS)
        stats = replace(stats, generated_tokens=stats.generated_tokens * fraction)
    if all(definition.kind == "bits" for definition in definitions) and stats.rows:
        return stats.up_to(step.max_bytes)

    max_tokens = sum(
        step.max_tokens or definition.max_tokens
        for definition in definitions
        if definition.kind == "reply"
    )
    languages = 2 if step.control and not path else 1  # a Hub task is scored in English too
    expansion = _PROMPT_OVERHEAD * (1 + (step.shots or 0)) * languages if definitions else 1
    return replace(
        stats,
        bytes=stats.bytes * expansion,
        generated_tokens=stats.generated_tokens + _REPLY_FRACTION * max_tokens * stats.rows,
    )


def _measure_task(source: Source) -> TextStats:
    """Measure a task's data, which may be plain text or rows of questions."""
    if any(name.endswith(".toml") for name in source.files):
        raise UnknownInput
    if source.manifest and not is_corpus(source):
        return measure_rows(source)
    try:
        return measure_text(source)
    except UserError:
        return measure_rows(source)
