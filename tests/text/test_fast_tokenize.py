import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from endonym.text.fast_tokenize import BulkEncoder
from endonym.text.tokens import encode_texts, plain_text_tokenizer


@pytest.fixture(scope="module")
def reference(tokenizer):
    return plain_text_tokenizer((tokenizer / "tokenizer.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def encoder(reference):
    return BulkEncoder(reference)


@given(st.lists(st.text() | st.sampled_from(["<|endoftext|>", "ba  da\n\n", ""]), min_size=1))
def test_gigatoken_gives_the_same_ids_as_the_tokenizers_library(reference, encoder, texts):
    assert all(map(np.array_equal, encoder._encode_fast(texts), encode_texts(reference, texts)))


def test_the_encoder_falls_back_when_gigatoken_refuses_or_disagrees(reference):
    settings = json.loads(reference.to_str()) | {"normalizer": {"type": "Lowercase"}}
    lowercasing = plain_text_tokenizer(json.dumps(settings))
    mismatched = BulkEncoder(lowercasing)
    mismatched._fast = BulkEncoder(reference)._fast
    for encoder in (BulkEncoder(lowercasing), mismatched):
        assert encoder.encode(["BA DA"]).values.tolist() == reference.encode("ba da").ids
