from dataclasses import replace

import pytest
import torch

from endonym.train.engine.hyperparams import Regime
from endonym.train.optim.optimizer import Optimizer, orthogonalised

REGIME = Regime(6, 1, False, 0.01, 0.01, 0, True, 0, 2, 0.3, 0, 0, 0)


def race(regime, theirs_for, half=False):
    """Our weights after the run, and torch's after each step."""
    torch.manual_seed(0)
    ours = {
        name: torch.randn(shape)
        for name, shape in {"a": (8, 24), "b": (24, 8), "c": (8, 24)}.items()
    }
    theirs = [weight.clone() for weight in ours.values()]
    optimizer, peer, path = Optimizer(ours, set(), regime, half, half), theirs_for(theirs), []
    for step in range(regime.steps):
        for one, other in zip(ours.values(), theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        peer.param_groups[0]["lr"] = regime.learning_rate * regime.share_of_peak(step)
        optimizer.step(step), peer.step()
        path.append(torch.cat([weight.flatten() for weight in theirs]))
    return torch.cat([weight.flatten() for weight in ours.values()]), path


def adamw(weights):
    return torch.optim.AdamW(weights, betas=(0.9, 0.95), weight_decay=0.3)


@pytest.mark.parametrize(("half", "within"), [(False, 1e-6), (True, 3e-4)])
def test_adamw_is_torchs_also_in_pieces_and_with_short_moments(half, within, monkeypatch):
    monkeypatch.setattr("endonym.train.optim.optimizer.AT_ONCE", 100)
    ours, path = race(REGIME, adamw, half)
    torch.testing.assert_close(ours, path[-1], atol=within, rtol=0)


def test_m6_a_bfloat16_weight_with_its_rest_is_updated_as_a_float32_one_is():
    start, regime = (
        torch.randn(50, 8).bfloat16(),
        replace(REGIME, embedding_rate=1e-5, averaged_steps=2),
    )
    narrow, wide = {"e": start.clone()}, {"e": start.float()}
    optimizers = [Optimizer(weights, {"e"}, regime, True, True) for weights in (narrow, wide)]
    for step in range(regime.steps):
        narrow["e"].grad = torch.randn_like(start)
        wide["e"].grad = narrow["e"].grad.float()
        optimizers[0].step(step), optimizers[1].step(step)
    assert (
        torch.equal(optimizers[0].exact("e"), wide["e"])
        and (wide["e"] != start).float().mean() > 0.95
    )
    assert torch.equal(narrow["e"], wide["e"].bfloat16())


def test_muon_is_torchs():
    def muon(weights):
        return torch.optim.Muon(weights, weight_decay=0.3, adjust_lr_fn="match_rms_adamw")

    ours, path = race(replace(REGIME, muon=True), muon)
    assert (ours - path[-1]).norm() < 0.04 * (path[0] - path[-1]).norm()  # torch's is in bfloat16


def test_orthogonalised_matrices_have_singular_values_near_1():
    values = torch.linalg.svdvals(orthogonalised(torch.randn(3, 40, 16)))
    assert 0.6 < values.min() < values.max() < 1.25


def test_the_run_ends_at_the_mean_of_its_last_weights():
    ours, path = race(replace(REGIME, averaged_steps=3), adamw)
    torch.testing.assert_close(ours, torch.stack(path[-3:]).mean(0))
