"""Training in float16, compared with the same training in float32."""

import json

import numpy as np
import pytest
import torch
import torch._dynamo.testing
from architectures import DEVICE, overflowing_model, random_model
from kit import interrupted_at, prose, sentences, write_jsonl
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

from endonym import Dpo, Sft, Train, UserError, run
from endonym.model.inference.attention import TreeAttention
from endonym.model.sizes import model_sizes
from endonym.text.ragged import Ragged
from endonym.train.data.sequences import IGNORE_INDEX, MicroBatch, Sequences
from endonym.train.engine import compute
from endonym.train.engine.model import TrainableModel
from endonym.train.kernels import packed_attention
from endonym.train.kernels.dropout import DropoutRates
from endonym.train.objectives.base import LossOutput
from endonym.train.objectives.cross_entropy import CrossEntropy
from endonym.train.objectives.ftpo import FtpoObjective
from endonym.train.optim import loss_scaling
from endonym.train.optim.loss_scaling import LossScaler

IDS = np.random.default_rng(0).integers(3, 400, (2, 17))
SEQUENCES = Sequences(IDS[:, :-1], IDS[:, 1:], np.tile(np.arange(16) % 9, (2, 1)))
LORA, FULL = {"rank": 4}, {"method": "full"}
EMBEDDINGS = LORA | {"embedding_rate": 1e-3}
QUICK = {"context": 32, "batch_tokens": 128, "workers": 1}


def trainable(model, dtype, objective=None, **settings):
    """Wrap a model, and change its weights a little, so that it differs from its reference."""
    step = Train(corpus="x", tokens=1, base="x", **settings)
    if step.is_lora():
        for weight in model.parameters():
            weight.data = weight.data.to(getattr(torch, dtype))
    torch.manual_seed(0)
    ours = TrainableModel(
        model, step, objective or CrossEntropy(), dtype, DropoutRates(0, 0), DEVICE
    )
    for weight in ours.trainable_weights().values():
        weight.data += 0.01 * torch.randn(weight.shape).to(DEVICE)
    return ours


def loss_and_gradient(ours, sequences=SEQUENCES, terms=1, is_replay=False):
    """Weigh each token as in a batch of 65,536, in which an unscaled gradient would underflow."""
    weights = list(ours.trainable_weights().values())

    def backward(scale):
        micro_batch = MicroBatch(sequences, [0, 1], np.full((2, terms), scale / 2**16))
        loss = ours.forward_backward(ours.collate(micro_batch, is_replay), 0)["loss"]
        return [LossOutput.from_autograd(loss / scale, {})]

    (result,) = LossScaler(weights, ours.dtype == torch.float16).compute_gradient(backward)
    return result.loss, torch.cat([weight.grad.to_dense().flatten() for weight in weights])


def assert_near(actual, expected, tolerance=0.02):
    for ours, theirs in zip(actual, expected, strict=True):
        assert 0 < (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("settings", [LORA, EMBEDDINGS, FULL])
@pytest.mark.parametrize("name", ["llama", "gemma4 multimodal"])
def test_a_planted_overflow_is_survived(name, settings):
    """The planted model magnifies rounding errors, so bfloat16's error is the measure."""
    half, bfloat16, full = (
        trainable(overflowing_model(name), dtype, **settings)
        for dtype in ("float16", "bfloat16", "float32")
    )
    half.set_checkpointed_layers(2)
    assert half.capabilities == full.capabilities
    (loss, grad), (_, bfloat16_grad), (true_loss, true_grad) = map(
        loss_and_gradient, (half, bfloat16, full)
    )
    assert loss.item() == pytest.approx(true_loss.item(), rel=1e-3)
    error, bfloat16_error = ((g - true_grad).norm() for g in (grad, bfloat16_grad))
    assert error < min(bfloat16_error, 0.1 * true_grad.norm())
    with half.without_float16():
        assert not loss_and_gradient(half)[0].isfinite()


@pytest.mark.parametrize("settings", [EMBEDDINGS, FULL])
def test_kl_replay_survives_it_too(settings):
    half, full = (
        loss_and_gradient(
            trainable(overflowing_model("llama"), dtype, replay="x", **settings), is_replay=True
        )
        for dtype in ("float16", "float32")
    )
    assert_near(half, full, 0.05)


def test_ftpo_matches_float32():
    chosen = Ragged(np.array([5, 6, 7]), np.array([0, 2, 3]))
    objective = FtpoObjective(np.array([8, 9]), chosen, stop_at=1)
    targets = np.full_like(SEQUENCES.targets, IGNORE_INDEX)
    targets[:, -1] = [0, 1]
    half, full = (
        loss_and_gradient(
            trainable(random_model("llama"), dtype, objective, **LORA),
            SEQUENCES._replace(targets=targets),
            terms=3,
        )
        for dtype in ("float16", "float32")
    )
    assert_near(half, full)


def test_the_matmuls_are_float16_and_the_residual_gradient_is_float32():
    ours, dtypes, residual = trainable(random_model("gemma4"), "float16", **FULL), set(), set()

    class RecordMatmuls(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
                dtypes.add(args[-1].dtype)
            return function(*args, **kwargs or {})

    for layer in ours.model.get_decoder().layers:
        layer.register_full_backward_pre_hook(lambda _, grads: residual.add(grads[0].dtype))
    with RecordMatmuls():
        loss_and_gradient(ours)
    assert dtypes == {torch.float16} and residual == {torch.float32}


@pytest.mark.slow
def test_the_layers_share_one_compiled_graph():
    counter = torch._dynamo.testing.CompileCounter()
    expected = loss_and_gradient(trainable(overflowing_model("llama"), "float16", **LORA))
    ours = trainable(overflowing_model("llama"), "float16", **LORA)
    for forward in ours._layer_forwards:
        forward.forward = torch.compile(forward.forward, backend=counter, fullgraph=True)
    torch.testing.assert_close(loss_and_gradient(ours), expected)
    assert counter.frame_count <= 2  # The first layer's input needs no gradient.


@pytest.mark.parametrize("window", [5, 100])
def test_attention_asks_only_for_what_a_t4_has(window, monkeypatch):
    """Its fused kernel takes float16 heads of any width that 8 divides, and no grouped queries."""
    sdpa, calls = torch.nn.functional.scaled_dot_product_attention, []

    def t4_sdpa(query, key, value, *args, enable_gqa=False, **kwargs):
        assert not enable_gqa and query.shape == key.shape == value.shape and query.dim() == 4
        assert all(t.dtype == torch.float16 and t.stride(-1) == 1 for t in (query, key, value))
        calls.append(None)
        return sdpa(query, key, value, *args, **kwargs)

    monkeypatch.setattr(packed_attention, "scaled_dot_product_attention", t4_sdpa)
    monkeypatch.setattr("endonym.model.inference.attention.scaled_dot_product_attention", t4_sdpa)
    torch.manual_seed(0)
    # The scores are above float16's largest value before they are scaled.
    query, key, value = (torch.randn(1, heads, 12, 512).half() + 12 for heads in (4, 1, 1))
    positions, scale = torch.arange(12)[None], 1 / 512
    exact = (tensor.float() for tensor in (query, key, value))
    expected = packed_attention.eager_attention(*exact, positions, scale, window)
    training = packed_attention.PackedAttention(positions, torch.tensor([0, 12]))
    for backend in (training, TreeAttention(positions, None)):
        output = backend.attend(None, query, key, value, scale, window)
        torch.testing.assert_close(output.float(), expected, atol=0.02, rtol=0)
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("gradient", "loss", "scale"), [(0.5, 1, 2**16), (100, 1, 2**9), (100, torch.nan, 2**16)]
)
def test_the_scale_falls_until_the_gradient_fits_unless_the_loss_has_diverged(
    gradient, loss, scale
):
    weight = torch.zeros(1, requires_grad=True)
    scaler = LossScaler([weight], enabled=True)

    def backward(scale):
        weight.half().backward(torch.tensor([gradient * scale]).half())
        return [LossOutput.from_autograd(torch.tensor(loss), {})]

    scaler.compute_gradient(backward)
    assert scaler.scale == scale and weight.grad.item() == (gradient if loss == 1 else torch.inf)


def test_auto_is_float16_on_a_gpu_without_bfloat16(monkeypatch):
    monkeypatch.setattr(compute, "has_fast_bfloat16", lambda _: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    step, sizes = Train(corpus="x", tokens=1, base="x"), model_sizes(random_model("llama"))
    for kind, expected in (("cuda", "float16"), ("cpu", "float32")):
        monkeypatch.setattr(compute, "device_kind", lambda kind=kind: kind)
        assert compute.choose_compute_dtype(step, sizes) == expected


def logged(trained, name):
    entries = map(json.loads, (trained / "logs/metrics.jsonl").read_text().splitlines())
    return [entry[name] for entry in entries if name in entry]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Train, Sft, Dpo])
def test_a_run_follows_the_float32_run(do, roomy, kind):
    rows, settings = {
        Train: ([prose(n, 12) for n in range(40)], {"tokens": 640, **FULL, **QUICK}),
        Sft: ([{"instruction": sentences(n, 1), "output": "Helo."} for n in range(12)], LORA),
        Dpo: (
            [{"prompt": sentences(n, 1), "chosen": "a", "rejected": "b"} for n in range(12)],
            LORA,
        ),
    }[kind]
    settings = {"base": roomy, "learning_rate": 1e-3, "workers": 1, **settings}
    half, full = (do(kind, rows, dtype=dtype, **settings) for dtype in ("float16", "float32"))
    assert half.manifest.results["dtype"] == "float16" and logged(half, "loss_scale")
    assert "precision_check" not in full.manifest.results and not logged(full, "loss_scale")
    for metric in ("loss", "gradient_norm"):
        assert logged(half, metric) == pytest.approx(logged(full, metric), rel=0.02)


@pytest.mark.slow
def test_a_run_with_probes_and_replay_resumes_with_its_loss_scale(
    tmp_path, model, text, monkeypatch
):
    monkeypatch.setattr("endonym.train.engine.trainer.probe_steps", lambda _: 4)
    monkeypatch.setattr(loss_scaling, "_GROWTH_INTERVAL", 2)
    new_text = write_jsonl(tmp_path / "new.jsonl", [prose(n, 12) for n in range(400)])
    settings = {"tokens": 2560, "dtype": "float16", "checkpoint_every": 3, **EMBEDDINGS, **QUICK}
    step = Train(corpus=new_text, base=model, replay=text, **settings)
    whole = run(step, tmp_path / "whole")
    scales = logged(whole, "loss_scale")
    assert len(whole.manifest.results["learning_rate_probes"]) >= 3
    assert scales[12] != 2**16 and scales[-1] < scales[0] * 2**9  # It has grown, and overflowed.
    with interrupted_at(14):
        run(step, tmp_path / "resumed")
    resumed = run(step, tmp_path / "resumed")
    assert logged(resumed, "loss_scale") == scales
    weights = (load_file(folder / "adapter_model.safetensors") for folder in (resumed, whole))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="for two processes on a CPU")
@pytest.mark.parametrize("method", [EMBEDDINGS, FULL])
def test_two_processes_match_one(do, model, text, method):
    rows = [prose(n, 12) for n in range(40)]
    settings = {"base": model, "replay": text, "tokens": 640, "dtype": "float16", **method, **QUICK}
    one, two = (do(Train, rows, processes=count, **settings) for count in (1, 2))
    assert two.manifest.results["dtype"] == "float16"
    for metric in ("loss", "gradient_norm"):
        assert logged(two, metric) == pytest.approx(logged(one, metric), rel=0.02)


def test_a_new_model_learns_as_in_float32(do, text, tiny):
    half, full = (
        do(Train, text, tokens=640, batch_tokens=128, dropout=0.1, **tiny | {"dtype": dtype})
        for dtype in ("float16", "float32")
    )
    assert half.manifest.results["dtype"] == "float16"
    assert logged(half, "loss") == pytest.approx(logged(full, "loss"), rel=1e-3)


def test_divergence_is_reported_and_not_retried_for_ever(do, model, text):
    with pytest.raises(UserError, match=r"diverged.*--dtype float32"):
        do(Train, text, base=model, tokens=1280, learning_rate=1e6, dtype="float16", **QUICK)
