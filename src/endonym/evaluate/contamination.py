"""Finds test text that a model was trained on, by its content.

The test texts are indexed as word n-grams, and the training text of the model and of all its
ancestors is streamed past that index, with the search that `decontaminate` uses.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from endonym.checks.overlap import build_index, ngrams, search
from endonym.data.chats import chat_of
from endonym.data.corpus import GENERATED, open_corpus
from endonym.data.items import read_rows, strings_in
from endonym.data.lines import read_lines
from endonym.data.shards import Shard
from endonym.evaluate.lookup import Task
from endonym.model.llama import with_history
from endonym.pipeline.ancestry import TrainingRun, Unavailable, ancestry
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.lineage import lineage
from endonym.pipeline.sources import Source
from endonym.text.batching import by_size

NGRAM = 13
"""As in `decontaminate`, so that nothing which it has passed is reported here."""
_SHARE, _WORDS = 1 / 3, 100
"""A text was trained on if this share of its words, or this many, lie in shared n-grams."""
_BRIEF = 300
"""Bytes. A sentence in a training text this brief is the whole of it, and no stock phrase."""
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
        tests = _Tests(texts_by_task)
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


class _Tests:
    """The test texts as an index, and which parts of them have been seen in training text."""

    def __init__(self, texts_by_task: dict[str, list[str]]) -> None:
        self._sizes = {task: len(texts) for task, texts in texts_by_task.items()}
        every = [text.strip() for texts in texts_by_task.values() for text in texts]
        self._texts = pa.array(every, pa.large_string())
        listed = ngrams(self._texts, NGRAM, np.ones(len(every), bool))
        self._rows, self._index, self._entries = listed.rows, None, np.empty(0, int)
        if len(listed.keys):
            self._index, self._entries = build_index(listed, np.zeros(len(listed.keys), int))
        self._is_long = np.zeros(len(every), bool)
        self._is_long[ngrams(self._texts, NGRAM, np.zeros(len(every), bool)).rows] = True
        # Threads share these. They only ever set an element, so they need no lock.
        self._seen = np.zeros(len(listed.keys), bool)
        self._seen_alone = np.zeros(len(listed.keys), bool)
        self._copied = np.zeros(len(every), bool)

    def search(self, texts: pa.ChunkedArray) -> None:
        """Note what these training texts share with the tests."""
        brief = texts.filter(pc.less_equal(pc.binary_length(texts), _BRIEF))
        if self._index is not None:
            self._seen[np.flatnonzero(search(self._index, texts, NGRAM).entries)] = True
            self._seen_alone[np.flatnonzero(search(self._index, brief, NGRAM).entries)] = True
        if len(brief):  # which also finds texts too short to have an n-gram
            whole = pc.utf8_trim_whitespace(brief).cast(pa.large_string()).combine_chunks()
            self._copied[np.asarray(pc.is_in(self._texts, whole))] = True

    def counts(self) -> dict[str, int]:
        """How many texts of each task were trained on.

        Unrelated documents share short stock sentences. So a text of under `NGRAM` words counts
        only where chance cannot explain it: the task also has a long text that was trained on,
        or half of its texts were, or over one in twenty was a training text by itself.
        """
        seen = self._seen[self._entries]
        starts_run = seen & ((np.diff(self._rows, prepend=-1) > 0) | ~np.roll(seen, 1))
        shared = self._by_text(seen + (NGRAM - 1) * starts_run)
        words = self._by_text(np.ones(len(seen))) + NGRAM - 1
        found = (shared >= np.minimum(_SHARE * words, _WORDS)) | self._copied
        alone = self._by_text(self._seen_alone[self._entries]) > 0
        counts, start = {}, 0
        for task, size in self._sizes.items():
            own = slice(start, start := start + size)
            count = int(found[own].sum())
            is_real = (found & self._is_long)[own].any() or 2 * count >= size
            counts[task] = count if is_real or alone[own].sum() > max(1, size / 20) else 0
        return counts

    def _by_text(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows, values, len(self._texts))


def _search_runs(job: Job, runs: list[TrainingRun], tests: _Tests) -> list[str]:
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


def _search_corpus(job: Job, source: Source, tests: _Tests) -> None:
    """Read it as training did. Its unreadable records are no part of the evaluation's output."""

    def search_shard(shard: Shard) -> None:
        tests.search(shard.read(["text"])["text"])

    with tempfile.TemporaryDirectory(dir=job.scratch) as place:
        aside = replace(job, out=Path(place), scratch=Path(place), cluster=None)
        shards = open_corpus(aside, [source]).shards
        aside.map("Checking for trained-on text", search_shard, [(one,) for one in shards])


def _search_texts(texts: Iterable[str], tests: _Tests) -> None:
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


def trained_on(models: Sequence[Source], tasks: Sequence[Task]) -> list[str]:
    """The plainest leak: the very files that the model, or one that it is made from, was given."""
    made = lineage([model for model in map(with_history, models) if model.artifact])
    seen = {
        record.digest
        for manifest in (entry.manifest for entry in made)
        for record in manifest.inputs
        if (manifest.kind, record.field) in {("train", "corpus"), ("sft", "replay")}
    }
    return [
        f"{task.name} is text that this model was trained on, so its score is too good."
        for task in tasks
        if any(source.digest in seen for source in task.data)
    ]
