import shutil

import numpy as np
import pytest
import torch
from kit import prose, write_jsonl
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from endonym import Eval, Train, UserError, run
from endonym.train import loop
from endonym.train.streams import Rows


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder.path)


def test_from_scratch_learns_and_opens_as_stock_qwen3(model):
    ((_, before, after),) = model.manifest.tables[1].rows
    assert after < before / 2
    opened = load(model)
    assert type(opened).__name__ == "Qwen3ForCausalLM"
    assert opened.num_parameters() == pytest.approx(40_000, rel=0.1)
    assert model.manifest.results["tokens"] == 40_000


def test_m3_m4_packed_rows_give_the_gradient_of_separate_documents(model):
    documents = [torch.randint(400, (size + 1,)) for size in (5, 11, 9, 7)]
    reference, total = load(model), 0
    for ids in documents:
        total += reference(input_ids=ids[None], labels=ids[None]).loss * (len(ids) - 1) / 32
    total.backward()

    columns = [
        [d[:-1] for d in documents],
        [d[1:] for d in documents],
        [np.arange(len(d) - 1) for d in documents],
    ]
    rows = Rows(*(np.concatenate(column).reshape(2, 16) for column in columns))
    for at_once in (1, 2):
        packed = load(model)
        assert loop.accumulate(packed, rows, at_once, False).item() == pytest.approx(total.item())
        for ours, theirs in zip(packed.parameters(), reference.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-4)


def test_m1_m2_the_step_counts_every_token_and_keeps_the_shares(do, tiny, text, tmp_path):
    long = write_jsonl(tmp_path / "long.jsonl", ["~" * 5000 + "<|endoftext|>"])
    trained = do(Train, (long, text), weights=[0.7, 0.3], tokens=3200, **tiny)
    first, second = trained.manifest.tables[0].rows
    assert first[1] > 5005  # whole, with the marker as plain text
    assert (first[2], second[2]) == (2240, 960)


@pytest.mark.parametrize("lora", [False, True])
def test_m5_killed_in_the_second_epoch_resumes_to_the_same_weights(
    tmp_path, tiny, model, monkeypatch, lora
):
    start = {**tiny, "size": None, "tokenizer": None, "base": model, "rank": 4} if lora else tiny
    corpus = write_jsonl(tmp_path / "few.jsonl", [prose(n, 10) for n in range(10)])
    step = Train(corpus=corpus, tokens=1280, batch_tokens=64, checkpoint_every=4, **start)
    unbroken = run(step, tmp_path / "unbroken")
    taken, real = [], loop._step

    def interrupted(*arguments):
        taken.append(arguments[-1])
        if len(taken) == 15:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(loop, "_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(step, tmp_path / "broken")
    with pytest.raises(UserError, match=r"checkpoint.*--overwrite"):
        run(step.model_copy(update={"seed": 1}), tmp_path / "broken")
    resumed = run(step.model_copy(update={"checkpoint_every": 7}), tmp_path / "broken")
    assert taken[15:] == list(range(12, 20))
    assert resumed.manifest.outputs == unbroken.manifest.outputs
    assert resumed.manifest.results["loss"] == unbroken.manifest.results["loss"]


def test_a_finished_run_is_replaced_only_on_request(tmp_path, tiny, text):
    run(Train(corpus=text, tokens=128, **tiny), tmp_path / "out")
    longer = Train(corpus=text, tokens=256, **tiny)
    with pytest.raises(UserError, match=r"tokens was 128.*--overwrite"):
        run(longer, tmp_path / "out")
    assert run(longer, tmp_path / "out", overwrite=True).manifest.results["tokens"] == 256


def test_lora_learns_opens_with_stock_code_and_knows_its_base(do, model, tmp_path):
    base = shutil.copytree(model.path, tmp_path / "base")
    new = write_jsonl(tmp_path / "new.jsonl", ["Bore da, sut wyt ti heddiw?"] * 20)
    adapter = do(
        Train, new, base=base, tokens="4k", context=32, rank=8, learning_rate=0.003, validation=new
    )
    ((_, before, after),) = adapter.manifest.tables[1].rows
    reloaded = do(Eval, adapter, task=new).manifest.results["tasks"]["new.jsonl"]["bits_per_byte"]
    assert reloaded == pytest.approx(after, rel=0.05)
    assert after < 0.8 * before
    ids = torch.arange(9)[None]
    assert not torch.allclose(load(adapter)(ids).logits, load(model)(ids).logits, atol=0.1)

    base = base.rename(tmp_path / "moved")
    (base / "notes.txt").write_text("mine")
    assert run(
        Train(corpus=new, base=base, validation=new, **adapter.manifest.settings), adapter
    ).skipped
    assert (
        do(Eval, adapter, task=new).manifest.results["tasks"]["new.jsonl"]["bits_per_byte"]
        == reloaded
    )

    (base / "manifest.json").unlink()
    (base / "config.json").write_text((base / "config.json").read_text() + " ")
    with pytest.raises(UserError, match="moved or changed"):
        do(Eval, adapter, task=new)


def test_a_missing_weight_is_an_error(do, model, text, tmp_path):
    base = shutil.copytree(
        model.path, tmp_path / "base", ignore=shutil.ignore_patterns("manifest.json")
    )
    weights = load_file(base / "model.safetensors")
    del weights["model.layers.0.mlp.up_proj.weight"]
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="lacks 1 of its weights"):
        do(Train, text, base=base, tokens=64, context=32)


@pytest.mark.parametrize(("rate", "message"), [(1e-30, "did not move"), (1e30, "no longer finite")])
def test_a_run_that_learns_nothing_fails(do, tiny, text, rate, message):
    with pytest.raises(UserError, match=message):
        do(Train, text, tokens=640, batch_tokens=64, learning_rate=rate, **tiny)
