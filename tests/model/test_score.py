import random

import numpy as np
import pytest
import torch
from architectures import CANNOT_SHARE, CONFIGS, DEVICE, next_logits, random_model
from kit import sentences

from endonym.model.inference.optimize import for_inference
from endonym.model.inference.prefix_tree import batches
from endonym.model.inference.score import Scorer
from endonym.model.load import load_vocabulary
from endonym.pipeline.progress import unseen
from endonym.pipeline.sources import find_source


@pytest.fixture(scope="module")
def vocabulary(tokenizer):
    return load_vocabulary(find_source(str(tokenizer.path)))


def by_hand(model, ids, first):
    logprobs = next_logits(model, ids[:-1]).log_softmax(-1)
    return sum(logprobs[at - 1, ids[at]].item() for at in range(first, len(ids)))


def questions():
    passages = [sentences(n, 1 + n) for n in range(3)]
    endings = [" A", " B", f" {sentences(7, 1)}", f" {sentences(7, 2)}", " Բարև"]
    return [(f"{passage} {n}?", endings) for passage in passages for n in range(3)]


@pytest.mark.parametrize("name", CONFIGS)
def test_e17_shared_rows_score_as_each_sequence_does_alone(name, vocabulary, monkeypatch):
    monkeypatch.setattr("endonym.model.inference.score._LOGITS", {DEVICE.type: 400 * 7})
    network, stock = for_inference(random_model(name), DEVICE), random_model(name)
    assert bool(network.layers) == (name not in CANNOT_SHARE)
    found = Scorer(network, vocabulary, 512).choices(questions(), unseen)
    for (context, endings), (logprobs, _) in zip(questions(), found, strict=True):
        known = len(vocabulary.saved.encode(context))
        expected = [by_hand(stock, vocabulary.saved.encode(context + e), known) for e in endings]
        assert logprobs == pytest.approx(expected, abs=2e-3)


def test_e14_a_token_that_spans_the_boundary_is_scored_for_every_choice(vocabulary):
    encode, stock = vocabulary.saved.encode, random_model("llama")
    word = max(sentences(0).split()[1:4], key=lambda word: -len(encode(f" {word}")))
    context, endings = f"ba {word[:-1]}", [word[-1], "~"]
    assert len(encode(context + endings[0])) <= len(encode(context))  # lm-eval would score nothing

    scorer = Scorer(for_inference(random_model("llama"), DEVICE), vocabulary, 512)
    ((found, _),) = scorer.choices([(context, endings)], unseen)
    whole = [by_hand(stock, encode(context + ending), 1) for ending in endings]
    assert found[0] < 0
    assert found[0] - found[1] == pytest.approx(whole[0] - whole[1], abs=1e-3)


def test_a_context_that_is_too_long_loses_its_start_and_says_so(vocabulary):
    scorer = Scorer(for_inference(random_model("llama"), DEVICE), vocabulary, 16)
    long, short = scorer.choices([(sentences(1, 6), [" ~"]), ("ba", [" ~"])], unseen)
    ids = vocabulary.saved.encode(sentences(1, 6) + " ~")[-17:]
    scored = len(vocabulary.saved.encode(" ~"))
    assert long.logprobs == pytest.approx(
        [by_hand(random_model("llama"), ids, 17 - scored)], abs=1e-3
    )
    assert (long.shortened, short.shortened) == (True, False)


def test_the_head_runs_only_at_scored_places(vocabulary):
    network, rows = for_inference(random_model("llama"), DEVICE), []
    network.model.lm_head.register_forward_hook(lambda _, __, out: rows.append(len(out)))
    Scorer(network, vocabulary, 512).choices([(sentences(1, 9), ["~", "^", "|"])], unseen)
    assert rows == [1]


@pytest.mark.parametrize("seed", range(20))
def test_in_a_tree_each_token_sees_exactly_its_own_sequence(seed):
    chance, network = random.Random(seed), for_inference(random_model("llama"), DEVICE)
    rows = [np.array(chance.choices([1, 2], k=chance.randint(1, 9))) for _ in range(30)]
    seen = set()
    for batch in batches(network, rows):
        width = batch.ids.shape[1]
        for number, path in batch.paths.items():
            row, last = divmod(path[-1], width)
            visible = [at for at in range(last + 1) if batch.ends[row, at] > last]
            assert batch.ids[row, visible].tolist() == rows[number].tolist()
            assert batch.positions[row, visible].tolist() == list(range(len(visible)))
            seen.add(number)
    assert seen == set(range(30))


def test_bfloat16_takes_the_shared_path_too(vocabulary):
    for name in ("llama", "gemma4"):
        assert for_inference(random_model(name).to(torch.bfloat16), DEVICE).layers
