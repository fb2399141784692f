"""Compare our AdamW and Muon with torch's, and check master weights and weight averaging."""

from dataclasses import replace

import pytest
import torch

from endonym.train.engine.hyperparams import Hyperparams
from endonym.train.optim.lr_schedule import lr_multiplier
from endonym.train.optim.muon import newton_schulz
from endonym.train.optim.optimizer import Optimizer

HYPERPARAMS = Hyperparams(
    6,  # sequences
    1,  # batch size
    muon=False,
    learning_rate=0.01,
    embedding_learning_rate=0.01,
    embedding_only_steps=0,
    linear_decay=True,
    final_lr_fraction=0,
    warmup_steps=2,
    weight_decay=0.3,
    dropout=0,
    embedding_dropout=0,
    averaged_steps=0,
)


def run_both(hyperparams, make_reference, dtype=torch.float32):
    """Give both optimizers the same gradients. Return our final weights, and torch's trajectory."""
    torch.manual_seed(0)
    shapes = {"a": (8, 24), "b": (24, 8), "c": (8, 24)}
    weights = {name: torch.randn(shape) for name, shape in shapes.items()}
    copies = [weight.clone() for weight in weights.values()]
    optimizer = Optimizer(weights, set(), hyperparams, dtype, is_lora=dtype != torch.float32)
    reference, trajectory = make_reference(copies), []
    for step in range(hyperparams.steps):
        for weight, copy in zip(weights.values(), copies, strict=True):
            weight.grad = torch.randn_like(weight)
            copy.grad = weight.grad.clone()
        learning_rate = hyperparams.learning_rate * lr_multiplier(hyperparams, step)
        reference.param_groups[0]["lr"] = learning_rate
        optimizer.step(step)
        reference.step()
        trajectory.append(torch.cat([copy.flatten() for copy in copies]))
    return torch.cat([weight.flatten() for weight in weights.values()]), trajectory


def torch_adamw(weights):
    return torch.optim.AdamW(weights, betas=(0.9, 0.95), weight_decay=0.3)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float16, 1e-6), (torch.bfloat16, 3e-4)]
)
def test_chunked_adamw_matches_torch(dtype, tolerance, monkeypatch):
    monkeypatch.setattr("endonym.train.optim.state.CHUNK_ELEMENTS", 100)
    weights, trajectory = run_both(HYPERPARAMS, torch_adamw, dtype)
    torch.testing.assert_close(weights, trajectory[-1], atol=tolerance, rtol=0)


def test_a_bfloat16_weight_with_low_bits_is_updated_exactly_like_a_float32_one():
    initial = torch.randn(50, 8).bfloat16()
    hyperparams = replace(HYPERPARAMS, embedding_learning_rate=1e-5, averaged_steps=2)
    half, full = initial.clone(), initial.float()
    optimizers = [
        Optimizer({"e": w}, {"e"}, hyperparams, torch.bfloat16, True) for w in (half, full)
    ]
    for step in range(hyperparams.steps):
        half.grad = torch.randn_like(initial)
        full.grad = half.grad.float()
        for optimizer in optimizers:
            optimizer.step(step)
    assert torch.equal(optimizers[0].state.master_weight("e"), full)
    assert (full != initial).float().mean() > 0.95
    assert torch.equal(half, full.bfloat16())


@pytest.mark.parametrize("momentum", [0.95, 0.8])
def test_muon_matches_torch(momentum):
    def torch_muon(weights):
        return torch.optim.Muon(
            weights, weight_decay=0.3, momentum=momentum, adjust_lr_fn="match_rms_adamw"
        )

    hyperparams = replace(HYPERPARAMS, muon=True, muon_momentum=momentum)
    weights, trajectory = run_both(hyperparams, torch_muon)
    distance_moved = (trajectory[0] - trajectory[-1]).norm()
    assert (weights - trajectory[-1]).norm() < 0.04 * distance_moved  # torch's uses bfloat16.


def test_newton_schulz_brings_singular_values_near_1():
    values = torch.linalg.svdvals(newton_schulz(torch.randn(3, 40, 16)))
    assert 0.6 < values.min() < values.max() < 1.25


def test_weight_averaging_ends_the_run_at_the_mean_of_its_last_weights():
    weights, trajectory = run_both(replace(HYPERPARAMS, averaged_steps=3), torch_adamw)
    torch.testing.assert_close(weights, torch.stack(trajectory[-3:]).mean(0))
