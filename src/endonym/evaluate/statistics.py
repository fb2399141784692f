"""Scores with their 95% intervals, and paired differences, with items as the sample.

Every metric is a function of counts that add up over items, so one jackknife serves them all.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from endonym.checks.mt_metrics import from_counts
from endonym.data.scores import BITS, Interval, Scale

Counts = dict[str, np.ndarray]
"""By item. Those of a mean are its total and its number of samples."""

_Z = 1.959964
_MOST = {"share": 1, "rate": 1, "bits": math.inf, "chrf": 100, "bleu": 100}


def counts_of(rows: Iterable[Mapping[str, Any]], metric: str) -> Counts:
    """From the rows of `items.jsonl` for one task. An item's samples are added together."""
    found: Counts = {}
    copies: Counter[tuple[str, int]] = Counter()
    for row in rows:
        copies[key := (row["id"], row.get("sample", 0))] += 1  # documents may share an id
        name = row["id"] if copies[key] == 1 else f"{row['id']}\0{copies[key]}"
        if metric == BITS:
            found[name] = np.array([-row["logprob"] / math.log(2), row["bytes"]])
        elif (score := row["scores"].get(metric)) is not None:
            counts = np.array(score if isinstance(score, list) else [score, 1], float)
            found[name] = found.get(name, 0) + counts
    return found


def value_of(scale: Scale, totals: np.ndarray) -> Any:
    """The score of each row of totals."""
    if scale in ("chrf", "bleu"):
        return np.array([from_counts(scale, row) for row in totals.tolist()])
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def interval(scale: Scale, counts: Counts) -> Interval:
    """Wilson's for right-or-wrong items, which stays honest at 0 and 1; else the jackknife's."""
    table = np.array(list(counts.values()))
    value, pseudo = _jackknife(scale, table)
    if _is_binary(scale, table) or (_MOST[scale] == 1 and np.ptp(pseudo) < 1e-9):
        spread = _Z**2 / len(table)
        middle = (value + spread / 2) / (1 + spread)
        margin = math.sqrt(spread * value * (1 - value) + spread**2 / 4) / (1 + spread)
    elif len(table) > 1:
        middle, margin = value, _margin(pseudo)
    else:
        return Interval(value=value, count=1)
    low, high = max(0, min(middle - margin, value)), min(_MOST[scale], max(middle + margin, value))
    return Interval(value=value, low=low, high=high, count=len(table))


def difference(scale: Scale, ours: Counts, theirs: Counts) -> Interval | None:
    """`ours` minus `theirs`, on the items that both have."""
    if not (shared := [name for name in ours if name in theirs]):
        return None
    tables = [np.array([side[name] for name in shared]) for side in (ours, theirs)]
    (one, pseudo), (other, their_pseudo) = (_jackknife(scale, table) for table in tables)
    value, gaps = one - other, pseudo - their_pseudo
    unvaried = _MOST[scale] == 1 and np.ptp(gaps) < 1e-9
    if unvaried or all(_is_binary(scale, table) for table in tables):
        # Bonett and Price's: with a win and a loss added, three wins out of three prove nothing.
        gaps = np.append(gaps, [1, -1])
        middle, margin = gaps.mean(), _Z * gaps.std() / math.sqrt(len(gaps))
    elif len(shared) > 1:
        middle, margin = value, _margin(gaps)
    else:
        return Interval(value=value, count=1)
    low, high = max(middle - margin, -_MOST[scale]), min(middle + margin, _MOST[scale])
    return Interval(value=value, low=min(low, value), high=max(high, value), count=len(shared))


def _jackknife(scale: Scale, table: np.ndarray) -> tuple[float, np.ndarray]:
    """The score, and each item's pseudo-value. For a mean, that is the item's own score."""
    totals = table.sum(0, keepdims=True)
    value = float(value_of(scale, totals)[0])
    return value, len(table) * value - (len(table) - 1) * value_of(scale, totals - table)


def _margin(values: np.ndarray) -> float:
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))


def _is_binary(scale: Scale, table: np.ndarray) -> bool:
    return _MOST[scale] == 1 and bool(np.isin(table[:, 0] / table[:, 1], (0, 1)).all())
