import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym import UserError
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.mix import Mix, apportion, plan_rows
from endonym.train.data.text_dataset import Stream
from endonym.train.engine.scratch_config import Shape, shape_for

START = 0


def stream(sizes, first=1):
    """Every token is different, so each can be traced."""
    return Stream(Ragged(np.arange(sum(sizes)) + first, offsets_of(np.array(sizes))), START, [0])


def test_m1_shares_are_in_tokens_in_every_batch():
    long, short = stream([5000] * 4), stream([7] * 3000, first=10**6)
    mix = Mix([long, short], apportion([0.7, 0.3], 200)[None], context=64)
    for start in range(0, 200, 10):
        assert (mix.rows(range(start, start + 10)).targets < 10**6).mean() == 0.7


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.integers(1, 16))
def test_m2_an_epoch_holds_every_token_once(sizes, context):
    total, firsts = sum(sizes), offsets_of(np.array(sizes))[:-1] + 1
    mix = Mix([stream(sizes)], np.array([[2 * total // context + 1]]), context)
    inputs, targets, positions = mix.rows(range(len(mix)))
    for epoch in range(2):
        assert sorted(targets.ravel()[epoch * total :][:total]) == list(range(1, total + 1))
    opens = np.isin(targets, firsts)
    assert (inputs == np.where(opens, START, targets - 1)).all()
    assert ((positions == 0) == (opens | (np.arange(context) == 0))).all()


def test_epochs_are_reshuffled_and_rows_need_no_history():
    documents = stream([4] * 50)
    second, first = documents.row(1, 200).targets, documents.row(0, 200).targets
    assert (first != second).any()
    assert (stream([4] * 50).row(1, 200).targets == second).all()


def test_a_phase_changes_the_shares_and_each_stream_goes_on_where_it_was():
    counts = plan_rows([(0, [3, 1]), (0.8, [1, 0])], 100, np.full(2, np.inf))
    assert counts.tolist() == [[60, 20], [20, 0]]
    targets = Mix([stream([9] * 999), stream([9] * 999, 10**6)], counts, 8).rows(range(100)).targets
    assert (targets[80:] < 10**6).all() and len(np.unique(targets)) == targets.size


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 400)), min_size=1, max_size=4))
def test_a_repetition_limit_is_kept_or_the_mix_is_refused(streams):
    weights, most = map(np.array, zip(*streams, strict=True))
    counts = plan_rows([(0, weights)], 300, most)
    if counts is None:
        assert most.sum() < 300 + len(most)
    else:
        assert counts.sum() == 300 and (counts[0] <= most).all()
        free = counts[0] < most - 2
        fair = weights[free] / weights[free].sum() * counts[0][free].sum()
        assert np.abs(counts[0][free] - fair).max(initial=0) <= 2


def test_swapping_one_stream_leaves_the_others_rows_alone():
    one, other = (
        Mix([stream([7] * 99), second], np.array([[30, 10]]), 16).rows(range(40)).targets
        for second in (stream([3] * 50, 10**6), stream([90] * 4, 10**7))
    )
    assert ((one < 10**6) == (other < 10**6)).all() and (
        one[one < 10**6] == other[one < 10**6]
    ).all()


def test_held_out_documents_are_never_read():
    documents = Ragged(np.arange(40) + 1, offsets_of(np.full(10, 4)))
    seen = Stream(documents, START, [0], left_out=[2, 9]).row(0, 200).targets
    assert set(seen) == set(range(1, 37)) - {9, 10, 11, 12}


def test_the_dial_gives_arkios_its_published_shape():
    assert shape_for(1_040_000_000, 65_536) == Shape(2048, 18, 65_536)
    assert Shape(2048, 18, 65_536).parameters == 1_040_267_776


@given(st.integers(2 * 10**6, 3 * 10**9))
def test_the_dial_is_near_the_size(size):
    assert shape_for(size, 8192).parameters == pytest.approx(size, rel=0.15)


def test_a_size_that_the_embeddings_exceed_is_refused():
    with pytest.raises(UserError, match="nearest model"):
        shape_for(100_000, 65_536)
