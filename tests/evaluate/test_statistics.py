"""Confidence intervals agree with SciPy and with a bootstrap."""

import numpy as np
import pytest
from kit import sentences
from scipy import stats

from endonym.checks.mt_metrics import corpus_score, segment_statistics
from endonym.evaluate.statistics import confidence_interval, paired_difference


def as_statistics(scores):
    return {str(i): np.array([score, 1.0]) for i, score in enumerate(scores)}


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 24), (30, 30), (1, 1)])
def test_binary_scores_get_the_wilson_interval(right, count):
    result = confidence_interval("share", as_statistics([1] * right + [0] * (count - right)))
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert (result.low, result.high) == pytest.approx(tuple(expected), abs=1e-6)


def test_partial_scores_get_the_t_interval():
    first, second = np.random.default_rng(0).random((2, 15))
    result = confidence_interval("share", as_statistics(first))
    assert (result.low, result.high) == pytest.approx(
        tuple(stats.ttest_1samp(first, 0).confidence_interval())
    )
    result = paired_difference("share", as_statistics(first), as_statistics(second))
    assert (result.low, result.high) == pytest.approx(
        tuple(stats.ttest_rel(first, second).confidence_interval())
    )


@pytest.mark.parametrize(
    ("count", "gain", "loss"), [(20, 0.1, 0.1), (100, 0.15, 0.05), (30, 0.05, 0)]
)
def test_a_paired_interval_covers_the_truth_nineteen_times_in_twenty(count, gain, loss):
    covered = 0
    for draw in np.random.default_rng(1).choice(3, (600, count), p=[gain, loss, 1 - gain - loss]):
        covered += not paired_difference(
            "share", as_statistics(draw != 1), as_statistics(draw != 0)
        ).excludes(gain - loss)
    assert covered / 600 >= 0.93


def test_three_wins_out_of_three_are_not_significant():
    assert not paired_difference("share", as_statistics([1] * 3), as_statistics([0] * 3)).excludes(
        0
    )


@pytest.mark.parametrize("name", ["chrf", "bleu"])
def test_corpus_metrics_match_a_bootstrap(name):
    pairs = [(f"{sentences(n, n % 4)} {sentences(n + 999, 1)}", [sentences(n)]) for n in range(200)]
    table = np.array([segment_statistics(name, *pair, "13a") for pair in pairs], float)
    draws = np.random.default_rng(0).integers(200, size=(2000, 200))
    spread = np.std([corpus_score(name, table[draw].sum(0)) for draw in draws])
    result = confidence_interval(name, {str(i): row for i, row in enumerate(table)})
    assert result.high - result.value == pytest.approx(1.96 * spread, rel=0.1)
