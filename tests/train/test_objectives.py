"""The trainer runs any objective through the interface alone."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from endonym import Train, run
from endonym.text.ragged import Ragged
from endonym.train import pretrain
from endonym.train.engine.metrics import History
from endonym.train.engine.trainer import Trainer
from endonym.train.objectives.base import LossOutput, Objective
from endonym.train.objectives.cross_entropy import CrossEntropy
from endonym.train.objectives.ftpo import FtpoObjective


class DriftTracker(Objective):
    """Cross-entropy by autograd, which also reports how far the logits are from the reference."""

    needs_reference = True
    metric_window = 100

    def batch_fields(self, micro_batch, tokens, vocab_size):
        return {"targets": tokens.targets, "weights": tokens.weights}

    def loss(self, output, batch):
        logits, reference = output.logits().flatten(0, -2), output.reference_logits().flatten(0, -2)
        losses = cross_entropy(logits, batch["targets"], reduction="none")
        drift = (logits.detach() - reference).abs().mean().reshape(1)
        return LossOutput.from_autograd((losses * batch["weights"][:, 0]).sum(), {"drift": drift})

    def default_learning_rate(self, hidden_size):
        return 1e-3

    def should_stop(self, metrics):
        return len(metrics["drift"]) == 6

    def summarize(self, metrics):
        return {"drift": metrics["drift"]}, ["it drifted"]


def test_a_new_objective_sets_the_loss_learning_rate_metrics_and_stop_and_can_resume(
    model, text, tmp_path, monkeypatch
):
    settings = {"tokens": 640, "batch_tokens": 64, "rank": 4, "dtype": "float32", "workers": 1}
    step = Train(corpus=text, base=model, checkpoint_every=4, **settings)
    built_in = run(step.model_copy(update={"learning_rate": 1e-3}), tmp_path / "built-in").manifest

    monkeypatch.setattr(pretrain, "CrossEntropy", DriftTracker)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "_check_finite", lambda *_: 1 / 0)
        run(step, tmp_path / "custom")
    custom = run(step, tmp_path / "custom").manifest  # This resumes from step 4.
    assert (custom.results["steps"], custom.results["learning_rate"]) == (6, 1e-3)
    torch.testing.assert_close(
        custom.results["loss"], built_in.results["loss"][:6], atol=1e-3, rtol=0
    )
    first, *later = custom.results["drift"]
    assert first == 0 and len(later) == 5 and min(later) > 0
    assert custom.summary.endswith("; it drifted")


def test_objectives_can_be_pickled_to_worker_processes():
    assert pickle.loads(pickle.dumps(CrossEntropy())) == CrossEntropy()
    ftpo = FtpoObjective(np.array([7]), Ragged(np.array([8, 9]), np.array([0, 2])), 0.8)
    assert pickle.loads(pickle.dumps(ftpo)).chosen.row(0).tolist() == [8, 9]


def test_objective_metrics_are_stored_at_the_top_level_of_a_checkpoints_history():
    history = History.from_json(b'{"losses": [2.0], "wins": [0.5]}')
    assert (history.losses, history.objective_metrics) == ([2.0], {"wins": [0.5]})
    assert b'"wins": [0.5]' in history.to_json() and b"objective" not in history.to_json()
