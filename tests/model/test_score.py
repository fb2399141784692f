"""Log-likelihood scoring and prefix sharing, checked against each model's own forward pass."""

import random

import numpy as np
import pytest
import torch
from architectures import CANNOT_SHARE, CONFIGS, DEVICE, next_logits, random_model
from kit import sentences

from endonym.model.inference.optimize import optimize_for_inference
from endonym.model.inference.prefix_tree import tree_batches
from endonym.model.inference.score import Scorer
from endonym.model.load import load_tokenizer
from endonym.pipeline.progress import no_progress
from endonym.pipeline.sources import find_source


@pytest.fixture(scope="module")
def bundle(tokenizer):
    return load_tokenizer(find_source(str(tokenizer.path)))


def reference_logprob(model, ids, first):
    """Sum the log-probabilities of `ids[first:]`, from one plain forward pass."""
    logprobs = next_logits(model, ids[:-1]).log_softmax(-1)
    return sum(logprobs[index - 1, ids[index]].item() for index in range(first, len(ids)))


def questions():
    passages = [sentences(n, 1 + n) for n in range(3)]
    choices = [" A", " B", f" {sentences(7, 1)}", f" {sentences(7, 2)}", " Բարև"]
    return [(f"{passage} {n}?", choices) for passage in passages for n in range(3)]


@pytest.mark.parametrize("name", CONFIGS)
def test_prefix_sharing_gives_the_scores_of_each_sequence_alone(name, bundle, monkeypatch):
    monkeypatch.setattr("endonym.model.inference.score._MAX_LOGIT_ELEMENTS", {DEVICE.type: 400 * 7})
    model, reference = optimize_for_inference(random_model(name), DEVICE), random_model(name)
    assert bool(model.kv_specs) == (name not in CANNOT_SHARE)
    scores = Scorer(model, bundle, 512).score_choices(questions(), no_progress)
    for (context, choices), (logprobs, _) in zip(questions(), scores, strict=True):
        prompt_length = len(bundle.hf.encode(context))
        expected = [
            reference_logprob(reference, bundle.hf.encode(context + e), prompt_length)
            for e in choices
        ]
        assert logprobs == pytest.approx(expected, abs=2e-3)


def test_a_token_that_spans_the_boundary_is_scored_for_every_choice(bundle):
    encode, reference = bundle.hf.encode, random_model("llama")
    word = max(sentences(0).split()[1:4], key=lambda word: -len(encode(f" {word}")))
    context, choices = f"ba {word[:-1]}", [word[-1], "~"]
    assert len(encode(context + choices[0])) <= len(encode(context))  # lm-eval would score nothing

    scorer = Scorer(optimize_for_inference(random_model("llama"), DEVICE), bundle, 512)
    ((scores, _),) = scorer.score_choices([(context, choices)], no_progress)
    full_logprobs = [
        reference_logprob(reference, encode(context + choice), 1) for choice in choices
    ]
    assert scores[0] < 0
    assert scores[0] - scores[1] == pytest.approx(full_logprobs[0] - full_logprobs[1], abs=1e-3)


def test_a_context_that_is_too_long_loses_its_start_and_is_flagged(bundle):
    scorer = Scorer(optimize_for_inference(random_model("llama"), DEVICE), bundle, 16)
    long, short = scorer.score_choices([(sentences(1, 6), [" ~"]), ("ba", [" ~"])], no_progress)
    ids = bundle.hf.encode(sentences(1, 6) + " ~")[-17:]
    scored = len(bundle.hf.encode(" ~"))
    assert long.logprobs == pytest.approx(
        [reference_logprob(random_model("llama"), ids, 17 - scored)], abs=1e-3
    )
    assert (long.shortened, short.shortened) == (True, False)


def test_the_head_runs_only_at_scored_positions(bundle):
    model, head_sizes = optimize_for_inference(random_model("llama"), DEVICE), []
    model.hf_model.lm_head.register_forward_hook(lambda _, __, out: head_sizes.append(len(out)))
    Scorer(model, bundle, 512).score_choices([(sentences(1, 9), ["~", "^", "|"])], no_progress)
    assert head_sizes == [1]


@pytest.mark.parametrize("seed", range(20))
def test_in_a_tree_each_token_sees_exactly_its_own_sequence(seed):
    rng, model = random.Random(seed), optimize_for_inference(random_model("llama"), DEVICE)
    sequences = [np.array(rng.choices([1, 2], k=rng.randint(1, 9))) for _ in range(30)]
    seen = set()
    for batch in tree_batches(model, sequences):
        length = batch.ids.shape[1]
        for sequence_index, path in batch.paths.items():
            row, last = divmod(path[-1], length)
            visible = [index for index in range(last + 1) if batch.subtree_ends[row, index] > last]
            assert batch.ids[row, visible].tolist() == sequences[sequence_index].tolist()
            assert batch.positions[row, visible].tolist() == list(range(len(visible)))
            seen.add(sequence_index)
    assert seen == set(range(30))


def test_prefix_sharing_is_enabled_in_bfloat16(bundle):
    for name in ("llama", "gemma4"):
        assert optimize_for_inference(random_model(name).to(torch.bfloat16), DEVICE).kv_specs
