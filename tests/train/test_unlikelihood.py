"""Unlikelihood training penalises the right tokens, with the gradient that autograd gives."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import write_jsonl

from endonym import Train
from endonym.data.conversations import single_turn_chat
from endonym.train.data.sequences import IGNORE_INDEX, Sequences
from endonym.train.objectives.unlikelihood import (
    NO_CANDIDATE,
    WINDOW,
    negative_candidates,
    unlikelihood_and_grad,
)

TOKENS = st.lists(st.integers(0, 3), min_size=1, max_size=WINDOW + 20)
TURN = st.tuples(st.integers(1, 4), TOKENS)  # the length of a prompt, and its reply
DOCUMENT = st.lists(TURN, min_size=1, max_size=2) | TOKENS.map(lambda text: [(0, text)])


@given(st.lists(DOCUMENT, min_size=1, max_size=3))
def test_candidates_are_the_tokens_that_would_repeat_a_bigram_of_the_same_reply(documents):
    inputs, targets, positions, expected = [], [], [], []
    for turns in documents:
        start = len(inputs)
        for prompt_length, reply in turns:
            inputs += [0] * (prompt_length + 1) + reply[:-1]
            targets += [IGNORE_INDEX] * prompt_length + reply
            bigrams = list(zip([0, *reply], reply, strict=False))
            for place, (last, target) in enumerate(bigrams):
                seen = bigrams[max(0, place - WINDOW) : place] if prompt_length else []
                expected.append(sorted({b for a, b in seen if a == last} - {target}))
        positions += range(len(inputs) - start)
    sequences = Sequences(*(np.array([row, row]) for row in (inputs, targets, positions)))
    found = negative_candidates(sequences, np.flatnonzero(sequences.targets != IGNORE_INDEX))
    assert [sorted(row[row != NO_CANDIDATE]) for row in found] == 2 * expected


@pytest.mark.parametrize("softcap", [0, 3.0])
@pytest.mark.parametrize("logits_per_slice", [2**24, 22])
def test_the_loss_and_its_gradient_match_autograd(softcap, logits_per_slice, monkeypatch):
    monkeypatch.setattr("endonym.train.kernels.loss_slices.LOGITS_PER_SLICE", logits_per_slice)
    torch.manual_seed(0)
    logits = (2 * torch.randn(7, 11)).requires_grad_()
    targets, weights = torch.randint(11, (7,)), torch.rand(7)
    candidates, penalties = torch.randint(11, (7, 4)), 8.0 * torch.randint(2, (7, 4))
    probs = (softcap * (logits / softcap).tanh() if softcap else logits).softmax(-1)
    expected = sum(
        weights[row] * penalty * -torch.log(1 - probs[row, candidate])
        for row in range(7)
        for candidate, penalty in zip(candidates[row], penalties[row], strict=True)
    ) - weights @ torch.log(probs[range(7), targets])
    expected.backward()
    loss, grad = unlikelihood_and_grad(
        logits.detach().clone(), targets, weights, candidates, penalties, softcap
    )
    torch.testing.assert_close((loss, grad), (expected.detach(), logits.grad))


def test_train_adds_the_penalty_in_proportion_to_its_weight(do, chatty, text, tmp_path):
    rows = [single_turn_chat(f"Ask {n}", f"a cat, a dog, a {n}") for n in range(20)]
    settings = {"conversations": write_jsonl(tmp_path / "rows.jsonl", rows), "base": chatty}
    settings |= {"tokens": 512, "batch_tokens": 512, "context": 256, "dtype": "float32"}
    (_, without), (_, weak), (_, strong) = (
        do(Train, text, unlikelihood=weight, workers=1, **settings).manifest.results["loss"][0]
        for weight in (0, 100, 300)
    )
    assert weak > without and strong - without == pytest.approx(3 * (weak - without), rel=0.05)
