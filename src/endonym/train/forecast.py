"""Forecasts of the training steps, and of the steps that generate data for them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from endonym.data.preferences import feedback_part
from endonym.forecast import throughput
from endonym.forecast.context import PlanContext
from endonym.forecast.licenses import describe_licensed
from endonym.forecast.measure import measure_rows
from endonym.forecast.model_info import ModelInfo
from endonym.forecast.result import Forecast, StreamEstimate, UnknownInput
from endonym.forecast.text_stats import TextStats
from endonym.model.device import device_kind
from endonym.model.sizes import ModelSizes, meta_model_from_config, model_sizes
from endonym.pipeline.errors import UserError
from endonym.pipeline.licenses import CLOSED_TERMS, LicenseTerms, classify_license
from endonym.pipeline.sources import Source
from endonym.text.english import built_in_english
from endonym.train.data.mix import plan_mix
from endonym.train.dpo.settings import resolve_settings
from endonym.train.engine.compute import (
    trainable_parameters,
    training_flops_per_token,
)
from endonym.train.engine.hyperparams import AnyTrainingStep, clamp_context, with_trained_embeddings
from endonym.train.engine.init_model import new_model_config
from endonym.train.engine.setup import VALIDATION_BYTES, max_validation_bytes
from endonym.train.engine.validator import validation_count
from endonym.train.steps import Dpo, Ftpo, MineLoops, Rehearse, Sft, Train, TrainingStep
from endonym.train.throughput import estimate_throughput, replay_cost_factor

_TEMPLATE_TOKENS = 35  # that the chat template adds to a conversation, with its system prompt
_OTHER_SIDE_BYTES_PER_TOKEN = 5  # for each byte of the language's side of a pair
_REQUEST_TOKENS = 30  # in a request that a model writes for itself
_PACKING_EFFICIENCY = 0.95  # the fraction of a packed sequence that is not padding
_REPLY_FRACTION = 0.6  # of `max_tokens`, in a typical reply
_UNLIMITED_TOKENS = 10**15  # assumed of a corpus whose size is unknown
_DISK_BYTES_PER_TRAINED_PARAMETER = 16  # the result and a checkpoint
_REFERENCE_RELATIVE_TIME = 0.4  # of a forward pass with no gradient, to a training pass
_LONGEST_TO_MEAN = 3  # of the lengths of preference pairs
_SAMPLE_SEQUENCES = 12  # in a typical held-out sample of pairs or replay data
_COMPILE_SECONDS = 18
_GRAPH_CAPTURE_SECONDS = 0.05  # for each layer, after each validation


def forecast_train(step: Train, context: PlanContext) -> Forecast:
    """Forecast pretraining. The mix is estimated even if the model or a corpus is unknown."""
    model = None
    with suppress(UnknownInput):
        model = _initial_model(step, context)
    names = [_display_name(path, context) for path in step.corpus]
    unique_tokens = [_corpus_tokens(path, model, context) for path in step.corpus]
    if step.pools_text():  # the corpora are pooled into one data source
        names = [" + ".join(names)]
        unique_tokens = [None if None in unique_tokens else sum(filter(None, unique_tokens))]
    for path in (*step.pairs, *step.conversations):
        names.append(_display_name(path, context))
        unique_tokens.append(_example_tokens(step, path, model or ModelInfo(None, 0), context))
    needed = unique_tokens[:1] if step.weights else unique_tokens
    if (step.epochs and None in needed) or (step.flops and not model):
        return Forecast(output=model)

    if model:
        step = _resolve_settings(step, model, model.is_extended)
    flops = training_flops_per_token(model.sizes, step) if model and model.sizes else 1
    available = [_UNLIMITED_TOKENS if count is None else max(count, 1) for count in unique_tokens]
    try:
        sequences = plan_mix(step, names, available, flops)  # (phases, data sources)
    except UserError as error:
        return Forecast(output=model, error=str(error))
    trained_tokens = (sequences.sum(0) * step.context).tolist()
    total = sum(trained_tokens)
    forecast = Forecast()
    if model:
        forecast = _forecast_run(step, model, total * replay_cost_factor(step), len(step.corpus))
        if step.pairs or step.conversations:
            forecast.output = replace(forecast.output, is_chat=True)
    fractions = [tokens / total for tokens in trained_tokens]
    forecast.streams = list(map(StreamEstimate, names, unique_tokens, trained_tokens, fractions))
    return forecast


def forecast_sft(step: Sft, context: PlanContext) -> Forecast:
    """Forecast supervised fine-tuning, with its padding and its replayed text."""
    model = context.model(step.base)
    try:
        conversations = context.rows(step, "conversations")
    except UnknownInput:
        return Forecast(output=model)
    unique_tokens = round(model.count_tokens(conversations) + _TEMPLATE_TOKENS * conversations.rows)
    trained_tokens = round(step.epochs * unique_tokens)
    fraction = 1 - step.replay_share if step.replay else 1.0
    forecast = _forecast_run(
        _resolve_settings(step, model, has_new_tokens=not model.is_chat),
        replace(model, is_chat=True),
        trained_tokens / _PACKING_EFFICIENCY / fraction,
    )
    forecast.streams = [StreamEstimate("conversations", unique_tokens, trained_tokens, fraction)]
    return forecast


def forecast_dpo(step: Dpo, context: PlanContext) -> Forecast:
    """Forecast DPO, with its one pass of the reference model and its replay."""
    model = context.model(step.base)
    try:
        each = (context.measured(path, "preferences", _measure_pairs) for path in step.preferences)
        rows = sum(each, TextStats())
    except UnknownInput:
        return Forecast(output=model)
    unique_tokens = round(model.count_tokens(rows) + 2 * _TEMPLATE_TOKENS * rows.rows)
    pair_size = unique_tokens / max(rows.rows, 1)
    if step.limit:
        unique_tokens = min(unique_tokens, round(pair_size * step.limit * len(step.preferences)))
    resolved = resolve_settings(
        _resolve_settings(step, model, has_new_tokens=False),
        model.known_sizes().hidden_size,
        round(_LONGEST_TO_MEAN * pair_size),
    )
    passes = step.epochs * replay_cost_factor(resolved) + _REFERENCE_RELATIVE_TIME
    forecast = _forecast_run(resolved, model, passes * unique_tokens / _PACKING_EFFICIENCY)
    trained_tokens = round(step.epochs * unique_tokens)
    forecast.streams = [StreamEstimate("preference pairs", unique_tokens, trained_tokens, 1.0)]
    return forecast


def _measure_pairs(source: Source) -> TextStats:
    return measure_rows(feedback_part(source, "preferences") or source)


def forecast_ftpo(step: Ftpo, context: PlanContext) -> Forecast:
    """Forecast one epoch of FTPO, on rows of about 100 tokens.

    The factor of 1.4 is for the reference model's forward pass.
    """
    model, preferences = context.model(step.base), context.rows(step, "loops")
    resolved = step.model_copy(update={"context": min(step.context, 256), "processes": 1})
    return _forecast_run(resolved, model, 1.4 * preferences.rows * 100, can_compile=False)


def forecast_rehearse(step: Rehearse, context: PlanContext) -> Forecast:
    """Forecast generating replay data. The output is the conversations for `sft`."""
    reply_tokens = _REPLY_FRACTION * step.count * step.max_tokens
    text_tokens = (step.documents or 0) * step.max_tokens
    generated_tokens = reply_tokens + text_tokens + _REQUEST_TOKENS * step.count
    forecast = Forecast()
    with suppress(UnknownInput):
        sizes = context.model(step.model).known_sizes()
        prompt_tokens = 2 * _REQUEST_TOKENS * step.count
        forecast = throughput.forecast_inference(
            sizes, step.workers, prompt_tokens, generated_tokens
        )
    conversations = min(step.conversations or step.count, step.count)
    forecast.output = TextStats(4 * reply_tokens, step.count).scaled(conversations / step.count)
    forecast.part_outputs = {
        "chats": TextStats(4 * reply_tokens, step.count),
        "text": TextStats(4 * (text_tokens or reply_tokens), step.documents or step.count),
    }
    return forecast


def forecast_mine_loops(step: MineLoops, context: PlanContext) -> Forecast:
    """Forecast loop mining, assuming prompts of 100 tokens, of which a quarter give a row."""
    sizes = context.model(step.model).known_sizes()
    prompts = min(step.limit, context.rows(step, "prompts").rows)
    generated_tokens = _REPLY_FRACTION * prompts * step.max_tokens
    forecast = throughput.forecast_inference(sizes, step.workers, 100 * prompts, generated_tokens)
    return replace(forecast, output=TextStats(0, prompts / 4))


def _forecast_run(
    step: TrainingStep,
    model: ModelInfo,
    tokens: float,
    data_sources: int = 0,
    can_compile: bool = True,
) -> Forecast:
    """Forecast loading, compiling, validating, and training on `tokens` tokens."""
    sizes = model.sizes
    if not sizes:
        raise UserError(f"{step.base} is a tokenizer, not a model. Give a model as the base.")
    forecast = Forecast(
        disk=_DISK_BYTES_PER_TRAINED_PARAMETER * trainable_parameters(sizes, step),
        output=replace(model, is_extended=False),
    )
    try:
        estimate = estimate_throughput(step, sizes, tokens, can_compile)
    except UserError as error:
        return replace(forecast, error=str(error))
    forecast.memory = estimate.memory
    forecast.seconds = (
        throughput.load_seconds(sizes)
        + (_COMPILE_SECONDS if estimate.compiled else 0)
        + _validation_seconds(step, sizes, tokens, data_sources)
        + (tokens + step.context) * estimate.seconds_per_token
    )
    return forecast


def _validation_seconds(
    step: TrainingStep, sizes: ModelSizes, tokens: float, data_sources: int
) -> float:
    """Estimate the time for validation, which runs at the start and one to eight times after."""
    sample_tokens = 0
    if isinstance(step, Train):
        tokens /= replay_cost_factor(step)
        samples = len(step.replay) + step.stops_early() * len(step.pairs)
        sample_tokens = samples * _SAMPLE_SEQUENCES * step.context
    bytes_per_set = min(VALIDATION_BYTES, max_validation_bytes(round(tokens)))
    total_bytes = max(data_sources, len(step.validation)) * bytes_per_set
    if step.base:
        total_bytes += min(bytes_per_set, len("".join(built_in_english(None)).encode()))
    runs = 1 + validation_count(tokens, total_bytes, sample_tokens)
    validation_tokens = total_bytes / 3
    seconds = validation_tokens * throughput.prefill_seconds_per_token(sizes, step.workers)
    if device_kind() == "cuda":
        seconds += _GRAPH_CAPTURE_SECONDS * sizes.num_layers
    return runs * seconds


def _initial_model(step: Train, context: PlanContext) -> ModelInfo:
    """Describe the base, or the model that will be built from scratch."""
    if step.base:
        return context.model(step.base)
    tokenizer = context.model(step.tokenizer or "")
    sizes = model_sizes(meta_model_from_config(new_model_config(step, tokenizer.vocab_size)))
    return replace(tokenizer, sizes=sizes, context_length=step.context, is_chat=False)


def _resolve_settings(
    step: AnyTrainingStep, model: ModelInfo, has_new_tokens: bool
) -> AnyTrainingStep:
    """Adjust the step as the run will: train new tokens' embeddings, and cap the context."""
    if has_new_tokens:
        step = with_trained_embeddings(step)
    return clamp_context(step, model.context_length, "The base")


def _corpus_tokens(path: str, model: ModelInfo | None, context: PlanContext) -> int | None:
    """Estimate a corpus's tokens, with an EOS for each document, and warn about its licences."""
    try:
        text = context.corpus(path)
    except UnknownInput:
        return None
    context.warnings += _license_warnings(_display_name(path, context), text)
    return round((model or ModelInfo(None, 0)).count_tokens(text) + text.rows)


def _example_tokens(step: Train, path: str, model: ModelInfo, context: PlanContext) -> int | None:
    """Estimate the tokens in one epoch of an input of pairs or of conversations."""
    try:
        if path in step.pairs:
            producer = context.recipe.steps.get(context.recipe.producer_of(path) or "")
            is_one_way = producer is not None and producer.kind == "backtranslate"
            return round(pair_tokens(model, context.corpus(path)) / (2 if is_one_way else 1))
        rows = context.rows(step.model_copy(update={"conversations": (path,)}), "conversations")
    except UnknownInput:
        return None
    return round(model.count_tokens(rows) + _TEMPLATE_TOKENS * rows.rows)


def pair_tokens(model: ModelInfo, pairs: TextStats) -> float:
    """Estimate the tokens of both directions of pairs, from the language's side of them."""
    each_way = model.count_tokens(pairs) + pairs.bytes / _OTHER_SIDE_BYTES_PER_TOKEN
    return 2 * (each_way + _TEMPLATE_TOKENS * pairs.rows)


def _license_warnings(name: str, text: TextStats) -> list[str]:
    """Say how much of a training corpus has a closed licence, or an unknown one."""
    warnings = []
    if closed := describe_licensed(text, lambda license: classify_license(license) in CLOSED_TERMS):
        warnings.append(
            f"{name}: {closed} has a closed licence and will be trained on. You may not be "
            "allowed to share the model."
        )
    if unknown := describe_licensed(
        text, lambda license: classify_license(license) is LicenseTerms.UNKNOWN
    ):
        warnings.append(
            f"{name}: {unknown} has no known licence and will be trained on. If you know the "
            "licence, give it as `license` in the `ingest` or `sort` step."
        )
    return warnings


def _display_name(path: str, context: PlanContext) -> str:
    """Name an input by its step, as in `split/train`, or else by its file name."""
    if context.recipe.producer_of(path):
        return Path(path).relative_to(context.recipe.out).as_posix()
    return Path(path).name
