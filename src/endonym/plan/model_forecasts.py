"""What the steps that run or rewrite a model will take."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from endonym.data.corpus import is_corpus
from endonym.evaluate.steps import Eval
from endonym.evaluate.task.schema import read_definitions
from endonym.evaluate.task.spec import SHIPPED, parse
from endonym.model.device import device_kind
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source
from endonym.pipeline.workers import usable_cores
from endonym.plan import throughput as machine
from endonym.plan.context import Forecast, Outlook, Unknown
from endonym.plan.model_info import Model, model_at
from endonym.plan.text_stats import Text, survey, survey_rows
from endonym.plan.training_forecasts import BUILT_IN, loading
from endonym.release.gguf.calibration import CHUNK, JUDGED_CHUNKS
from endonym.release.merge.verify import CHECKED_BYTES
from endonym.release.steps import Export, Merge
from endonym.tokenizer.steps import ExtendTokenizer, TrainTokenizer
from endonym.train.engine.memory import PROCESS_BYTES, Sizes
from endonym.train.steps import MineLoops, Rehearse

_BENCHMARK = Text(600_000, 1000)  # one on the Hub, which is not looked at
_LEARNING = 3e6  # bytes a second on each core, for a tokenizer
_STREAMING = 1.2e9, 40e6  # bytes of memory, and weights a second


def of_tokenizer(step: TrainTokenizer, outlook: Outlook) -> Forecast:
    found = Forecast(
        disk=70 * step.vocab_size, makes=Model(None, step.vocab_size, None, step.vocab_size)
    )
    with suppress(Unknown):
        size = outlook.text(step, "corpus").up_to(step.max_bytes).bytes
        found.seconds = 1 + size / _LEARNING / (step.workers or usable_cores())
        found.memory = 5e8 + size
    return found


def of_extension(step: ExtendTokenizer, outlook: Outlook) -> Forecast:
    base, sizes = _model(step.base, outlook)
    more = step.add * sizes.width
    sizes = sizes._replace(
        parameters=sizes.parameters + more,
        embeddings=sizes.embeddings + more,
        vocab_size=sizes.vocab_size + step.add,
    )
    found = _running(sizes, step.workers, 4000 * (step.start == "fitted"), 0)
    size = outlook.text(step, "corpus").up_to(step.max_bytes).bytes
    found.seconds = (found.seconds or 0) + size / 1e6
    return replace(
        found,
        disk=2 * sizes.parameters,
        makes=replace(base, sizes=sizes, learned=step.add, is_extended=True),
    )


def of_eval(step: Eval, outlook: Outlook) -> Forecast:
    model, sizes = _model(step.model, outlook)
    tasks = [_task(given, step, outlook) for given in step.task]
    written = sum(task.written for task in tasks) * step.samples
    return _running(sizes, step.workers, sum(map(model.tokens_in, tasks)), written)


def of_rehearsal(step: Rehearse, outlook: Outlook) -> Forecast:
    written = 0.6 * step.count * step.max_tokens
    found, kept = Forecast(), min(step.conversations or step.count, step.count)
    with suppress(Unknown):
        found = _running(_model(step.model, outlook)[1], step.workers, 40 * step.count, written)
    found.makes = Text(4 * written, step.count).part(kept / step.count)
    return replace(found, parts={"text": step.count / kept})


def of_mining(step: MineLoops, outlook: Outlook) -> Forecast:
    _, sizes = _model(step.model, outlook)
    count = min(step.limit, outlook.rows(step, "prompts").rows)
    found = _running(sizes, step.workers, 100 * count, 0.6 * count * step.max_tokens)
    return replace(found, makes=Text(0, count / 4))


def of_merge(step: Merge, outlook: Outlook) -> Forecast:
    model, sizes = _model(step.models[0], outlook)
    peak, speed = _STREAMING
    found = Forecast(sizes.parameters / speed, peak, 2 * sizes.parameters, makes=model)
    if step.check == "always" or (step.check == "auto" and sizes.parameters <= 1.2e9):
        text = outlook.text(step, "validation") if step.validation else BUILT_IN
        check = _running(sizes, step.workers, model.tokens_in(text.up_to(CHECKED_BYTES)), 0)
        found.seconds = sizes.parameters / speed + 3 * (check.seconds or 0)
        found.memory = check.memory
    return found


def of_export(step: Export, outlook: Outlook) -> Forecast:
    """llama.cpp is taken to be as fast as torch."""
    model, sizes = _model(step.model, outlook)
    bits = [
        int(found[0]) + 0.7 if (found := re.search(r"\d+", quant)) else 5 for quant in step.quant
    ]
    chunks = JUDGED_CHUNKS * (1 + len(bits)) + step.chunks * (step.imatrix and min(bits) < 8)
    has_text = step.corpus or step.conversations
    read = CHUNK * chunks if has_text else model.tokens_in(BUILT_IN) * (1 + len(bits))
    reading = read * machine.to_read(sizes, step.workers)
    seconds = 10 + sizes.parameters * (1 + len(bits)) / _STREAMING[1] + reading
    disk = sizes.parameters * (2 + sum(bits) / 8)
    return Forecast(seconds, PROCESS_BYTES + 2 * sizes.parameters, disk, makes=model)


def _model(path: str, outlook: Outlook) -> tuple[Model, Sizes]:
    if not (model := model_at(path, outlook)).sizes:
        raise Unknown
    return model, model.sizes


def _running(sizes: Sizes, workers: int | None, read: float, written: float) -> Forecast:
    seconds = read * machine.to_read(sizes, workers) + written * machine.to_write(sizes, workers)
    on_cpu = device_kind() == "cpu"
    peak = 2e9 + 2 * sizes.parameters
    if on_cpu:  # its weights are packed for speed, beside the file's own
        peak = PROCESS_BYTES + 7 * sizes.parameters
    return Forecast(loading(sizes) + seconds, peak, 10 * (read + written))


def _task(given: str, step: Eval, outlook: Outlook) -> Text:
    naming = parse(given, Path())
    own = read_definitions(SHIPPED / f"{naming.task}.toml").values() if naming.task else ()
    path = naming.path or next((one.data[0] for one in own if one.data), "")
    text: Text = outlook.look(path, "task", _rows_or_text) if path else _BENCHMARK
    if step.limit:
        share = min(1, step.limit / (text.rows or 100))
        text = replace(text.part(share), written=text.written * share)
    if all(one.kind == "bits" for one in own) and text.rows:
        return text.up_to(step.max_bytes)
    replies = sum(step.max_tokens or one.max_tokens for one in own if one.kind == "reply")
    ways = 1.3 * (1 + (step.shots or 0)) * (2 if step.control and not path else 1) if own else 1
    return replace(text, bytes=text.bytes * ways, written=text.written + 0.7 * replies * text.rows)


def _rows_or_text(source: Source) -> Text:
    if any(name.endswith(".toml") for name in source.files):
        raise Unknown
    try:
        return survey(source) if is_corpus(source) or not source.manifest else survey_rows(source)
    except UserError:
        return survey_rows(source)
