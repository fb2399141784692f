"""What the corpus and teacher steps will take. Only foreign text is expected to be dropped."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from endonym.corpus.language_steps import Cleaning, Filter
from endonym.corpus.steps import Gate, Ingest, Sample, Split
from endonym.data.corpus import files_of
from endonym.data.jsonl_io import write_lines
from endonym.data.option_checks import check_formats, check_usage
from endonym.evaluate.steps import Suite
from endonym.pipeline.errors import UserError
from endonym.pipeline.runner import estimate
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Step
from endonym.pipeline.workers import usable_cores
from endonym.plan.context import Forecast, Outlook, Unknown
from endonym.plan.licenses import after_gate, gate_warnings
from endonym.plan.text_stats import Text
from endonym.plan.units import count_of
from endonym.quality.steps import Quality
from endonym.synth.steps import MixRows, Taught, Translate, Writing

_SPEED, _CLEANING_SPEED = 50e6, 15e6  # bytes a second on each core
_SHARD, _PROCESS, _WORKER = 16e6, 350e6, 150e6
_STORED = 0.35  # of its text, is a corpus on disk
_ROW = 700  # bytes in a conversation
_REPLY = 300  # tokens in a scored reply, since a weak model often runs to the limit
_TEACHER = 40  # tokens a second in each reply
_TRIED = 50  # items in a dry run


def of_corpus(step: Step, outlook: Outlook) -> Forecast:
    text = _ingested(step, outlook) if isinstance(step, Ingest) else outlook.text(step, "corpus")
    cores = min(step.workers or usable_cores(), 1 + text.bytes // _SHARD)
    seconds = 0.5 + text.bytes / cores / (_CLEANING_SPEED if isinstance(step, Cleaning) else _SPEED)
    found = Forecast(seconds, _PROCESS + _WORKER * cores, _STORED * text.bytes, makes=text)
    if isinstance(step, Filter) and not step.reference and not step.identifier:
        found.makes = own if (own := text.in_language(step.language)).sample else text
    if isinstance(step, Gate):
        found.makes, found.warnings = after_gate(text, step), gate_warnings(text, step)
        if not found.makes.bytes:
            found.makes, found.fault = text, "all the text would be dropped because of its licence."
    if isinstance(step, Split):
        found.parts = {name: getattr(step, name) for name in step.parts()[1:]}
        found.parts["train"] = 1 - sum(found.parts.values())
    if isinstance(step, Sample):
        size = step.size or min(other.bytes for other in outlook.texts(step, "like"))
        found.makes = text.up_to(size * step.share)
        if size * step.share > text.bytes:
            found.fault = f"{size * step.share:,.0f} bytes are wanted of {text.bytes:,.0f}."
    return found


def _ingested(step: Ingest, outlook: Outlook) -> Text:
    """Survey the inputs, and raise the error that `ingest` would for an option that is unused."""
    texts = outlook.texts(step, "corpus", step)
    if not step.english and not any(map(outlook.recipe.maker_of, step.corpus)):
        sources = (find_source(path, hashed=False) for path in step.corpus)
        check_formats([piece for source in sources for piece in files_of(source)], step)
        if len(usages := [text.usage for text in texts if text.usage]) == len(texts):
            check_usage(usages, step)
    return sum(texts, Text()).up_to(step.max_bytes)


def of_suite(step: Suite, outlook: Outlook) -> Forecast:
    """A word is chosen among four, and a sentence between two."""
    text = outlook.text(step, "corpus")
    sentence = 100 * sum(len(t.encode()) for t in text.sample) / max(sum(map(len, text.sample)), 1)
    replies = step.replies * (1 + 2 * bool(step.parallel) + 12 * step.skills)
    size = text.up_to(step.max_bytes).bytes + sentence * (4.5 * step.items + replies)
    return Forecast(2, _PROCESS, size, makes=Text(size, 0, text.sample, written=_REPLY * replies))


def of_mix(step: MixRows, outlook: Outlook) -> Forecast:
    rows = outlook.rows(step, "rows")
    return Forecast(2 + rows.rows / 1000, _PROCESS, 1.5 * rows.bytes, makes=rows)


def of_teaching(step: Taught | Quality, outlook: Outlook) -> Forecast:
    """A dry run on a few items, scaled up. The sample stands in for the corpus."""
    small: dict[str, Any] = {"against": (), "reference": (), "identifier": None}
    if isinstance(step, Translate):
        text = outlook.rows(step, "items")
        makes = text.part(min(1, (step.limit or text.rows) / max(text.rows, 1)))
        small, count = small | {"limit": _TRIED}, makes.rows
    elif isinstance(step, Writing):
        text, count = outlook.text(step, "corpus"), step.count * (len(step.kinds) or 5)  # type: ignore[attr-defined]
        small, makes = small | {"count": 10}, replace(text, bytes=count * _ROW, rows=count)
    else:
        assert isinstance(step, Quality)
        text = outlook.text(step, "corpus")
        small, makes, count = {"sample": _TRIED}, text.part(step.keep), min(step.sample, text.rows)
    found = Forecast(2 + count / 500, _PROCESS, 2 * makes.bytes, makes=makes)
    if not step.endpoint:
        return found
    try:
        asked = _dry_run(step.model_copy(update=small), text)
    except Unknown:
        return replace(found, seconds=None)
    scale = count / max(asked["items"], 1)
    requests, sent, written = (scale * asked[k] for k in ("requests", "tokens_in", "tokens_out"))
    found.seconds = (requests / 4 + written / _TEACHER) / step.concurrency
    found.cost = step.cost(sent, written) if step.price else None
    found.asks = f"{requests:,.0f} requests, {count_of(sent)} tokens in, {count_of(written)} out"
    found.asks += f", for {found.cost:,.2f}" if step.price else ""
    return found


def _dry_run(step: Step, text: Text) -> dict[str, Any]:
    if not text.sample:  # it is on the Hub
        raise Unknown
    with tempfile.TemporaryDirectory() as scratch:
        if "corpus" in type(step).model_fields:
            write_lines(sample := Path(scratch, "sample.jsonl"), ({"text": t} for t in text.sample))
            step = step.model_copy(update={"corpus": (str(sample),)})
        try:
            return estimate(step).results
        except UserError:  # the sample is not the corpus
            raise Unknown from None
