"""KL replay, the forgetting budget, the learning-rate search and early stopping."""

import json
import math
from contextlib import closing
from unittest.mock import Mock

import pytest
import torch
from kit import interrupted_at, prose, write_jsonl
from safetensors.torch import load_file

from endonym import Train, run
from endonym.model.load import load_model, load_tokenizer
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.train.engine import forgetting
from endonym.train.engine.hyperparams import resolve_hyperparams
from endonym.train.engine.lr_search import minimize_on_log_grid, probe_steps
from endonym.train.engine.metrics import History, MetricsLogger, find_regressions
from endonym.train.engine.validator import Validator
from endonym.train.objectives.kl_replay import kl_divergence_and_grad

QUICK = {"context": 32, "batch_tokens": 128, "dtype": "float32", "workers": 1}
METHODS = [{"method": "full"}, {"rank": 8}, {"rank": 8, "embedding_rate": 1e-2}]


@pytest.fixture(scope="module")
def new_text(tmp_path_factory):
    """Write text that is unlike what `model` knows."""
    path = tmp_path_factory.mktemp("new") / "new.jsonl"
    return write_jsonl(path, [prose(n, 12) for n in range(400)])


@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_the_kernel_matches_autograd_on_torchs_kl(softcap):
    generator = torch.Generator().manual_seed(0)
    logits, reference = torch.randn(2, 5, 11, generator=generator) * 3
    weights = torch.rand(5, generator=generator)
    leaf = logits.clone().requires_grad_()
    ours, theirs = (
        ((x / softcap).tanh() * softcap if softcap else x).log_softmax(-1)
        for x in (leaf, reference)
    )
    each = torch.nn.functional.kl_div(ours, theirs, reduction="none", log_target=True).sum(-1)
    (each @ weights).backward()
    loss, grad = kl_divergence_and_grad(logits, reference, weights, softcap)
    torch.testing.assert_close(loss, each.detach() @ weights)
    torch.testing.assert_close(grad, leaf.grad)


@torch.no_grad()
def brute_force_kl(base, trained, texts):
    """Return KL(base, trained) from the saved models' full logits, a document at a time."""
    sources = [find_source(str(each.path), Role.MODEL) for each in (base, trained)]
    models, tokenizer = [load_model(s, torch.float32) for s in sources], load_tokenizer(sources[0])
    values = []
    for text in texts:
        ids = torch.tensor([[tokenizer.bos_id, *tokenizer.raw.encode(text).ids][:32]])
        before, after = (model(input_ids=ids).logits[0].log_softmax(-1) for model in models)
        values.append((before.exp() * (before - after)).sum(-1))
    return float(torch.cat(values).mean())


@pytest.mark.parametrize("method", METHODS)
def test_the_saved_model_keeps_to_the_budget(do, model, text, held_out, new_text, method):
    settings = {"base": model, "tokens": 5000, "learning_rate": 1e-2, **method, **QUICK}
    unseen = [json.loads(line)["text"] for line in held_out.read_text().splitlines()]
    free = do(Train, new_text, optimizer="muon", **settings)
    held = do(Train, new_text, replay=text, max_kl=0.04, **settings)
    reported, kl = max(held.manifest.results["kl"].values()), brute_force_kl(model, held, unseen)
    assert reported <= 0.04
    assert kl == pytest.approx(reported, rel=0.35)  # They are different samples of one grammar.
    assert brute_force_kl(model, free, unseen) > 5 * kl
    (_, before, after), *_ = held.manifest.tables[1].rows
    assert after < 0.95 * before


def test_a_tighter_budget_raises_the_kl_weight_and_then_lowers_the_learning_rate(
    do, model, text, new_text
):
    def steps(max_kl):
        settings = {"tokens": 3000, "learning_rate": 1e-2, "rank": 8, **QUICK}
        trained = do(Train, new_text, base=model, replay=text, max_kl=max_kl, **settings)
        entries = map(json.loads, (trained / "logs/metrics.jsonl").read_text().splitlines())
        return [entry for entry in entries if "kl_weight" in entry]

    loose, tight = steps(10), steps(0.001)
    assert loose[-1]["kl_weight"] < forgetting.INITIAL_KL_WEIGHT < tight[-1]["kl_weight"]
    scales = [t["learning_rate"] / s["learning_rate"] for s, t in zip(loose, tight, strict=True)]
    assert scales[0] == 1 and scales[-1] < 0.75
    assert scales[-1] == pytest.approx(scales[len(scales) // 2 + 1])  # It is not lowered late.


@pytest.mark.parametrize(("steps", "lowest"), [(400, 1.5), (2000, 1)])
def test_only_a_long_run_lowers_the_kl_weight_to_one(steps, lowest):
    step = Train(corpus="x", base="x", replay="x", tokens=1, batch_tokens=64, context=64)
    hyperparams = resolve_hyperparams(step, steps, 576, 1)
    history = History(kl_control=forgetting.INITIAL_KL_WEIGHT)
    for _ in range(steps):
        history.replay_kl.append(0.01)
        forgetting.update_control(history, 0.09, hyperparams)
    assert forgetting.kl_weight(history) == lowest


@pytest.mark.parametrize(
    ("steps", "epochs", "decay"), [(100, 0.1, 1), (1000, 2, 2), (1000, 8, 3), (30_000, 1, 0.1)]
)
def test_the_decay_to_the_base_follows_the_run_and_its_learning_rate(steps, epochs, decay):
    step = Train(corpus="x", base="x", replay="x", tokens=1, batch_tokens=64, context=64)
    probed = resolve_hyperparams(step, steps, 576, epochs).with_learning_rate(1e-3)
    assert probed.weight_decay == decay
    given = resolve_hyperparams(step.model_copy(update={"weight_decay": 0.5}), steps, 576, epochs)
    assert given.with_learning_rate(1e-3).weight_decay == 0.5


@pytest.mark.parametrize(("steps", "momentum"), [(20, 0.8), (200, 0.9), (5000, 0.95)])
def test_only_a_short_run_with_replay_has_a_lower_momentum(steps, momentum):
    step = Train(corpus="x", base="x", tokens=1, batch_tokens=64, context=64)
    assert resolve_hyperparams(step, steps, 576, 1).muon_momentum == 0.95
    replayed = resolve_hyperparams(step.model_copy(update={"replay": ("x",)}), steps, 576, 1)
    assert replayed.muon_momentum == replayed.for_probe(10).muon_momentum == momentum


@pytest.mark.parametrize("held_out_kl", [[], [{}, {"chats": 0.1}]])
def test_with_replay_only_the_result_warns_of_forgetting(held_out_kl, tmp_path, capsys):
    history = History(validation=[(0, {"en": 1}), (5, {"en": 2})], held_out_kl=held_out_kl)
    history.bits_by_text = [{"en": [10, 11, 12]}, {"en": [20, 23, 24]}]
    with closing(MetricsLogger(tmp_path, 0)) as logger:
        logger.log_validation(history, ["en"])
    assert ("forgotten" in capsys.readouterr().err) == (not held_out_kl)
    (regression,) = find_regressions(history, ["en"])
    assert ("--max-kl" in regression.message) == bool(held_out_kl)


@pytest.mark.parametrize(("best_kl", "goes_back"), [(0.08, True), (0.13, False)])
def test_early_stopping_never_goes_back_to_weights_over_the_budget(best_kl, goes_back, monkeypatch):
    history = History(validation=[(0, {"text": 3}), (5, {"text": 1}), (10, {"text": 1.1})])
    history.held_out_kl = [{}, {"chats": best_kl}, {"chats": 0.07}]
    monkeypatch.setattr("endonym.train.engine.validator.load_snapshot", Mock())
    monkeypatch.setattr(Validator, "_validate_again", Mock())
    spec = Mock(english_sets=[], replay=Mock(max_kl=0.09), open_samples=lambda *_: {})
    Validator(spec, Mock(), Mock(), Mock(), Mock()).choose_final_weights(history, None)
    assert history.facts.get("kept_step") == (5 if goes_back else None)


def test_probes_leave_no_trace_and_a_killed_run_resumes_to_the_same_weights(
    tmp_path, model, text, new_text, monkeypatch
):
    monkeypatch.setattr("endonym.train.engine.trainer.probe_steps", lambda _: 4)
    step = Train(
        corpus=new_text, base=model, replay=text, tokens=2560, rank=4, checkpoint_every=4, **QUICK
    )
    probed = run(step, tmp_path / "probed")
    assert len(probed.manifest.results["learning_rate_probes"]) >= 3
    rate = probed.manifest.results["learning_rate"]
    given = run(step.model_copy(update={"learning_rate": rate}), tmp_path / "given")
    with interrupted_at(14):
        run(step, tmp_path / "killed")
    expected = load_file(probed / "adapter_model.safetensors")
    for other in (given, run(step, tmp_path / "killed")):
        weights = load_file(other / "adapter_model.safetensors")
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)


@pytest.mark.parametrize("best", [1e-4, 7e-4, 1e-3, 4e-3])
def test_the_search_finds_the_minimum_and_avoids_divergence(best):
    def loss(rate):
        return math.log(rate / best) ** 2 if rate < 8 * best else math.nan

    rate, probes = minimize_on_log_grid(1e-3, loss)
    assert rate == pytest.approx(best, rel=0.05)
    assert len(probes) <= 5


@pytest.mark.parametrize("steps", [1, 499, 500, 3000, 10**6])
def test_probes_take_a_tenth_of_the_run_at_most(steps):
    assert 5 * probe_steps(steps) <= steps / 10


def test_an_overfitting_run_stops_early_and_keeps_its_best_checkpoint(do, model, tmp_path):
    few = write_jsonl(tmp_path / "few.jsonl", [prose(n, 12) for n in range(8)])
    others = write_jsonl(tmp_path / "others.jsonl", [prose(n, 12) for n in range(100, 110)])
    settings = {"epochs": 120, "method": "full", "learning_rate": 1e-2, **QUICK}
    trained = do(Train, few, base=model, validation=others, early_stopping=True, **settings)
    results = trained.manifest.results
    curve = [bits for _, bits in results["validation"]["others.jsonl"]]
    assert results["kept_step"] < results["steps"] < results["rows"] / results["rows_a_step"]
    assert curve[-1] == pytest.approx(min(curve[:-1])) and curve[-1] < curve[-2]
