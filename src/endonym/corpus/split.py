"""`split`: held-out sets that look like the corpus, and share no document with it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from endonym.corpus.copies import Copies, find_copies, sketch
from endonym.corpus.steps import SETS, Split
from endonym.data.corpus import open_corpus, with_unique_ids
from endonym.data.dates import day_number, iso_day
from endonym.data.grouping import string_keys
from endonym.data.shards import Shard
from endonym.data.writing import Verdicts, Written, finish_corpus, write_shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table

TRAIN, VALIDATION, TEST, LATEST = range(len(SETS))
MAX_NEAR_LEAKS = 0.001
MAX_LATEST = 0.2
"""Unless more was asked for, the latest dates may take this share of the dated documents."""


class _Facts(NamedTuple):
    path: Path
    """Rows of sources' hashes, days and lots, with a column for each document."""
    unread_dates: int
    example: str | None


def split(step: Split, job: Job) -> Outcome:
    """Choose the sets, look for copies between them, and write each as a corpus of its own."""
    corpus = with_unique_ids(job, open_corpus(job, job.sources["corpus"]))
    place, starts = job.place("facts"), corpus.starts()
    surveys = [(shard, step.seed, place / f"{n}.npy") for n, shard in enumerate(corpus.shards)]
    facts = job.map("Surveying", _survey, surveys)
    sources, days, lots = np.hstack([np.load(shard.path) for shard in facts])
    parts = _choose(step, sources, days, lots)
    leaks = _leaks(
        find_copies(job, sketch(job, corpus.shards, step.threshold), parts == TRAIN), parts
    )
    tasks = [
        (shard, parts[start:end], leaks.within(start, end), job.out, n)
        for n, (shard, start, end) in enumerate(
            zip(corpus.shards, starts, starts[1:], strict=False)
        )
    ]
    outcome = finish_corpus(job, corpus, job.map("Writing", _write, tasks))

    parts[leaks.rows] = -1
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
    if step.latest and days.any() and "latest" not in sets:
        outcome.warnings.append("There is no latest set: too many documents share the last dates.")
    return outcome


def _survey(shard: Shard, seed: int, path: Path) -> _Facts:
    table = shard.read(["source", "date", "text"])
    dates = table["date"].fill_null("").combine_chunks().dictionary_encode()
    written = dates.dictionary.to_pylist()
    days = np.array([day_number(date) for date in written], np.uint64)
    unread = (days == 0) & np.array([bool(date) for date in written])
    which = np.asarray(dates.indices)
    # A document's lot comes from its text, so that its file and its place do not matter.
    np.save(path, [string_keys(table["source"]), days[which], string_keys(table["text"], seed)])
    return _Facts(
        path, int(unread[which].sum()), written[unread.argmax()] if unread.any() else None
    )


def _choose(step: Split, sources: np.ndarray, days: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """Each document's set.

    Documents are lined up by source and month, at random within each, and drawn at even steps.
    So every stratum gives its share to within one document, however small it is.
    """
    parts = np.full(len(days), TRAIN, np.int8)
    parts[_latest(days, step.latest)] = LATEST
    line = np.lexsort([lots, days // 100, sources])
    line = line[parts[line] == TRAIN]
    wanted = [
        max(1, round(share * len(days))) if share else 0 for share in (step.validation, step.test)
    ]
    if sum(wanted) >= len(line):
        raise UserError(
            f"Too few documents ({len(days):,}) to hold some out and train on the rest. "
            "Cut long ones with ingest's --unit or --max-chars."
        )
    held_out = line[_evenly(sum(wanted), len(line))]
    parts[held_out] = TEST
    parts[held_out[_evenly(wanted[0], len(held_out))]] = VALIDATION
    return parts


def _evenly(count: int, size: int) -> np.ndarray:
    return (2 * np.arange(count) + 1) * size // max(2 * count, 1)


def _latest(days: np.ndarray, share: float) -> np.ndarray:
    """The fewest whole days that reach `share`; none if a crawl gave its date to most pages."""
    dated = np.sort(days[days > 0])
    if share and len(dated):
        chosen = days >= dated[-max(1, round(share * len(dated)))]
        if chosen.sum() <= max(2 * share, MAX_LATEST) * len(dated) and chosen.sum() < len(dated):
            return chosen
    return np.zeros(len(days), bool)


def _leaks(copies: Copies, parts: np.ndarray) -> Copies:
    """The few held-out documents to drop for resembling one in another set. More is an error."""
    leaks = copies.where(np.flatnonzero(parts[copies.rows] != parts[copies.keepers]))
    held_out = np.count_nonzero(parts != TRAIN)
    if leaks.exact.any() or len(leaks.rows) >= max(MAX_NEAR_LEAKS * held_out, 1):
        raise UserError(
            f"The sets would leak: {len(leaks.rows):,} of {held_out:,} held-out documents have a "
            f"copy in another set ({leaks.exact.sum():,} exact), such as {leaks.keeper_ids[0]}. "
            "Run dedup first, on all the sources together and with the same threshold."
        )
    return leaks


def _write(shard: Shard, parts: np.ndarray, leaks: Copies, out: Path, number: int) -> Written:
    masks = {name: parts == part for part, name in enumerate(SETS)}
    return write_shard(shard.read(), Verdicts(leaks.drops("leak", "leak")), out, number, masks)


def _describe(name: str, sources: np.ndarray, days: np.ndarray) -> list[str | int | float | None]:
    dated = days[days > 0]
    span = [iso_day(int(day)) for day in (dated.min(), dated.max())] if len(dated) else [None, None]
    return [name, len(days), len(np.unique(sources)), *span]
