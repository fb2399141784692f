"""Loading a model weight by weight, and choosing the precision in which it fits."""

import json
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import transformers as hf
from architectures import CONFIGS, DEVICE, GEMMA4, next_logits, random_model
from hardware import CARDS, GIB, pretend_host, pretend_machine
from kit import only_task
from peft import LoraConfig, get_peft_model
from shapes import SHAPES

from endonym import Compare, Eval, UserError
from endonym.model import memory
from endonym.model.arch.gemma4 import offload_per_layer_embedding, per_layer_embedding
from endonym.model.inference.footprint import choose_footprint
from endonym.model.inference.kv_cache import KVCache
from endonym.model.inference.optimize import optimize_for_inference
from endonym.model.inference.session import open_session
from endonym.model.load import load_model
from endonym.model.mapped import map_model
from endonym.model.modules import linear_layers
from endonym.model.placement import place_model
from endonym.model.quantization import QuantizedLinear
from endonym.model.safetensors_io import list_tensors
from endonym.model.sizes import meta_model_from_config, model_sizes
from endonym.pipeline.sources import Source

CPU, IDS = torch.device("cpu"), [5, 9, 7, 3, 250, 11, 399, 2]
on_linux = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")


def saved(model, folder, **options):
    model.save_pretrained(folder, **options)
    return Source(folder.name, folder, {}, "")


@pytest.fixture(scope="module")
def gemma(tokenizer, tmp_path_factory):
    """Save Gemma 4 in bfloat16, with a vision tower and an audio tower."""
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = small | {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8}
    config = hf.Gemma4Config(
        text_config=GEMMA4,
        vision_config=vision | {"position_embedding_size": 8},
        audio_config=small | {"output_proj_dims": 16},
    )
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(config).bfloat16()
    model.generation_config.eos_token_id = [0, 7]
    source = saved(model, tmp_path_factory.mktemp("gemma"))
    for path in tokenizer.path.glob("tokenizer*"):
        shutil.copy(path, source.path)
    return source


@pytest.fixture(scope="module")
def e4b():
    return model_sizes(meta_model_from_config(SHAPES["gemma-4-e4b"]()))


@pytest.mark.parametrize("name", CONFIGS)
def test_placing_gives_exactly_the_model_that_transformers_loads(name, tmp_path):
    source = saved(random_model(name).bfloat16(), tmp_path, max_shard_size="40KB")
    model = map_model(source, torch.float32)
    place_model(model, CPU, torch.float32)
    assert torch.equal(next_logits(model, IDS), next_logits(load_model(source, torch.float32), IDS))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_gemma_runs_the_same_without_its_towers_and_with_its_table_offloaded(gemma, dtype):
    model, expected = map_model(gemma, dtype), load_model(gemma, dtype)
    place_model(model, CPU, dtype)
    assert torch.equal(next_logits(model, IDS), next_logits(expected, IDS))
    assert model.generation_config.eos_token_id == [0, 7]
    left_out = dict(expected.named_parameters()).keys() - dict(model.named_parameters()).keys()
    assert {name.split(".")[1] for name in left_out if "embed_tokens_per" not in name} == {
        "vision_tower",
        "audio_tower",
    }
    assert {weight.dtype for weight in model.parameters()} == {dtype}


@on_linux
def test_the_per_layer_table_stays_in_its_file_and_the_sizes_stay_the_same(gemma):
    model = map_model(gemma, torch.float16)
    sizes = model_sizes(model)
    place_model(model, CPU, torch.float16, "nf4")
    assert model_sizes(model) == sizes
    address = model.get_decoder().embed_tokens_per_layer.weight.data_ptr()
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= address < end:
            assert line.endswith("model.safetensors")
            return
    pytest.fail("the table is in no mapping")


@on_linux
def test_a_file_larger_than_the_memory_can_be_read(tmp_path):
    """The file is sparse, so it takes no disk."""
    count = 2 + int(psutil.virtual_memory().total + psutil.swap_memory().total) // GIB
    header = {
        str(n): {"dtype": "U8", "shape": [GIB], "data_offsets": [n * GIB, (n + 1) * GIB]}
        for n in range(count)
    }
    text = json.dumps(header).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(count * GIB - 2, 1)
        file.write(bytes([4, 2]))
    assert list_tensors(tmp_path)[str(count - 1)].read(slice(-3, None)).tolist() == [0, 4, 2]


def test_a_missing_weight_is_refused(tmp_path):
    model = random_model("llama")
    weights = {name: w for name, w in model.state_dict().items() if "2.mlp.up" not in name}
    with pytest.raises(UserError, match="lacks 1 of its weights"):
        map_model(saved(model, tmp_path, state_dict=weights), torch.float16)


@torch.inference_mode()
def test_decoding_gives_the_offloaded_table_its_vectors_in_advance(gemma, monkeypatch):
    """A CUDA graph can only read them from a fixed buffer, which is filled before it runs."""
    hf_model = map_model(gemma, torch.float32)
    place_model(hf_model, DEVICE, torch.float32)
    model = optimize_for_inference(hf_model, DEVICE)
    cache, table = KVCache(model, 3, 16), hf_model.get_decoder().embed_tokens_per_layer
    cache.prefill([np.array(IDS[:4]), np.array(IDS[:2])], 0)
    buffers = []
    table.register_forward_pre_hook(lambda *_: buffers.append(table.prefetched.data_ptr()))
    expected = next_logits(load_model(gemma, torch.float32), IDS)
    for step in range(3):
        positions = [4 + step, 2 + step]
        logits = model.logits(cache.decode([IDS[position] for position in positions], positions))
        torch.testing.assert_close(logits.cpu(), expected[positions], atol=1e-3, rtol=0)
    assert len(set(buffers)) == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float16", 0.05)])
@pytest.mark.parametrize("kind", ["int8", "nf4"])
def test_an_adapter_runs_on_a_quantised_base(gemma, kind, dtype, tolerance, tmp_path):
    base = load_model(gemma, torch.float32)
    for layer in linear_layers(base).values():
        weight = layer.weight.data.to(DEVICE, getattr(torch, dtype))  # Devices round differently.
        layer.weight.data = QuantizedLinear(weight, None, kind).weight.float().cpu()
    config = LoraConfig(r=2, target_modules=".*language_model.*up_proj", init_lora_weights=False)
    expected = get_peft_model(base, config)
    adapter = saved(expected, tmp_path / "adapter")
    with open_session(adapter, 1, tmp_path, dtype, quantize=kind) as session:
        model = session.scorer.model
        logits = model.logits(model.hidden_states(model.int_tensor([IDS]))[0]).float().cpu()
        assert model.kv_specs and session.precision == f"{dtype}-{kind}"
    reference = next_logits(expected, IDS)
    assert (logits - reference).norm() < tolerance * reference.norm()


@pytest.mark.parametrize(
    ("card", "share", "quantization", "offloads"),
    [
        ("8 GB", 1, "nf4", True),
        ("10 GiB", 1, "int8", True),
        ("T4", 1, None, True),
        ("T4", 0.5, "nf4", True),
        ("24 GB", 1, None, True),
        ("H100", 1, None, False),
    ],
)
def test_e4b_gets_the_most_bits_that_fit(e4b, card, share, quantization, offloads, monkeypatch):
    pretend_machine(monkeypatch, *CARDS[card])
    footprint = choose_footprint("E4B", e4b, "cuda", torch.float16, gpu_share=share)
    assert footprint[:2] == (quantization, offloads)
    assert footprint.device_bytes < share * CARDS[card][0] * GIB


def test_what_cannot_fit_is_refused_with_a_remedy(e4b, monkeypatch):
    pretend_host(monkeypatch, 12)
    with pytest.raises(UserError, match=r"E4B needs 18\.2 GiB of main memory.*has 12\.0"):
        choose_footprint("E4B", e4b, "cpu", torch.float32)
    pretend_machine(monkeypatch, *CARDS["8 GB"])
    with pytest.raises(UserError, match=r"unquantised, and has 7\.6. Use --quantize auto"):
        choose_footprint("E4B", e4b, "cuda", torch.float16, quantize="none")
    with pytest.raises(UserError, match="Use a smaller model"):
        choose_footprint("E4B", e4b, "cuda", torch.float16, gpu_share=0.5)


def test_batches_shrink_only_on_a_gpu_that_is_short_of_memory(monkeypatch):
    counts = []
    for card in ("8 GB", "H100"):
        pretend_machine(monkeypatch, *CARDS[card])
        counts.append(memory.fit_to_spare_memory(16, GIB, torch.device("cuda")))
    assert counts == [2, 16]


def test_a_loss_that_quantisation_could_explain_gets_no_verdict(do, model, text):
    exact, rounded = (do(Eval, model, task=text, quantize=kind) for kind in ("none", "nf4"))
    assert "quantization" not in only_task(exact)["conditions"]
    assert only_task(rounded)["conditions"]["quantization"] == "nf4"
    for pair in ((exact, rounded), (rounded, exact)):
        manifest = do(Compare, pair).manifest
        assert manifest.results["contrasts"][0]["changes"][1]["verdict"] == "precisions differ"
        assert "give each eval --quantize nf4" in " ".join(manifest.warnings)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_offloaded_embedding_stays_on_the_host_when_the_model_moves(dtype):
    model = random_model("gemma4")
    expected = per_layer_embedding(model)(torch.tensor([IDS])).to(dtype)
    offloaded = offload_per_layer_embedding(model, dtype)
    model.to("meta")
    torch.testing.assert_close(offloaded.look_up(torch.tensor([IDS])), expected)
