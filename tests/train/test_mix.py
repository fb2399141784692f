import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym import UserError
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.mix import Mix, apportion
from endonym.train.shape import Shape, shape_for
from endonym.train.streams import Stream

START = 0


def stream(sizes, first=1):
    """Every token is different, so each can be traced."""
    return Stream(Ragged(np.arange(sum(sizes)) + first, offsets_of(np.array(sizes))), START, [0])


def test_m1_shares_are_in_tokens_in_every_batch():
    long, short = stream([5000] * 4), stream([7] * 3000, first=10**6)
    mix = Mix([long, short], apportion([0.7, 0.3], 200), context=64)
    for start in range(0, 200, 10):
        assert (mix.rows(start, start + 10).targets < 10**6).mean() == 0.7


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.integers(1, 16))
def test_m2_an_epoch_holds_every_token_once(sizes, context):
    total, firsts = sum(sizes), offsets_of(np.array(sizes))[:-1] + 1
    mix = Mix([stream(sizes)], np.array([2 * total // context + 1]), context)
    inputs, targets, positions = mix.rows(0, len(mix))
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


def test_the_dial_gives_arkios_its_published_shape():
    assert shape_for(1_040_000_000, 65_536) == Shape(2048, 18, 65_536)
    assert Shape(2048, 18, 65_536).parameters == 1_040_267_776


@given(st.integers(2 * 10**6, 3 * 10**9))
def test_the_dial_is_near_the_size(size):
    assert shape_for(size, 8192).parameters == pytest.approx(size, rel=0.15)


def test_a_size_that_the_embeddings_exceed_is_refused():
    with pytest.raises(UserError, match="nearest model"):
        shape_for(100_000, 65_536)
