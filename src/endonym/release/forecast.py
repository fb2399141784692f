"""Forecasts of merging a model and of exporting it to GGUF."""

import re

from endonym.forecast import throughput
from endonym.forecast.context import PlanContext
from endonym.forecast.result import Forecast
from endonym.forecast.text_stats import BUILT_IN_ENGLISH
from endonym.release.gguf.calibration import CHUNK_TOKENS
from endonym.release.gguf.host_memory import check_export_fits, export_memory
from endonym.release.gguf.quantize import measured_chunks
from endonym.release.merge.verify import CHECKED_BYTES
from endonym.release.steps import Export, Merge

_MERGE_MEMORY = 1.2e9  # bytes; it is constant, because tensors are merged a few rows at a time
_WRITTEN_WEIGHTS_PER_SECOND = 40e6
_VERIFIED_MODELS = 3  # the base, the adapter and the merged model
_QUANT_OVERHEAD_BITS = 0.7  # for each weight, to store the scales


def forecast_merge(step: Merge, context: PlanContext) -> Forecast:
    """Forecast writing the merged weights, and verifying them if the step will."""
    model = context.model(step.models[0])
    sizes = model.known_sizes()
    write_seconds = sizes.parameters / _WRITTEN_WEIGHTS_PER_SECOND
    forecast = Forecast(write_seconds, _MERGE_MEMORY, 2 * sizes.parameters, output=model)
    if step.verifies(sizes.parameters):
        text = context.text(step, "validation") if step.validation else BUILT_IN_ENGLISH
        tokens = model.count_tokens(text.up_to(CHECKED_BYTES))
        scoring = throughput.forecast_inference(sizes, step.workers, tokens)
        forecast.seconds = write_seconds + _VERIFIED_MODELS * (scoring.seconds or 0)
        forecast.memory = scoring.memory
    return forecast


def forecast_export(step: Export, context: PlanContext) -> Forecast:
    """Forecast conversion, quantisation and their checks, as if llama.cpp were as fast as torch."""
    model = context.model(step.model)
    sizes = model.known_sizes()
    check_export_fits("the model", sizes)
    bits = list(map(_bits_per_weight, step.quant))
    files = 1 + len(bits)  # the unquantised file comes first
    if step.corpus or step.conversations:
        imatrix_chunks = step.chunks if step.imatrix and min(bits) < 8 else 0
        tokens: float = CHUNK_TOKENS * (measured_chunks(step.quant) * files + imatrix_chunks)
    else:
        tokens = model.count_tokens(BUILT_IN_ENGLISH) * files
    scoring_seconds = tokens * throughput.prefill_seconds_per_token(sizes, step.workers)
    return Forecast(
        seconds=10 + sizes.parameters * files / _WRITTEN_WEIGHTS_PER_SECOND + scoring_seconds,
        memory=export_memory(sizes),
        disk=sizes.parameters * (2 + sum(bits) / 8),
        output=model,
    )


def _bits_per_weight(quant: str) -> float:
    """Read the bit width from a type's name, such as Q4_K_M. A name with no number counts as 5."""
    number = re.search(r"\d+", quant)
    return int(number[0]) + _QUANT_OVERHEAD_BITS if number else 5
