"""Finds held-out documents whose text is also in another set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from endonym.checks.ngram_index import Index, build_index, ngrams, search
from endonym.corpus.dedup.find_duplicates import Sketches, find_copies
from endonym.corpus.split.assignment import TRAIN
from endonym.data.corpus_writer import Drop
from endonym.data.shards import Shard
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job

MAX_NEAR_LEAKS = 0.001
_NGRAM = 13


def rare_leaks(job: Job, sketches: Sketches, parts: np.ndarray) -> list[Drop]:
    """The few held-out rows to drop for resembling one in another set. More is an error."""
    copies = find_copies(job, sketches, parts == TRAIN)
    leaks = copies.where(np.flatnonzero(parts[copies.rows] != parts[copies.keepers]))
    held_out = np.count_nonzero(parts != TRAIN)
    if leaks.exact.any() or len(leaks.rows) >= max(MAX_NEAR_LEAKS * held_out, 1):
        raise UserError(
            f"The sets would leak: {len(leaks.rows):,} of {held_out:,} held-out documents have a "
            f"copy in another set ({leaks.exact.sum():,} exact), such as {leaks.keeper_ids[0]}. "
            "Run dedup first, on all the sources together and with the same threshold, or give "
            "--copies drop."
        )
    return leaks.drops("leak", "leak")


def all_copies(job: Job, sketches: Sketches, parts: np.ndarray) -> list[Drop]:
    """The held-out rows that copy any other row, or whose text is mostly in the training set."""
    copies = find_copies(job, sketches, parts == TRAIN)
    found = {
        row: Drop(row, "leak", {"share_in_training": round(share, 4)})
        for row, share in _shares_in_training(job, sketches.shards, parts).items()
        if share >= sketches.threshold
    }
    drops = copies.drops("exact_duplicate", "near_duplicate")
    for drop, keeper in zip(drops, copies.keepers, strict=True):
        found[drop.row] = drop if parts[drop.row] == parts[keeper] else drop._replace(reason="leak")
    return [found[row] for row in sorted(found)]


def _shares_in_training(job: Job, shards: Sequence[Shard], parts: np.ndarray) -> dict[int, float]:
    """For held-out rows, the share of their n-grams that some training row holds.

    This finds what the similarity of two rows cannot: a copy that was cut at other places, or a
    text that is part of a longer one.
    """
    masks = np.split(parts == TRAIN, np.cumsum([shard.rows for shard in shards])[:-1])
    pairs = list(zip(shards, masks, strict=True))
    held_out = [s.read(["text"])["text"].filter(~mask) for s, mask in pairs if not mask.all()]
    texts = pa.chunked_array([chunk for some in held_out for chunk in some.chunks], pa.string())
    listed = ngrams(texts, _NGRAM, np.ones(len(texts), bool))
    if not len(listed.keys):
        return {}
    index, entries = build_index(listed, np.zeros(len(listed.keys), np.int64))
    index.save(place := job.place("held-out"))
    found = np.concatenate(job.map("Looking for leaks", _search, [(*p, place) for p in pairs]))
    shared = np.bincount(listed.rows, np.isin(entries, found), len(texts))
    shares = shared / np.maximum(np.bincount(listed.rows, minlength=len(texts)), 1)
    return dict(zip(np.flatnonzero(parts != TRAIN).tolist(), shares.tolist(), strict=True))


def _search(shard: Shard, is_training: np.ndarray, place: Path) -> np.ndarray:
    texts = shard.read(["text"])["text"].filter(is_training)
    return np.flatnonzero(search(Index.load(place), texts, _NGRAM).entries)
