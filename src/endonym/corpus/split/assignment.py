"""Chooses the set of each row for `split`.

Each document gets a position between 0 and 1 from its own hash. The test set is all that lies
below `test`, and the validation set all that lies above 1 - `validation`. So no document depends on
another, and a change of one share leaves the other set alone. The pieces of a book get
consecutive positions instead, so that each set takes one unbroken stretch of it.
"""

from typing import NamedTuple

import numpy as np

from endonym.corpus.steps import SETS, Split
from endonym.data.dates import day_number
from endonym.data.origins import Origins, uniform
from endonym.pipeline.errors import UserError

TRAIN, VALIDATION, TEST, LATEST = range(len(SETS))
BOOK = 100_000
"""A document of more characters is never held out whole, because it would swamp its set."""
MAX_LATEST = 0.2
"""Unless more was asked for, the latest dates may take this share of the dated documents."""
_SURELY_SOME = 7  # documents expected; chance then leaves a set empty once in a thousand times


class Choice(NamedTuple):
    """The set of each row, and what had to be done because the corpus is small."""

    parts: np.ndarray
    raised: dict[str, float]
    """For each set that came out too small: the share that filled it."""
    cuts_short_documents: bool = False


def choose_sets(step: Split, origins: Origins, days: np.ndarray, usable: np.ndarray) -> Choice:
    """Choose by hash, and take stretches of all documents if there are too few to do that.

    Only `usable` rows count towards the size of a held-out set.
    """
    _, document, present = np.unique(origins.document, return_inverse=True, return_counts=True)
    # From the mean, so that a piece that was dropped or is there twice changes little.
    lengths = (np.bincount(document, origins.chars) / present)[document] * origins.pieces
    is_book, is_cut = lengths > BOOK, origins.pieces > 1
    latest = _latest(step, days)

    choice = _choose(step, origins, _positions(step, origins, is_book), latest, usable)
    if (is_cut & ~is_book).any() and _is_lopsided(step, choice, origins.chars):
        positions = _positions(step, origins, is_book | is_cut)
        choice = _choose(step, origins, positions, latest, usable)
        choice = choice._replace(cuts_short_documents=True)

    for part, share in _shares(step):
        was_empty = SETS[part] in choice.raised and not choice.cuts_short_documents
        if was_empty and share * len(np.unique(document[~is_book & ~latest])) >= _SURELY_SOME:
            drawn = _distances(_positions(step, origins, is_book), part) < share
            if not drawn.any():
                raise UserError(
                    f"No document falls into the {SETS[part]} set. Were its documents removed, or "
                    "is this the training set of an earlier split? Give another --seed to hold "
                    "out other documents. Models trained on this corpus have seen those."
                )
    if not all((choice.parts == part).any() for part in (TRAIN, *dict(_shares(step)))):
        raise UserError(
            f"Too few documents ({len(present):,}) to hold some out and train on the rest. "
            "Add text, or cut long documents into pieces with ingest's --max-chars."
        )
    return choice


def _shares(step: Split) -> list[tuple[int, float]]:
    return [pair for pair in ((TEST, step.test), (VALIDATION, step.validation)) if pair[1]]


def _distances(positions: np.ndarray, part: int) -> np.ndarray:
    """The share from which each row belongs to this set."""
    return positions if part == TEST else 1 - positions


def _positions(step: Split, origins: Origins, is_book: np.ndarray) -> np.ndarray:
    drawn = uniform(origins.document, step.seed)
    # Stretches start near the middle, away from title pages and indexes. The place is the same in
    # all books, so that two editions of one book hold out the same passage.
    start = 0.4 + 0.2 * uniform(np.zeros(1, np.uint64), step.seed)
    in_order = ((origins.number + drawn) / origins.pieces - start) % 1
    last_resort = 0.5 + drawn * 1e-6  # a book that is not in pieces has no stretch to give
    return np.where(is_book, np.where(origins.pieces > 1, in_order, last_resort), drawn)


def _choose(
    step: Split, origins: Origins, positions: np.ndarray, latest: np.ndarray, usable: np.ndarray
) -> Choice:
    """Apply each share. Where its set is then too small, raise it just enough."""
    parts, raised = np.full(len(positions), TRAIN, np.int8), {}
    for part, share in _shares(step):
        parts[_distances(positions, part) < share] = part
    parts[latest] = LATEST
    for part, _ in _shares(step):
        missing = (step.min_chars or 1) - int(origins.chars[usable & (parts == part)].sum())
        if missing > 0 and len(free := np.flatnonzero(usable & (parts == TRAIN))):
            distances = _distances(positions, part)
            free = free[np.argsort(distances[free])]
            enough = int(np.searchsorted(np.cumsum(origins.chars[free]), missing))
            raised[SETS[part]] = limit = float(distances[free[min(enough, len(free) - 1)]])
            parts[(parts == TRAIN) & (distances <= limit)] = part
    return Choice(parts, raised)


def _is_lopsided(step: Split, choice: Choice, chars: np.ndarray) -> bool:
    """Whether whole documents leave a set empty, or take far more of the text than was asked."""
    taken = np.bincount(choice.parts, chars, len(SETS)) / chars.sum()
    return bool(taken[TRAIN] < (1 - step.test - step.validation - taken[LATEST]) / 2) or any(
        not taken[part] or (SETS[part] in choice.raised and taken[part] > max(2 * share, 0.25))
        for part, share in _shares(step)
    )


def _latest(step: Split, days: np.ndarray) -> np.ndarray:
    """The fewest whole days that reach the share; none if a crawl gave its date to most pages."""
    if step.latest_from:
        return days >= day_number(step.latest_from)
    dated, share = np.sort(days[days > 0]), step.latest
    if share and len(dated):
        chosen = days >= dated[-max(1, round(share * len(dated)))]
        if chosen.sum() <= max(2 * share, MAX_LATEST) * len(dated) and chosen.sum() < len(dated):
            return chosen
    return np.zeros(len(days), bool)
