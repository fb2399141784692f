import numpy as np
import pytest
from kit import sentences
from scipy import stats

from endonym.checks.mt_metrics import counts, from_counts
from endonym.evaluate.statistics import difference, interval


def means(scores):
    return {str(at): np.array([score, 1.0]) for at, score in enumerate(scores)}


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 24), (30, 30), (1, 1)])
def test_right_or_wrong_has_wilsons_interval(right, count):
    found = interval("share", means([1] * right + [0] * (count - right)))
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-6)


def test_partial_scores_have_students_intervals():
    one, other = np.random.default_rng(0).random((2, 15))
    found = interval("share", means(one))
    assert (found.low, found.high) == pytest.approx(
        tuple(stats.ttest_1samp(one, 0).confidence_interval())
    )
    gap = difference("share", means(one), means(other))
    assert (gap.low, gap.high) == pytest.approx(
        tuple(stats.ttest_rel(one, other).confidence_interval())
    )


@pytest.mark.parametrize(
    ("count", "gain", "loss"), [(20, 0.1, 0.1), (100, 0.15, 0.05), (30, 0.05, 0)]
)
def test_a_paired_interval_covers_the_truth_nineteen_times_in_twenty(count, gain, loss):
    covered = 0
    for draw in np.random.default_rng(1).choice(3, (600, count), p=[gain, loss, 1 - gain - loss]):
        covered += not difference("share", means(draw != 1), means(draw != 0)).excludes(gain - loss)
    assert covered / 600 >= 0.93


def test_three_wins_out_of_three_prove_nothing():
    assert not difference("share", means([1] * 3), means([0] * 3)).excludes(0)


@pytest.mark.parametrize("name", ["chrf", "bleu"])
def test_corpus_metrics_match_a_bootstrap(name):
    pairs = [(f"{sentences(n, n % 4)} {sentences(n + 999, 1)}", [sentences(n)]) for n in range(200)]
    table = np.array([counts(name, *pair, "13a") for pair in pairs], float)
    draws = np.random.default_rng(0).integers(200, size=(2000, 200))
    spread = np.std([from_counts(name, table[draw].sum(0)) for draw in draws])
    found = interval(name, {str(at): row for at, row in enumerate(table)})
    assert found.high - found.value == pytest.approx(1.96 * spread, rel=0.1)
