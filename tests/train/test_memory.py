"""Memory estimates, memory plans, and recovery from running out of memory."""

import pytest
import torch
from shapes import SHAPES
from transformers import AutoModelForCausalLM

from endonym import Train, UserError
from endonym.train.engine import memory
from endonym.train.engine.compute import model_sizes
from endonym.train.engine.model import TrainableModel

GIB = 2**30


@pytest.fixture
def fake_gpu(monkeypatch):
    """Return a function that pretends there is a GPU with the given memory, in GiB."""

    def set_memory(gib):
        monkeypatch.setattr(memory, "device_kind", lambda: "cuda")
        monkeypatch.setattr(memory, "choose_compute_dtype", lambda *_: "bfloat16")
        monkeypatch.setattr(memory, "available_memory", lambda *_: gib * GIB)

    return set_memory


@pytest.fixture(scope="module")
def e4b():
    with torch.device("meta"):
        return model_sizes(AutoModelForCausalLM.from_config(SHAPES["gemma-4-e4b"]()))


def celtic_step(**changes):
    """Return the training settings of recipes/celtic.toml."""
    return Train(
        corpus="x",
        tokens=1,
        base="x",
        **{"rank": 128, "embedding_rate": 1e-5, "context": 2048} | changes,
    )


def test_parameter_counts_match_gemma_4_e4b(e4b):
    assert (round(e4b.parameters / 1e9, 2), round(e4b.per_layer_embedding_params / 1e9, 1)) == (
        7.46,
        2.8,
    )


def test_a_larger_gpu_needs_less_activation_checkpointing(fake_gpu, e4b):
    plans = []
    for gib in (22, 40, 139):
        fake_gpu(gib)
        memory.check_fits(e4b, celtic_step(), 1)
        plans.append(memory.choose_memory_plan(e4b, celtic_step(), 32, 1, compiled=True))
    assert (
        plans[0].checkpointed_layers
        > plans[1].checkpointed_layers
        >= plans[2].checkpointed_layers
        == 0
    )
    assert plans[2].micro_batch_size > plans[0].micro_batch_size


def test_a_run_that_cannot_fit_names_what_would(fake_gpu, e4b):
    fake_gpu(16)
    with pytest.raises(UserError, match=r"16\.0 are free.*--four-bit .*no --embedding-rate"):
        memory.check_fits(e4b, celtic_step(), 1)
    fake_gpu(79)
    with pytest.raises(UserError, match=r"--method rslora .*such GPUs"):
        memory.check_fits(e4b, celtic_step(method="full", embedding_rate=None), 1)


def test_a_run_that_cannot_fit_is_refused_before_the_text_is_read(do, tokenizer, tmp_path):
    (tmp_path / "broken.jsonl").write_text("{")
    with pytest.raises(UserError, match=r"needs at least .* GiB"):
        do(Train, tmp_path / "broken.jsonl", tokenizer=tokenizer, size="40b", tokens=1)


def test_running_out_of_memory_retries_the_step_with_the_same_result(do, tiny, text, monkeypatch):
    settings = {"tokens": 512, "batch_tokens": 128, **tiny}
    expected = do(Train, text, **settings).manifest.results
    forward_backward = TrainableModel.forward_backward

    def fail_on_large_batches(model, batch, *args):
        outputs = forward_backward(model, batch, *args)
        if len(batch["input_ids"]) > 1:
            raise torch.OutOfMemoryError
        return outputs

    monkeypatch.setattr(TrainableModel, "forward_backward", fail_on_large_batches)
    retried = do(Train, text, **settings).manifest.results
    assert (expected["micro_batch"], retried["micro_batch"]) == (4, 1)
    torch.testing.assert_close(retried["loss"], expected["loss"], atol=1e-4, rtol=0)
