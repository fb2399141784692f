import itertools
from collections import Counter

import pytest
import torch
from architectures import CONFIGS, DEVICE, next_logits, random_model
from kit import sentences
from transformers import RepetitionPenaltyLogitsProcessor, TopPLogitsWarper

from endonym.data.conversations import Prompt, Sampling
from endonym.model.chat.renderer import Format
from endonym.model.inference.generate import Writer
from endonym.model.inference.optimize import for_inference
from endonym.model.load import load_vocabulary
from endonym.pipeline.cache import Cache
from endonym.pipeline.progress import unseen
from endonym.pipeline.sources import find_source

ENDS = range(0, 400, 12)  # so that random replies end at all lengths


@pytest.fixture
def form(tokenizer):
    return Format(load_vocabulary(find_source(str(tokenizer.path))), ENDS)


@pytest.fixture
def write(form, tmp_path):
    numbers = itertools.count()

    def replies(prompts, name="llama", context=512):
        cache = Cache(tmp_path / f"{next(numbers)}.sqlite")
        network = for_inference(random_model(name), DEVICE)
        return Writer(network, form, context, cache).replies(prompts, unseen)

    return replies


def by_hand(model, form, prompt, adjust=lambda ids, logits: logits):
    ids, tokens = form.encode([prompt])[0].tolist(), []
    while len(tokens) < prompt.max_tokens:
        logits = adjust(torch.tensor([ids + tokens]), next_logits(model, ids + tokens)[-1:])
        if (token := logits.argmax().item()) in ENDS:
            return form.decode(tokens).strip(), False
        tokens.append(token)
    return form.decode(tokens).strip(), True


@pytest.mark.parametrize("name", CONFIGS)
def test_e17_e16_replies_in_a_changing_batch_equal_those_written_alone(
    name, form, write, monkeypatch
):
    monkeypatch.setattr("endonym.model.inference.kv_cache._MOST_ROWS", {DEVICE.type: 8})
    prompts = [
        Prompt(text=sentences(n % 3, n % 4) + sentences(n, 1 + n % 5), max_tokens=6 + n % 9)
        for n in range(24)
    ]
    stock, found = random_model(name), write(prompts, name)
    assert [(r.text, r.cut_off) for r in found] == [by_hand(stock, form, p) for p in prompts]
    assert name != "llama" or {reply.cut_off for reply in found} == {True, False}


def test_e5_a_reply_is_cut_where_it_runs_on(form, write):
    form.ends = set()
    (whole,) = write([Prompt(text="ba", max_tokens=40)])
    stops = [whole.text[at : at + 3] for at in range(8, 30) if whole.text[at : at + 3].isalpha()]
    cut = write([Prompt(text="ba", max_tokens=40, stop=(stop,)) for stop in stops])
    assert whole.cut_off and len(stops) > 3
    assert [(r.text, r.cut_off) for r in cut] == [
        (whole.text.split(s)[0].strip(), False) for s in stops
    ]


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(write):
    prompts = [
        Prompt(text=sentences(n % 2, 1), max_tokens=12, sampling=Sampling(1.0), seed=n)
        for n in range(8)
    ]
    together = write(prompts)
    assert together == [write([prompt])[0] for prompt in prompts]
    assert len(set(together)) > 4


def test_sampling_follows_the_distribution_that_transformers_gives(form, write):
    form.ends = set()
    asked = Prompt(text="ba", max_tokens=1, sampling=Sampling(0.4, 0.6))
    logits = next_logits(random_model("llama"), form.encode([asked])[0].tolist())[-1:] / 0.4
    expected = Counter()
    for token, chance in enumerate(TopPLogitsWarper(0.6)(None, logits).softmax(-1)[0].tolist()):
        expected[form.decode([token]).strip()] += chance
    found = Counter(reply.text for reply in write([asked._replace(seed=n) for n in range(2000)]))
    assert all(expected[text] > 0 for text in found)
    assert all(abs(found[text] / 2000 - chance) < 0.035 for text, chance in expected.items())


def test_the_repeat_penalty_is_that_of_transformers(form, write):
    prompts = [Prompt(text=sentences(n, 1), max_tokens=20) for n in range(6)]
    penalised = [prompt._replace(sampling=Sampling(repeat_penalty=1.8)) for prompt in prompts]
    stock, penalty = random_model("llama"), RepetitionPenaltyLogitsProcessor(1.8)
    expected = [by_hand(stock, form, prompt, penalty)[0] for prompt in prompts]
    assert [reply.text for reply in write(penalised)] == expected
    assert [reply.text for reply in write(prompts)] != expected


def test_a_prompt_that_does_not_fit_is_counted(write):
    long, short = write([Prompt(text=sentences(1, 9)), Prompt(text="ba")], context=32)
    assert (long.shortened, short.shortened) == (True, False)
