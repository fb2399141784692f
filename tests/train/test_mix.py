"""Sequence packing for text, and the mix of data sources."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.mix import DataMix, allocate_sequences, apportion
from endonym.train.data.text_dataset import TextDataset

BOS = 0


def dataset(sizes, first=1):
    """Build documents of these sizes in which every token is different, so it can be traced."""
    return TextDataset(Ragged(np.arange(sum(sizes)) + first, offsets_of(np.array(sizes))), BOS, [0])


def test_mixture_weights_are_fractions_of_tokens_in_every_batch():
    long, short = dataset([5000] * 4), dataset([7] * 3000, first=10**6)
    mix = DataMix([long, short], apportion([0.7, 0.3], 200)[None], context=64)
    for start in range(0, 200, 10):
        assert (mix.sequences(range(start, start + 10)).targets < 10**6).mean() == 0.7


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.integers(1, 16))
def test_an_epoch_holds_every_token_once(sizes, context):
    total, firsts = sum(sizes), offsets_of(np.array(sizes))[:-1] + 1
    mix = DataMix([dataset(sizes)], np.array([[2 * total // context + 1]]), context)
    inputs, targets, positions = mix.sequences(range(len(mix)))
    for epoch in range(2):
        assert sorted(targets.ravel()[epoch * total :][:total]) == list(range(1, total + 1))
    starts_document = np.isin(targets, firsts)
    assert (inputs == np.where(starts_document, BOS, targets - 1)).all()
    assert ((positions == 0) == (starts_document | (np.arange(context) == 0))).all()


def test_epochs_are_reshuffled_and_sequences_depend_only_on_their_index():
    documents = dataset([4] * 50)
    second, first = documents.sequence(1, 200).targets, documents.sequence(0, 200).targets
    assert (first != second).any()
    assert (dataset([4] * 50).sequence(1, 200).targets == second).all()


def test_a_phase_changes_the_weights_and_each_source_continues_where_it_was():
    counts = allocate_sequences([(0, [3, 1]), (0.8, [1, 0])], 100, np.full(2, np.inf))
    assert counts.tolist() == [[60, 20], [20, 0]]
    targets = (
        DataMix([dataset([9] * 999), dataset([9] * 999, 10**6)], counts, 8)
        .sequences(range(100))
        .targets
    )
    assert (targets[80:] < 10**6).all() and len(np.unique(targets)) == targets.size


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 400)), min_size=1, max_size=4))
def test_a_repetition_limit_is_kept_or_the_mix_is_refused(sources):
    weights, limits = map(np.array, zip(*sources, strict=True))
    counts = allocate_sequences([(0, weights)], 300, limits)
    if counts is None:
        assert limits.sum() < 300 + len(limits)
    else:
        assert counts.sum() == 300 and (counts[0] <= limits).all()
        below_limit = counts[0] < limits - 2
        proportional = (
            weights[below_limit] / weights[below_limit].sum() * counts[0][below_limit].sum()
        )
        assert np.abs(counts[0][below_limit] - proportional).max(initial=0) <= 2


def test_replacing_one_source_leaves_the_other_sources_sequences_unchanged():
    before, after = (
        DataMix([dataset([7] * 99), second], np.array([[30, 10]]), 16).sequences(range(40)).targets
        for second in (dataset([3] * 50, 10**6), dataset([90] * 4, 10**7))
    )
    from_first = before < 10**6
    assert (from_first == (after < 10**6)).all()
    assert (before[from_first] == after[from_first]).all()


def test_held_out_documents_are_never_read():
    documents = Ragged(np.arange(40) + 1, offsets_of(np.full(10, 4)))
    seen = TextDataset(documents, BOS, [0], held_out=[2, 9]).sequence(0, 200).targets
    assert set(seen) == set(range(1, 37)) - {9, 10, 11, 12}
