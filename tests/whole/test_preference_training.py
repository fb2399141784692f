"""`feedback` and `dpo` from end to end: against TRL, with replay, resumed and on two processes."""

import json
import math

import numpy as np
import pytest
import torch
import transformers as hf
from architectures import random_model
from kit import interrupted_at, prose, sentences, write_jsonl
from safetensors.torch import load_file

from endonym import Dpo, Feedback, UserError, run
from endonym.checks.bradley_terry import ELO_SCALE, Outcome, rank
from endonym.data.feedback_store import FeedbackStore
from endonym.data.jsonl_io import read_json_lines
from endonym.pipeline.runner import estimate
from endonym.train.engine.trainer import Trainer

SMALL = {"dtype": "float32", "workers": 1, "context": 192}
ROWS = [
    {"prompt": f"{prose(n, 2)}?", "chosen": sentences(n, 1), "rejected": prose(n + 500, 4)}
    for n in range(60)
]
# TRL also trains on whatever follows the stop token, so this template has nothing there.
TEMPLATE = (
    "{% for m in messages %}{{ '\\n' + m.role + ':\\n' + m.content }}"
    "{{ eos_token if m.role == 'assistant' else '' }}{% endfor %}"
    "{{ '\\nassistant:\\n' if add_generation_prompt else '' }}"
)


@pytest.fixture(scope="module")
def chat(tokenizer, tmp_path_factory):
    """Save a random Llama with a chat template."""
    folder, loaded = (
        tmp_path_factory.mktemp("chat"),
        hf.AutoTokenizer.from_pretrained(tokenizer.path),
    )
    loaded.chat_template, loaded.pad_token = TEMPLATE, loaded.eos_token
    model = random_model("llama")
    model.config.eos_token_id = model.generation_config.eos_token_id = loaded.eos_token_id
    model.config.pad_token_id = None  # transformers gives that embedding no gradient.
    model.save_pretrained(folder)
    loaded.save_pretrained(folder)
    return folder


def in_layout(row, layout):
    if layout == "standard":
        return row | {name: f" {row[name]}" for name in ("chosen", "rejected")}
    turns = [("user", "Helo"), ("assistant", "Ie."), ("user", row["prompt"])]
    prompt = [{"role": role, "content": content} for role, content in turns]
    replies = {n: [{"role": "assistant", "content": row[n]}] for n in ("chosen", "rejected")}
    if layout == "conversational":
        return {"prompt": prompt, **replies}
    return {name: prompt + reply for name, reply in replies.items()}


@pytest.mark.parametrize(
    ("layout", "method"), [("standard", "full"), ("conversational", "lora"), ("implicit", "full")]
)
def test_the_loss_and_gradient_are_those_of_trl(do, chat, tmp_path, monkeypatch, layout, method):
    """Compare at the second step of a real run, when the model differs from the reference."""
    trl = pytest.importorskip("trl")
    from datasets import Dataset
    from peft import LoraConfig

    rows, seen, compute = (
        [in_layout(row, layout) for row in ROWS[:6]],
        {},
        Trainer._compute_gradient,
    )

    def record(self, *arguments):
        results = compute(self, *arguments)
        weights = self.model.trainable_weights().items()
        seen.update({name: (w.detach().cpu().clone(), w.grad.cpu().clone()) for name, w in weights})
        seen["loss"] = results[0].loss.item()
        return results

    monkeypatch.setattr(Trainer, "_compute_gradient", record)
    settings = {"rank": 4, "alpha": 8} if method == "lora" else {}
    settings |= {"method": method, "learning_rate": 3e-4, "test_fraction": 0, "micro_batch": 1}
    results = do(Dpo, rows, base=chat, raw_text=True, **SMALL, **settings).manifest.results
    assert results["steps"] == 2
    assert results["loss"][0][1] == pytest.approx(math.log(2), abs=1e-5)

    lora = LoraConfig(r=4, lora_alpha=8, target_modules="all-linear") if method == "lora" else None
    config = trl.DPOConfig(str(tmp_path / "trl"), use_cpu=True, bf16=False, report_to="none")
    peer = trl.DPOTrainer(
        str(chat), args=config, train_dataset=Dataset.from_list(rows), peft_config=lora
    )
    theirs = {
        name.removeprefix("base_model.model.").removesuffix(".default.weight"): weight
        for name, weight in peer.model.named_parameters()
        if weight.requires_grad
    }
    loss = seen.pop("loss")
    assert theirs.keys() == seen.keys()
    for name, weight in theirs.items():
        weight.data.copy_(seen[name][0])
    expected = peer.compute_loss(peer.model.train(), peer.data_collator(list(peer.train_dataset)))
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-4) and loss < math.log(2) - 0.01
    for name, weight in theirs.items():
        assert (seen[name][1] - weight.grad).norm() <= 1e-3 * weight.grad.norm(), name


def test_votes_train_a_model_that_wins_on_held_out_prompts(do, chat, text, tmp_path):
    with FeedbackStore(tmp_path / "served") as store, store.transaction():
        for row in ROWS:
            replies = row["rejected"], row["chosen"]
            shown = store.add_comparison(store.add_rater("Mair").id, row["prompt"], "ab", replies)
            store.add_vote(shown.id, "second")
    votes = run(Feedback(votes=tmp_path / "served", license="CC0-1.0"), tmp_path / "feedback")
    tuned = do(Dpo, votes, base=chat, rank=4, learning_rate=1e-3, replay=text, max_kl=0.02, **SMALL)
    results = tuned.manifest.results
    assert results["pairs"] == votes.manifest.results["preferences"]
    assert results["preferences"]["pairs"] == votes.manifest.results["test"]
    assert results["preferences"]["accuracy"] > 0.85
    assert 0 < max(results["kl"].values()) <= 0.02
    assert "CC0-1.0" in tuned.manifest.licenses
    assert hf.AutoTokenizer.from_pretrained(tuned.path).chat_template == TEMPLATE


def test_replay_brings_no_search_muon_or_decay(do, chat, text, monkeypatch):
    monkeypatch.setattr("endonym.train.engine.trainer.probe_steps", lambda _: 2)
    results = do(Dpo, ROWS[:12], base=chat, rank=4, replay=text, **SMALL).manifest.results
    assert (results["muon"], results["weight_decay"], results["learning_rate"]) == (False, 0, 3e-5)
    assert "learning_rate_probes" not in results


def test_each_row_that_is_left_out_has_a_reason(do, chat):
    bad = {
        "same_replies": {"rejected": ROWS[0]["chosen"]},
        "no_reply": {"rejected": " "},
        "no_prompt": {"prompt": [{"role": "user", "content": None}]},
        "too_long": {"chosen": prose(1, 200)},
        "in_test": {"prompt": ROWS[9]["prompt"].upper()},
    }
    rows = [*ROWS[:4], *(ROWS[0] | change | {"id": reason} for reason, change in bad.items())]
    tuned = do(Dpo, rows, base=chat, test=[ROWS[9]], rank=4, **SMALL)
    rejected = read_json_lines(tuned / "rejected.jsonl")
    assert {row["id"]: row["reason"] for row in rejected} == {reason: reason for reason in bad}
    with pytest.raises(UserError, match=r"left to train on: 1 too_long.*--context is 192"):
        do(Dpo, [ROWS[0] | bad["too_long"]], base=chat, **SMALL)


def test_a_reply_that_was_cut_off_is_not_taught_to_stop(chat, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [ROWS[0] | {"chosen_cut_off": True}])
    preview = estimate(Dpo(preferences=rows, base=chat)).summary
    end = json.loads((chat / "tokenizer_config.json").read_text())["eos_token"]
    assert f"assistant:\n⟦{ROWS[0]['chosen']}⟧" in preview
    assert f"assistant:\n⟦{ROWS[0]['rejected']}{end}⟧" in preview


@pytest.mark.skipif(torch.cuda.is_available(), reason="for two processes on a CPU")
def test_a_run_resumed_on_two_processes_matches_one_that_never_stopped(chat, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", ROWS[:30])
    settings = {"method": "full", "learning_rate": 1e-4, "checkpoint_every": 1, **SMALL}
    whole = run(Dpo(preferences=rows, base=chat, **settings), tmp_path / "whole")
    with interrupted_at(3):
        run(Dpo(preferences=rows, base=chat, **settings), tmp_path / "resumed")
    resumed = run(Dpo(preferences=rows, base=chat, processes=2, **settings), tmp_path / "resumed")
    weights = [load_file(each / "model.safetensors") for each in (whole, resumed)]
    torch.testing.assert_close(*weights, atol=2e-5, rtol=1e-3)
    losses = [each.manifest.results["preferences"]["loss"] for each in (whole, resumed)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-3)


@pytest.mark.parametrize(("votes", "repeats"), [(15, 1), (150, 1), (60, 5)])
def test_the_ranking_intervals_cover_the_true_ratings(votes, repeats):
    """Each prompt gets `repeats` equal votes, as when raters agree on the same two replies."""
    rng, strengths, covered = np.random.default_rng(0), np.array([-0.8, 0.1, 0.7]), []
    for _ in range(200):
        pairs = np.array([rng.choice(3, 2, replace=False) for _ in range(votes)])
        wins = rng.logistic(size=votes) < strengths[pairs[:, 0]] - strengths[pairs[:, 1]]
        outcomes = [Outcome(*map(str, pairs[n]), float(wins[n]), n) for n in range(votes)]
        for rating in rank(outcomes * repeats):
            truth = 1000 + ELO_SCALE * strengths[int(rating.model)]
            covered.append(rating.low <= truth <= rating.high)
    assert 0.92 <= np.mean(covered) <= 0.995
