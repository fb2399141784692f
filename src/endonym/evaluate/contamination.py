"""Finds test text that a model was trained on, by its content.

The training text of the model and of all its ancestors is searched, with the n-gram code that
`decontaminate` uses.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from endonym.checks.training_overlap import SeenTexts
from endonym.data.benchmark_items import read_rows, strings_in
from endonym.data.chat_formats import chat_of
from endonym.data.corpus import GENERATED, open_corpus
from endonym.data.jsonl_io import read_lines
from endonym.data.shards import Shard
from endonym.pipeline.ancestry import TrainingRun, Unavailable, ancestry
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.sources import Source
from endonym.text.batching import by_size

_BATCH_BYTES = 2**22


class Overlap(NamedTuple):
    """What a model's tests share with its training data."""

    items: dict[str, int]
    """For each task, how many of its texts are in the training data."""
    warnings: list[str]
    """One for each task that has any, and one for training data that could not be checked."""


def overlap_with_training(
    job: Job, models: Sequence[Source], texts_by_task: dict[str, list[str]]
) -> Overlap:
    """Count each task's texts that `models`, or the models behind them, were trained on.

    Give one text for each item, as it would stand in a document: a cloze item with its gap filled,
    and a question without its instructions and wrong choices.
    """
    items = dict.fromkeys(texts_by_task, 0)
    runs, lost = ancestry(*models)
    unchecked = [f"the earlier model {name} has been deleted, moved or changed" for name in lost]
    if runs and any(texts_by_task.values()):
        tests = SeenTexts(texts_by_task)
        unchecked += _search_runs(job, runs, tests)
        items = tests.counts()
    warnings = [
        f"{task} is text that this model was trained on, so its score is too good."
        if count == len(texts_by_task[task])
        else f"{task} has text that this model was trained on ({count:,} of "
        f"{len(texts_by_task[task]):,} items), so its score is too good."
        for task, count in items.items()
        if count
    ]
    if unchecked:
        warnings.append(
            "Some of this model's training data could not be checked for test text, so its "
            f"scores may be too good: {'; '.join(dict.fromkeys(unchecked))}."
        )
    return Overlap(items, warnings)


def _search_runs(job: Job, runs: list[TrainingRun], tests: SeenTexts) -> list[str]:
    """Search each input once. Return what could not be searched, and why."""
    unchecked, done = [], set()
    for run, record in [(one, record) for one in runs for record in one.trained_inputs()]:
        limit = run.settings.get("limit") if record.field == "conversations" else None
        if (record.digest, limit) in done:
            continue
        try:
            source = run.find(record)
            if record.field == "conversations":
                _search_texts(_turns(source, limit), tests)
            elif record.field == "loops":
                _search_texts(_loop_contexts(source, run.folder), tests)
            else:
                _search_corpus(job, source, tests)
            done.add((record.digest, limit))
        except Unavailable as why:
            unchecked.append(f"{record.name} {why}")
        except (UserError, OSError, ValueError):
            unchecked.append(f"{record.name} can no longer be read")
    return unchecked


def _search_corpus(job: Job, source: Source, tests: SeenTexts) -> None:
    """Read it as training did. Its unreadable records are no part of the evaluation's output."""

    def search_shard(shard: Shard) -> None:
        tests.search(shard.read(["text"])["text"])

    with tempfile.TemporaryDirectory(dir=job.scratch) as place:
        aside = replace(job, out=Path(place), scratch=Path(place), cluster=None)
        shards = open_corpus(aside, [source]).shards
        aside.map("Checking for trained-on text", search_shard, [(one,) for one in shards])


def _search_texts(texts: Iterable[str], tests: SeenTexts) -> None:
    for batch in by_size(texts, len, _BATCH_BYTES):
        tests.search(pa.chunked_array([batch], pa.large_string()))


def _turns(conversations: Source, limit: int | None) -> Iterator[str]:
    """Each turn, and each conversation whole, since a test may span a question and its answer."""
    for row in islice(read_rows(conversations), limit):
        messages = chat_of(row.fields)["messages"]
        turns = [message["content"] for message in messages if message["content"]]
        yield from turns
        yield "\n".join(turns)
        yield from (text for m in messages for _, text in strings_in(m.get("tool_calls")))


def _loop_contexts(loops: Source, model: Path) -> Iterator[str]:
    """The prompts and replies that FTPO read, which are stored as token ids."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str((model / "tokenizer.json").read_text("utf-8"))
    return (tokenizer.decode(row["context"]) for row in read_lines(loops.path / GENERATED))
