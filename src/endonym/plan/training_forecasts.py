"""What training will take, by the same rules that will set it up."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from endonym.model.device import device_kind
from endonym.pipeline.errors import UserError
from endonym.plan import throughput as machine
from endonym.plan.context import Forecast, Outlook, Stream, Unknown
from endonym.plan.licenses import training_warnings
from endonym.plan.model_info import Model, model_at
from endonym.plan.text_stats import Text
from endonym.text.english import built_in_english
from endonym.train.data.mix import rows_for
from endonym.train.distributed.launch import how_many
from endonym.train.engine import memory
from endonym.train.engine.hyperparams import Tuning, regime_for, with_embeddings, within
from endonym.train.engine.init_model import empty_from, new_config
from endonym.train.engine.setup import VALIDATION_BYTES, watched_bytes
from endonym.train.steps import Ftpo, Sft, Train, Training

_TEMPLATE, _PACKING = 20, 0.95  # tokens around a conversation, and the share of a row that is used
BUILT_IN = Text(5000, 5)  # the default amount of built-in English
_ENGLISH_BYTES = len("".join(built_in_english(None)).encode())
_PLENTY = 10**15
_LOADING = {"cpu": 50e6, "cuda": 600e6}  # parameters a second; a CPU widens and packs them
_COMPILING, _RECORDING = 18, 0.05  # seconds; the second is for each layer, after each validation


def of_train(step: Train, outlook: Outlook) -> Forecast:
    """The mix is told as far as it can be, even if the base or the text cannot be looked at."""
    model, unique = None, list[int | None]()
    with suppress(Unknown):
        model = _starting(step, outlook)
    for path in step.corpus:
        unique.append(None)
        with suppress(Unknown):
            text = outlook.corpus(path)
            outlook.warnings += training_warnings(_name(path, outlook), text)
            unique[-1] = round((model or Model(None, 0)).tokens_in(text) + text.rows)
    names = [_name(path, outlook) for path in step.corpus]
    if not step.weights:
        names, unique = [" + ".join(names)], [None if None in unique else sum(filter(None, unique))]
    if (step.epochs and unique[0] is None) or (step.flops and not model):
        return Forecast(makes=model)
    step = _as_run(step, model, model.is_extended) if model else step
    flops = memory.flops_a_token(model.sizes, step) if model and model.sizes else 1
    try:
        counts = rows_for(step, names, [_PLENTY if n is None else max(n, 1) for n in unique], flops)
    except UserError as error:
        return Forecast(makes=model, fault=str(error))
    trained = (counts.sum(0) * step.context).tolist()
    found = _of_training(step, model, sum(trained), len(names)) if model else Forecast()
    shares = [tokens / sum(trained) for tokens in trained]
    found.streams = list(map(Stream, names, unique, trained, shares))
    return found


def of_sft(step: Sft, outlook: Outlook) -> Forecast:
    model = model_at(step.base, outlook)
    try:
        rows = outlook.rows(step, "conversations")
    except Unknown:
        return Forecast(makes=model)
    size = round(model.tokens_in(rows) + _TEMPLATE * rows.rows)
    trained, share = round(step.epochs * size), 1 - step.replay_share * bool(step.replay)
    run = _as_run(step, model, not model.is_chat)
    found = _of_training(run, replace(model, is_chat=True), trained / _PACKING / share, 0)
    found.streams = [Stream("conversations", size, trained, share)]
    return found


def of_ftpo(step: Ftpo, outlook: Outlook) -> Forecast:
    """It reads each row with its adapter and without, and mostly stops within an epoch."""
    model, rows = model_at(step.base, outlook), outlook.rows(step, "loops")
    short = step.model_copy(update={"context": min(step.context, 256), "processes": 1})
    return _of_training(short, model, 1.4 * rows.rows * 100, 0)


class Pace(NamedTuple):
    seconds: float
    """For a token."""
    memory: float
    compiled: bool


def pace_of(step: Training, sizes: memory.Sizes, tokens: float) -> Pace:
    """A run that cannot fit is refused."""
    memory.check_fits(sizes, step, processes := how_many(step.processes))
    regime = regime_for(step, max(1, math.ceil(tokens / step.context)), sizes.width, 0)
    compiled = memory.compiles(sizes, step, regime, processes, not isinstance(step, Ftpo))
    rows = math.ceil(regime.rows_a_step / processes)
    fit = memory.choose_fit(sizes, step, rows, processes, compiled)
    each = machine.to_train(sizes, step, fit, rows * step.context, compiled)
    peak = memory.bytes_needed(sizes, step, fit, processes, compiled)
    return Pace(each / processes, peak + memory.PROCESS_BYTES * (device_kind() == "cpu"), compiled)


def _of_training(step: Training, model: Model, tokens: float, streams: int) -> Forecast:
    if not (sizes := model.sizes):
        raise UserError(f"{step.base} is a tokenizer, and no model.")
    with_a_checkpoint = 16 * memory.trained_in(sizes, step)
    found = Forecast(disk=with_a_checkpoint, makes=replace(model, is_extended=False))
    try:
        each, found.memory, compiled = pace_of(step, sizes, tokens)
    except UserError as error:
        return replace(found, fault=str(error))
    panel = min(VALIDATION_BYTES, watched_bytes(round(tokens)))
    watched = max(streams, len(step.validation)) * panel + min(panel, _ENGLISH_BYTES) * bool(
        step.base
    )
    looks = 1 + min(max(1, tokens // max(watched, 1)), 8)
    look = watched / 3 * machine.to_read(sizes, step.workers)
    watching = looks * (look + _RECORDING * sizes.layers * (device_kind() == "cuda"))
    compiling = _COMPILING * compiled
    found.seconds = loading(sizes) + compiling + watching + (tokens + step.context) * each
    return found


def loading(sizes: memory.Sizes) -> float:
    return 1 + sizes.parameters / _LOADING[device_kind()]


def _starting(step: Train, outlook: Outlook) -> Model:
    if step.base:
        return model_at(step.base, outlook)
    tokenizer = model_at(step.tokenizer or "", outlook)
    sizes = memory.sizes_of(empty_from(new_config(step, tokenizer.entries)))
    return replace(tokenizer, sizes=sizes, context=step.context, is_chat=False)


def _as_run(step: Tuning, model: Model, new_tokens: bool) -> Tuning:
    """With tokens that it has never been trained on, the embeddings train too."""
    return within(with_embeddings(step) if new_tokens else step, model.context, "The base")


def _name(path: str, outlook: Outlook) -> str:
    made = outlook.recipe.maker_of(path)
    return Path(path).relative_to(outlook.recipe.out).as_posix() if made else Path(path).name
