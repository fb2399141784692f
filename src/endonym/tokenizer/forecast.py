"""Forecasts of the tokenizer steps."""

from contextlib import suppress
from dataclasses import replace

from endonym.forecast.context import PlanContext
from endonym.forecast.model_info import ModelInfo
from endonym.forecast.result import Forecast, UnknownInput
from endonym.pipeline.workers import usable_cores
from endonym.tokenizer.steps import ExtendTokenizer, TrainTokenizer

_TRAINED_BYTES_PER_SECOND = 3e6  # on each core
_EXTENDED_BYTES_PER_SECOND = 1e6
_DISK_BYTES_PER_ENTRY = 70
_FITTING_TOKENS = 4000  # about the work of fitting the new embeddings, in scored tokens


def forecast_train_tokenizer(step: TrainTokenizer, context: PlanContext) -> Forecast:
    """Forecast BPE training. The vocabulary's size is known even if the corpus is not."""
    tokenizer = ModelInfo(None, step.vocab_size, unlearned_tokens=step.vocab_size)
    forecast = Forecast(disk=_DISK_BYTES_PER_ENTRY * step.vocab_size, output=tokenizer)
    with suppress(UnknownInput):
        size = context.text(step, "corpus").up_to(step.max_bytes).bytes
        forecast.seconds = 1 + size / _TRAINED_BYTES_PER_SECOND / (step.workers or usable_cores())
        forecast.memory = 5e8 + size
    return forecast


def forecast_extend_tokenizer(step: ExtendTokenizer, context: PlanContext) -> Forecast:
    """Forecast vocabulary extension, which writes a whole model with more embeddings."""
    from endonym.forecast.throughput import forecast_inference  # this imports torch

    base = context.model(step.base)
    sizes = base.known_sizes()
    new_parameters = step.add * sizes.hidden_size
    sizes = sizes._replace(
        parameters=sizes.parameters + new_parameters,
        embedding_params=sizes.embedding_params + new_parameters,
        vocab_size=sizes.vocab_size + step.add,
    )
    fitting_tokens = _FITTING_TOKENS if step.start == "fitted" else 0
    forecast = forecast_inference(sizes, step.workers, fitting_tokens)
    size = context.text(step, "corpus").up_to(step.max_bytes).bytes
    return replace(
        forecast,
        seconds=(forecast.seconds or 0) + size / _EXTENDED_BYTES_PER_SECOND,
        disk=2 * sizes.parameters,
        output=replace(base, sizes=sizes, unlearned_tokens=step.add, is_extended=True),
    )
