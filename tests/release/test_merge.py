import json

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config

from endonym import Merge, Train, UserError
from endonym.model.adapters import rounded
from endonym.model.load import load_model
from endonym.pipeline.sources import find_source

QUICK = {"context": 32, "rank": 4, "dtype": "float32", "workers": 1, "learning_rate": 3e-3}
IDS = torch.arange(3, 23)[None]
UP = "model.layers.0.mlp.up_proj.weight"


def logits(folder):
    return load_model(find_source(str(folder)), torch.float32)(input_ids=IDS).logits


def weights(model):
    return load_file(model / "model.safetensors")


@pytest.fixture(autouse=True)
def in_small_pieces(monkeypatch):
    monkeypatch.setattr("endonym.model.safetensors_io.CHUNK_ELEMENTS", 1000)


def test_m7_a_chain_with_trained_embeddings_is_still_tied_and_gives_the_live_logits(
    do, chatty, text
):
    top = do(Train, text, base=chatty, tokens=640, **QUICK)
    merged = do(Merge, top, workers=1)
    network = AutoModelForCausalLM.from_pretrained(merged.path)
    assert network.lm_head.weight is network.model.embed_tokens.weight
    torch.testing.assert_close(network(input_ids=IDS).logits, logits(top.path), atol=1e-4, rtol=0)
    assert merged.manifest.results["kept"] == pytest.approx(1, abs=1e-3)
    assert merged.manifest.licenses == ["CC-BY-SA-4.0"]
    assert "You are Mali" in AutoTokenizer.from_pretrained(merged.path).chat_template
    assert 2 in network.generation_config.eos_token_id


def test_the_template_is_kept_in_any_order_and_a_type_is_what_is_written(do, chatty, roomy):
    for models, shares in (((chatty, roomy), (0.5, 1)), ((roomy, chatty), (1, 0.5))):
        merged = do(Merge, models, weights=shares, dtype="bfloat16")
        assert "You are Mali" in (merged / "chat_template.jinja").read_text()
    assert weights(do(Merge, roomy, dtype="bfloat16"))[UP].dtype == torch.bfloat16


def test_weights_for_each_delta_and_the_mean_of_runs(do, model, text):
    first, other = (do(Train, text, base=model, tokens=640, seed=n, **QUICK) for n in (0, 1))
    second = do(Train, text, base=first, tokens=640, **QUICK)

    def merged(*models, **more):
        return weights(do(Merge, models, check="never", workers=1, **more))[UP]

    base, one, both, another = weights(model)[UP], merged(first), merged(second), merged(other)
    mixed = merged(first, second, weights=(0.5, 2))
    torch.testing.assert_close(mixed, base + 0.5 * (one - base) + 2 * (both - one))
    torch.testing.assert_close(merged(first, other), one + another - base)
    torch.testing.assert_close(merged(second, other, average=True), (both + another) / 2)
    whole = do(Merge, first, check="never")
    torch.testing.assert_close(merged(model, whole, weights=(0.3, 0.7)), 0.3 * base + 0.7 * one)
    with pytest.raises(UserError, match="add up to 2"):
        merged(model, whole)


@pytest.mark.parametrize("case", ["output head", "gpt-2"])
def test_pefts_own_adapters(case, do, model, tmp_path):
    base = model.path
    if case == "gpt-2":
        config = GPT2Config(vocab_size=400, n_embd=48, n_layer=1, n_head=2, eos_token_id=0)
        AutoModelForCausalLM.from_config(config).save_pretrained(base := tmp_path / "gpt2")
        AutoTokenizer.from_pretrained(model.path).save_pretrained(base)
    targets = ["c_attn", "c_fc"] if case == "gpt-2" else ["up_proj", "lm_head"]
    config = LoraConfig(
        target_modules=targets, init_lora_weights=False, fan_in_fan_out=case == "gpt-2"
    )
    adapted = get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    live = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter"
    )
    merged = do(Merge, tmp_path / "adapter", workers=1)
    torch.testing.assert_close(logits(merged.path), live(input_ids=IDS).logits, atol=1e-4, rtol=0)
    assert json.loads((merged / "config.json").read_text())["tie_word_embeddings"] == (
        case == "gpt-2"
    )


def test_rounding_by_chance_is_right_on_average_and_leaves_exact_numbers_alone():
    exact = torch.tensor([1.001, -1.001, 0.5, 0]).repeat(100_000, 1)
    found = rounded(exact, torch.bfloat16, torch.Generator().manual_seed(0)).double()
    assert found.mean(0).tolist() == pytest.approx([1.001, -1.001, 0.5, 0], abs=3e-5)
    assert found.unique().tolist() == [-1.0078125, -1, 0, 0.5, 1, 1.0078125]


@pytest.mark.parametrize("four_bit", [False, True])
def test_m18_a_small_update_survives_in_a_bfloat16_base(
    four_bit, do, tokenizer, text, held_out, tmp_path, monkeypatch
):
    from transformers import LlamaConfig

    torch.manual_seed(0)
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=400, num_hidden_layers=2, **shape)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(base := tmp_path / "base")
    AutoTokenizer.from_pretrained(tokenizer.path).save_pretrained(base)
    settings = QUICK | {"learning_rate": 3e-6, "four_bit": four_bit}
    adapter = do(Train, text, base=base, tokens=320, batch_tokens=64, **settings)
    merged = do(Merge, adapter, validation=held_out, dtype="bfloat16", workers=1)
    before, live, after = (row[1] for row in merged.manifest.tables[0].rows)
    assert (before - after) / (before - live) > 0.95 and live < before

    exact = weights(do(Merge, adapter, dtype="float32", check="never"))[UP]
    change, nearest = (one - weights(base)[UP].float() for one in (exact, exact.bfloat16()))
    assert (nearest * change).sum() < 0.5 * change.square().sum()  # as a plain merge would have it

    # A model that is too large to run is checked by its weights.
    monkeypatch.setattr("endonym.release.merge.run._CHECKED_UP_TO", 0)
    monkeypatch.setattr(
        "endonym.release.merge.run.rounded", lambda exact, dtype, _: exact.to(dtype)
    )
    assert torch.equal(weights(do(Merge, adapter))[UP], exact)
