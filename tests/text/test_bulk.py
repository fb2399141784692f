import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym.text.fast_tokenize import BulkEncoder
from endonym.text.tokens import encode, for_plain_text


@pytest.fixture(scope="module")
def plain(tokenizer):
    return for_plain_text((tokenizer / "tokenizer.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def encoder(plain):
    return BulkEncoder(plain)


@given(st.lists(st.text() | st.sampled_from(["<|endoftext|>", "ba  da\n\n", ""]), min_size=1))
def test_gigatoken_gives_the_ids_of_tokenizers(plain, encoder, texts):
    assert all(map(np.array_equal, encoder._quickly(texts), encode(plain, texts)))


def test_a_tokenizer_that_it_refuses_or_gets_wrong_is_left_to_tokenizers(plain):
    settings = json.loads(plain.to_str()) | {"normalizer": {"type": "Lowercase"}}
    lowering = for_plain_text(json.dumps(settings))
    mistaken = BulkEncoder(lowering)
    mistaken._quick = BulkEncoder(plain)._quick
    for encoder in (BulkEncoder(lowering), mistaken):
        assert encoder.encode(["BA DA"]).values.tolist() == plain.encode("ba da").ids
