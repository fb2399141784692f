"""95% confidence intervals for scores, and for paired differences between two sets of scores.

The items are the sample. Every metric is a function of sufficient statistics that add up over
items, so one jackknife serves them all. It gives nearly the interval that a bootstrap would, and it
needs no random draws.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from endonym.checks.mt_metrics import corpus_score
from endonym.data.scores import BITS_PER_BYTE, Interval, Scale

ItemStatistics = dict[str, np.ndarray]
"""One metric's sufficient statistics, by item id.

They are [total score, number of samples] for a mean, [bits, bytes] for bits per byte, and
sacrebleu's n-gram counts for chrF and BLEU.
"""

_Z_95 = 1.959964
_MAX_SCORE = {"share": 1, "rate": 1, "bits": math.inf, "chrf": 100, "bleu": 100}


def item_statistics(rows: Iterable[Mapping[str, Any]], metric: str) -> ItemStatistics:
    """Collect a metric's statistics from one task's rows of `items.jsonl`.

    The statistics of an item's samples are added together.
    """
    statistics: ItemStatistics = {}
    occurrences: Counter[tuple[str, int]] = Counter()
    for row in rows:
        # Different documents may have the same id, so repeats are numbered.
        key = row["id"], row.get("sample", 0)
        occurrences[key] += 1
        item_id = row["id"] if occurrences[key] == 1 else f"{row['id']}\0{occurrences[key]}"
        if metric == BITS_PER_BYTE:
            statistics[item_id] = np.array([-row["logprob"] / math.log(2), row["bytes"]])
        elif (score := row["scores"].get(metric)) is not None:
            values = np.array(score if isinstance(score, list) else [score, 1], float)
            statistics[item_id] = statistics.get(item_id, 0) + values
    return statistics


def scores_from_totals(scale: Scale, totals: np.ndarray) -> Any:
    """Compute a score from each row of summed statistics: (rows, statistics) -> (rows,)."""
    if scale in ("chrf", "bleu"):
        return np.array([corpus_score(scale, row) for row in totals.tolist()])
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def confidence_interval(scale: Scale, statistics: ItemStatistics) -> Interval:
    """Compute a score and its 95% confidence interval.

    Right-or-wrong items get the Wilson score interval, which is valid even for a score of 0 or 1.
    So do scores from 0 to 1 that are all equal. Other metrics get the jackknife interval, which
    needs at least two items.
    """
    table = np.array(list(statistics.values()))
    value, pseudo_values = _jackknife(scale, table)
    if _is_binary(scale, table) or _is_constant_fraction(scale, pseudo_values):
        z2_over_n = _Z_95**2 / len(table)
        center = (value + z2_over_n / 2) / (1 + z2_over_n)
        margin = math.sqrt(z2_over_n * value * (1 - value) + z2_over_n**2 / 4) / (1 + z2_over_n)
    elif len(table) > 1:
        center, margin = value, _t_margin(pseudo_values)
    else:
        return Interval(value=value, count=1)
    low = max(0, min(center - margin, value))
    high = min(_MAX_SCORE[scale], max(center + margin, value))
    return Interval(value=value, low=low, high=high, count=len(table))


def paired_difference(
    scale: Scale, statistics: ItemStatistics, baseline: ItemStatistics
) -> Interval | None:
    """Compute a score minus the baseline's score, with a paired 95% confidence interval.

    Only the items that both have are used. Returns None if there are none.
    """
    item_ids = [item_id for item_id in statistics if item_id in baseline]
    if not item_ids:
        return None
    tables = [np.array([side[item_id] for item_id in item_ids]) for side in (statistics, baseline)]
    score, pseudo_values = _jackknife(scale, tables[0])
    baseline_score, baseline_pseudo_values = _jackknife(scale, tables[1])
    value, differences = score - baseline_score, pseudo_values - baseline_pseudo_values
    if _is_constant_fraction(scale, differences) or all(_is_binary(scale, t) for t in tables):
        # The Bonett-Price interval. It adds one win and one loss, so that a tiny sample, such as
        # three wins out of three, is not significant.
        differences = np.append(differences, [1, -1])
        center = differences.mean()
        margin = _Z_95 * differences.std() / math.sqrt(len(differences))
    elif len(item_ids) > 1:
        center, margin = value, _t_margin(differences)
    else:
        return Interval(value=value, count=1)
    low, high = max(center - margin, -_MAX_SCORE[scale]), min(center + margin, _MAX_SCORE[scale])
    return Interval(value=value, low=min(low, value), high=max(high, value), count=len(item_ids))


def _jackknife(scale: Scale, table: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the score of an (items, statistics) table, and each item's jackknife pseudo-value.

    For a metric that is a mean, an item's pseudo-value is simply its own score.
    """
    totals = table.sum(0, keepdims=True)
    value = float(scores_from_totals(scale, totals)[0])
    leave_one_out = scores_from_totals(scale, totals - table)
    return value, len(table) * value - (len(table) - 1) * leave_one_out


def _t_margin(values: np.ndarray) -> float:
    """Return half the width of Student's 95% t interval for the mean of `values`."""
    return float(stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / math.sqrt(len(values)))


def _is_binary(scale: Scale, table: np.ndarray) -> bool:
    """Return whether every item scores either 0 or 1."""
    return _MAX_SCORE[scale] == 1 and bool(np.isin(table[:, 0] / table[:, 1], (0, 1)).all())


def _is_constant_fraction(scale: Scale, values: np.ndarray) -> bool:
    """Return whether a 0-to-1 metric has no variance, so that a t interval would have no width."""
    return _MAX_SCORE[scale] == 1 and bool(np.ptp(values) < 1e-9)
