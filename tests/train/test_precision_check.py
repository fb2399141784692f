"""The check against float32 passes a sound precision, and catches planted faults."""

import gc
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from architectures import CONFIGS, DEVICE, overflowing_model, random_model
from safetensors.torch import load_file
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from endonym import Train, UserError
from endonym.model import float16
from endonym.train.data.sequences import Sequences
from endonym.train.engine import float32_pass, process
from endonym.train.engine.compute import tensor_dtype
from endonym.train.engine.model import TrainableModel
from endonym.train.engine.precision_check import compare_with_float32
from endonym.train.kernels import lora, packed_attention
from endonym.train.kernels.dropout import DropoutRates
from endonym.train.objectives.cross_entropy import CrossEntropy
from endonym.train.optim.loss_scaling import LossScaler

IDS = np.random.default_rng(0).integers(3, 400, (1, 32))
SEQUENCES = Sequences(IDS, IDS, np.arange(32)[None] % 20)
QUICK = {"tokens": 384, "context": 32, "batch_tokens": 128, "rank": 4}


def trainable(model, dtype="float16", **settings):
    step = Train(corpus="x", tokens=1, base="x", dtype=dtype, **settings)
    if step.is_lora():
        for weight in model.parameters():
            weight.data = weight.data.to(tensor_dtype(dtype))
    return TrainableModel(model, step, CrossEntropy(), dtype, DropoutRates(0, 0), DEVICE)


def compare(ours):
    return compare_with_float32(ours, SEQUENCES, batch_tokens=2**16)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_sound_precision_passes_and_the_model_is_left_as_it_was(name):
    ours = trainable(random_model(name), rank=4)
    before = {key: tensor.clone() for key, tensor in ours.state_dict().items()}
    comparison = compare(ours)
    assert comparison.passes("float16") and comparison.gradient_error > 0
    torch.testing.assert_close(dict(ours.state_dict()), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in ours.parameters())


@pytest.mark.parametrize("name", ["llama", "gemma4", "granite"])
@pytest.mark.parametrize("settings", [{"method": "full"}, {"rank": 4, "embedding_rate": 1e-3}])
def test_the_reference_is_the_float32_computation(name, settings, monkeypatch):
    monkeypatch.setattr(float32_pass, "_HEAD_ROWS", 150)
    assert max(compare(trainable(random_model(name), "float32", **settings))) < 1e-4


def test_the_reference_holds_one_layer_in_float32_at_a_time():
    ours, copies, most = trainable(random_model("llama"), rank=4), [], 0
    frozen = {w.data_ptr() for w in ours.model.model.layers.parameters() if w.dtype == torch.half}

    class CountCopies(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            nonlocal most
            result = function(*args, **kwargs or {})
            if function is torch.ops.aten._to_copy.default and args[0].data_ptr() in frozen:
                copies.append(StorageWeakRef(result.untyped_storage()))
                most = max(most, sum(not copy.expired() for copy in copies))
            return result

    with CountCopies():
        compare(ours)
    assert len(copies) == 2 * len(frozen) and most == len(frozen) / 4


def no_loss_scaling(monkeypatch):
    monkeypatch.setattr(LossScaler, "reset", lambda *_: None)


def attention_ignores_its_mask(monkeypatch):
    sdpa = packed_attention.scaled_dot_product_attention

    def faulty(query, key, value, mask, **options):
        return sdpa(query, key, value, None if query.dtype == torch.half else mask, **options)

    monkeypatch.setattr(packed_attention, "scaled_dot_product_attention", faulty)


def projections_lose_their_input_gradient(monkeypatch):
    sound = float16._scale_input_down
    monkeypatch.setattr(float16, "_scale_input_down", lambda *args: sound(*args).detach())


@pytest.mark.parametrize(
    "fault", [no_loss_scaling, attention_ignores_its_mask, projections_lose_their_input_gradient]
)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    fault(monkeypatch)
    assert not compare(trainable(random_model("llama"), rank=4)).passes("float16")


def test_a_fault_in_the_gradient_of_lora_a_alone_is_caught():
    ours = trainable(random_model("llama"), rank=4)
    projection = ours.model.model.layers[0].mlp.up_proj  # It has a hook only in float16.
    for name, weight in ours.trainable_weights().items():
        if name.endswith("lora_A"):
            weight.register_hook(lambda grad: -grad if projection._forward_hooks else grad)
    comparison = compare(ours)
    assert comparison.loss_error < 1e-3 and not comparison.passes("float16")


def test_an_overflow_passes_only_with_the_protection(monkeypatch):
    assert compare(trainable(overflowing_model("gemma4"), rank=4)).passes("float16")
    monkeypatch.setattr(float16, "_PROTECTED_PROJECTIONS", set())
    comparison = compare(trainable(overflowing_model("gemma4"), rank=4))
    assert not comparison.passes("float16") and comparison.as_results()["loss_error"] is None


@pytest.mark.parametrize("bits", ["four_bit", "eight_bit"])
def test_quantising_the_base_does_not_count_as_an_error(bits):
    comparison = compare(trainable(random_model("llama"), rank=4, **{bits: True}))
    assert 0 < comparison.gradient_error < 0.02


def float8_loses_its_scales(monkeypatch):
    sound = lora.quantize_rows

    def faulty(*arguments):
        codes, scales = sound(*arguments)
        return codes, scales.roll(1)

    monkeypatch.setattr(lora, "quantize_rows", faulty)


def test_float8_has_a_wider_limit_which_still_catches_a_fault(monkeypatch):
    ours = trainable(random_model("llama"), "float8", rank=4)
    comparison = compare(ours)
    assert comparison.passes("float8") and not comparison.passes("float16")
    float8_loses_its_scales(monkeypatch)
    assert not compare(ours).passes("float8")


def weights(trained):
    return load_file(trained / "adapter_model.safetensors")


def test_a_failed_check_gives_the_float32_run_and_says_so(do, model, text, monkeypatch, capsys):
    attention_ignores_its_mask(monkeypatch)
    fallen, full = (do(Train, text, base=model, dtype=d, **QUICK) for d in ("float16", "float32"))
    torch.testing.assert_close(weights(fallen), weights(full), rtol=0, atol=0)
    (failed,) = fallen.manifest.results["failed_checks"]
    assert failed["dtype"] == "float16" and failed["gradient_error"] > 0.1
    assert fallen.manifest.results["dtype"] == "float32"
    warning = fallen.manifest.warnings[0]
    assert "The run uses float32" in warning and warning in capsys.readouterr().err


@pytest.mark.slow
def test_float8_falls_back_to_bfloat16_on_an_8_bit_base(do, model, text, monkeypatch):
    expected = do(Train, text, base=model, dtype="bfloat16", eight_bit=True, **QUICK)
    monkeypatch.setattr(
        lora, "_sum_with_float8_matmul", Mock(side_effect=RuntimeError("no kernel"))
    )
    for module in ("setup", "memory"):  # They would refuse float8 on a CPU.
        monkeypatch.setattr(
            f"endonym.train.engine.{module}.choose_compute_dtype", lambda step, _: step.dtype
        )
    fallen = do(Train, text, base=model, dtype="float8", **QUICK)
    torch.testing.assert_close(weights(fallen), weights(expected), rtol=0, atol=0)
    assert "RuntimeError: no kernel. The run uses bfloat16" in fallen.manifest.warnings[0]


@pytest.mark.slow
def test_a_fallback_that_does_not_fit_is_refused(do, model, text, monkeypatch):
    def count_models():
        return sum(type(value) is TrainableModel for value in gc.get_objects())

    def check_fits(sizes, step, processes):
        assert step.dtype == "float32"
        assert count_models() <= models_before  # The float16 model has been freed.
        raise UserError("This run needs more.")

    attention_ignores_its_mask(monkeypatch)
    gc.collect()
    models_before = count_models()
    monkeypatch.setattr(process, "check_fits", check_fits)
    with pytest.raises(UserError, match=r"float16 .* failed its check.* does not fit. This run"):
        do(Train, text, base=model, dtype="float16", **QUICK)


@pytest.mark.skipif(torch.backends.mps.is_built(), reason="needs a torch on which MPS fails")
def test_a_failing_apple_gpu_falls_back_to_the_cpu(do, model, text, monkeypatch):
    monkeypatch.setattr(process, "has_apple_gpu", lambda: True)
    results = do(Train, text, base=model, dtype="float16", **QUICK).manifest.results
    tried = [(check["dtype"], check["device"]) for check in results["failed_checks"]]
    assert tried == [("float16", "mps"), ("float32", "mps")] and results["steps"] == 3
