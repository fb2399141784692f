"""The shape of a model that is trained from scratch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym import UserError
from endonym.train.engine.scratch_config import ModelShape, choose_shape


def test_the_size_of_arkios_gives_its_published_shape():
    assert choose_shape(1_040_000_000, 65_536) == ModelShape(2048, 18, 65_536)
    assert ModelShape(2048, 18, 65_536).parameters == 1_040_267_776


@given(st.integers(2 * 10**6, 3 * 10**9))
def test_the_chosen_shape_is_near_the_requested_size(size):
    assert choose_shape(size, 8192).parameters == pytest.approx(size, rel=0.15)


def test_a_size_that_the_embeddings_exceed_is_refused():
    with pytest.raises(UserError, match="nearest model"):
        choose_shape(100_000, 65_536)
