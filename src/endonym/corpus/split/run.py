"""`split`: held-out sets that share no document with the training set, and do not move."""

import math
from bisect import bisect_left
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from endonym.corpus.dedup.find_duplicates import Sketches, sketch
from endonym.corpus.split.assignment import TRAIN, Choice, choose_sets
from endonym.corpus.split.leaks import all_copies, rare_leaks
from endonym.corpus.steps import SETS, Split
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.corpus_writer import Drop, Verdicts, Written, finish_corpus, write_shard
from endonym.data.dates import day_number, iso_day
from endonym.data.grouping import string_keys
from endonym.data.origins import Origins, origins_of, unmarked_piece_size, with_unmarked_pieces
from endonym.data.shards import Shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table

_ATTEMPTS = 20


class _Facts(NamedTuple):
    path: Path
    """Rows of sources' hashes, days and `Origins`, with a column for each document."""
    unread_dates: int
    example: str | None


def split(step: Split, job: Job) -> Outcome:
    """Choose the sets, look for copies between them, and write each as a corpus of its own."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    place = job.place("facts")
    surveys = [(shard, place / f"{n}.npy") for n, shard in enumerate(corpus.shards)]
    facts = job.map("Surveying", _survey, surveys)
    sources, days, *others = np.hstack([np.load(shard.path) for shard in facts])
    origins = Origins(*others)
    if size := unmarked_piece_size(job.sources["corpus"]):
        tables = (shard.read(["id", "source", "url", "date"]) for shard in corpus.shards)
        origins = with_unmarked_pieces(origins, tables, size)

    sketches = sketch(job, corpus.shards, step.threshold)
    choice, drops = _without_leaks(step, job, sketches, origins, days)
    parts, dropped = choice.parts, [drop.row for drop in drops]
    tasks = []
    for n, (start, end) in enumerate(pairwise(corpus.starts().tolist())):
        own = drops[bisect_left(dropped, start) : bisect_left(dropped, end)]
        own = [drop._replace(row=drop.row - start) for drop in own]
        tasks.append((corpus.shards[n], parts[start:end], own, job.out, n))
    outcome = finish_corpus(job, corpus, job.map("Writing", _write, tasks))

    parts[dropped] = -1
    sets = {name: parts == part for part, name in enumerate(SETS) if (parts == part).any()}
    rows = [_describe(name, sources[chosen], days[chosen]) for name, chosen in sets.items()]
    columns = ["set", "documents", "sources", "from", "to"]
    outcome.tables = [Table(title="Sets", columns=columns, rows=rows)]
    outcome.results = {"parts": {name: int(chosen.sum()) for name, chosen in sets.items()}}
    if unread := sum(shard.unread_dates for shard in facts):
        example = next(shard.example for shard in facts if shard.example)
        outcome.warnings.append(
            f"{unread:,} dates, such as '{example}', do not start with the year, so their "
            "documents count as undated. Give ingest a --date-format."
        )
    if step.latest_from and "latest" not in sets:
        outcome.warnings.append(f"There is no latest set: nothing is from {step.latest_from} on.")
    elif step.latest and days.any() and "latest" not in sets:
        outcome.warnings.append("There is no latest set: too many documents share the last dates.")
    outcome.warnings += _small_corpus_warnings(choice)
    return outcome


def _survey(shard: Shard, path: Path) -> _Facts:
    table = shard.read(["source", "date", "text", "metadata"])
    dates = table["date"].fill_null("").combine_chunks().dictionary_encode()
    written = dates.dictionary.to_pylist()
    days = np.array([day_number(date) for date in written], np.uint64)
    unread = (days == 0) & np.array([bool(date) for date in written])
    which = np.asarray(dates.indices)
    np.save(path, [string_keys(table["source"]), days[which], *origins_of(table)])
    return _Facts(
        path, int(unread[which].sum()), written[unread.argmax()] if unread.any() else None
    )


def _without_leaks(
    step: Split, job: Job, sketches: Sketches, origins: Origins, days: np.ndarray
) -> tuple[Choice, list[Drop]]:
    """The sets and the rows to drop. If dropping them leaves a set too small, choose again."""
    usable = np.ones(len(days), bool)
    choice = choose_sets(step, origins, days, usable)
    for _ in range(_ATTEMPTS):
        drops = (all_copies if step.copies == "drop" else rare_leaks)(job, sketches, choice.parts)
        usable[[drop.row for drop in drops]] = False
        former, choice = choice, choose_sets(step, origins, days, usable) if drops else choice
        if np.array_equal(former.parts, choice.parts):
            left = set(choice.parts[usable].tolist()) | {TRAIN}
            if all(SETS.index(name) in left for name in {"validation", "test"} & {*step.parts()}):
                return choice, drops
            break
    raise UserError(
        "Too little is left to hold out: nearly every document has a copy in the training set. "
        "Run dedup before split."
    )


def _small_corpus_warnings(choice: Choice) -> list[str]:
    if choice.cuts_short_documents:
        return [
            "There are too few documents to hold out whole ones, so one unbroken stretch of each "
            "is held out. When the corpus grows, whole documents will be held out instead."
        ]
    return [
        f"The corpus is small, so the share of the {name} set was raised to fill it. To keep this "
        "set when documents are added or removed, "
        f"set {name} = {math.floor(share * 1e6 + 1) / 1e6}."
        for name, share in choice.raised.items()
    ]


def _write(shard: Shard, parts: np.ndarray, drops: list[Drop], out: Path, number: int) -> Written:
    masks = {name: parts == part for part, name in enumerate(SETS)}
    return write_shard(shard.read(), Verdicts(drops), out, number, masks)


def _describe(name: str, sources: np.ndarray, days: np.ndarray) -> list[str | int | float | None]:
    dated = days[days > 0]
    span = [iso_day(int(day)) for day in (dated.min(), dated.max())] if len(dated) else [None, None]
    return [name, len(days), len(np.unique(sources)), *span]
