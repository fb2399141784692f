"""Our attention, head, loss and LoRA against transformers' and peft's own."""

import copy
import shutil
from functools import partial

import numpy as np
import pytest
import torch
import torch._dynamo.testing
from architectures import DEVICE, GEMMA4, random_model
from kit import only_task
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch.profiler import profile
from transformers import AutoModelForCausalLM, Gemma4Config

from endonym import Eval, Train, UserError
from endonym.train.data.text_dataset import Rows
from endonym.train.engine.model import Trainee
from endonym.train.kernels.packed_attention import Documents, Starts, by_products
from endonym.train.objectives.cross_entropy import LOGITS

SIZES = (5, 11, 9, 7, 16)
DOCUMENTS = [torch.randint(3, 400, (n + 1,), generator=torch.manual_seed(n)) for n in SIZES]
FAMILIES = ["llama", "qwen3", "gemma4", "gemma4 multimodal"]


def packed():
    columns = [d[:-1] for d in DOCUMENTS], [d[1:] for d in DOCUMENTS], map(np.arange, SIZES)
    return Rows(*(np.concatenate(list(column)).reshape(3, 16) for column in columns))


def trainee_for(model, dtype="float32", dropout=0, recompute=0, **settings):
    trainee = Trainee(
        model, Train(corpus="x", tokens=1, base="x", **settings), dtype, (dropout, dropout), DEVICE
    )
    trainee.recompute(recompute)
    return trainee


def learn(trainee, at_once=3):
    """The loss and each gradient. The spare place in a pass holds a row of no weight."""
    loss = 0
    for start in range(0, 3, at_once):
        places = np.arange(start, start + at_once)
        numbers = np.minimum(places, 2).tolist()
        batch = trainee.batch_of(Rows(*(a[numbers] for a in packed())), numbers, (places < 3) / 48)
        loss += trainee.learn(batch, numbers[0]).item()
    return loss, {name: weight.grad.cpu() for name, weight in trainee.weights().items()}


def by_its_own_loss(model):
    """One document at a time, with no packing."""
    loss = sum(model(input_ids=d[None], labels=d[None]).loss * (len(d) - 1) / 48 for d in DOCUMENTS)
    loss.backward()
    return loss.item(), {n: p.grad for n, p in model.named_parameters() if p.grad is not None}


def assert_same(found, expected, tolerance=2e-4):
    assert found[0] == pytest.approx(expected[0], rel=tolerance)
    assert found[1].keys() == expected[1].keys()
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= tolerance * gradient.norm() + 1e-7, name


@pytest.mark.parametrize(("at_once", "recompute"), [(3, 0), (1, 4), (2, 3)])
@pytest.mark.parametrize("name", [*FAMILIES, "mistral", "granite", "gemma2", "phimoe", "minicpm3"])
def test_m3_m4_m14_packed_rows_give_the_gradient_of_separate_documents(
    name, at_once, recompute, monkeypatch
):
    monkeypatch.setitem(LOGITS, DEVICE.type, 400 * 7)
    trainee = trainee_for(random_model(name), recompute=recompute, method="full")
    assert trainee.traits.our_head == (name not in ("granite", "minicpm3"))
    assert_same(learn(trainee, at_once), by_its_own_loss(random_model(name)))


@pytest.mark.parametrize("method", ["rslora", "lora"])
@pytest.mark.parametrize("name", FAMILIES)
def test_lora_and_its_gradients_are_pefts(name, method):
    targets = [f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")]
    config = LoraConfig(r=4, lora_alpha=32, use_rslora=method == "rslora", target_modules=targets)
    theirs = get_peft_model(random_model(name), config)
    theirs.get_input_embeddings().requires_grad_(), theirs.get_output_embeddings().requires_grad_()
    ours = trainee_for(random_model(name), recompute=4, method=method, rank=4, embedding_rate=1e-5)

    def our_name(name):
        return name.removeprefix("base_model.model.").removesuffix(".default.weight")

    for key, weight in theirs.named_parameters():
        if "lora" in key:
            ours.weights()[our_name(key)].data.copy_(weight.data.normal_(std=0.03))
    loss, gradients = by_its_own_loss(theirs)
    assert_same(learn(ours), (loss, {our_name(key): value for key, value in gradients.items()}))


@pytest.mark.parametrize("name", ["qwen3", "gemma4"])
def test_bfloat16_is_near_float32(name):
    """On a GPU this is flash attention, with its windows."""
    model = random_model(name)
    for weight in model.parameters():
        weight.data *= 0.25 if weight.dim() > 1 else 0.7
    found = learn(trainee_for(copy.deepcopy(model), "bfloat16", method="full"))
    assert_same(found, by_its_own_loss(model), tolerance=0.15)


def test_what_cannot_be_done_for_an_architecture_is_known_at_the_start():
    names = ("llama", "gemma2", "bloom", "lfm2", "mixtral")
    traits = {name: trainee_for(random_model(name), rank=2).traits for name in names}
    assert {name for name in names if traits[name].leaks} == {"bloom", "lfm2"}
    assert {name for name in names if traits[name].has_experts} == {"mixtral"}
    with pytest.raises(UserError, match="--dropout"):
        trainee_for(random_model("bloom"), dropout=0.1)


def test_attention_by_products_is_the_plain_one():
    positions = packed().positions
    layout = Documents(torch.tensor(positions), torch.tensor(Starts().of(positions)))
    query, key, value = torch.randn(3, 4, 16, 8), *torch.randn(2, 3, 2, 16, 8)
    torch.testing.assert_close(
        by_products(query, key, value, layout.positions, 0.3, 5),
        layout.attend(None, query, key, value, 0.3, 5),
    )


def test_the_list_of_starts_keeps_its_length_until_it_is_too_short():
    starts, row = Starts(), np.arange(2048)
    assert starts.of(np.stack([row, row])).tolist() == [0, 2048, 4096]
    assert starts.of(np.stack([row, row % 1024])).tolist() == [0, 2048, 3072] + [4096] * 9
    assert len(starts.of(np.stack([row % 512, row % 512]))) == 12
    assert starts.of(np.stack([row, row % 128]))[16:18].tolist() == [3968, 4096]


@pytest.mark.skipif(DEVICE.type != "cuda", reason="for a GPU")
@pytest.mark.parametrize(
    ("name", "method"), [("qwen3", "full"), ("gemma4", "rslora"), ("mixtral", "full")]
)
def test_cuda_graphs_and_gpu_kernels_give_the_plain_gradient_of_every_batch(name, method):
    def made(dtype):
        model = random_model(name).to(getattr(torch, "float32" if method == "full" else dtype))
        return trainee_for(model, dtype, 0.1 * (name == "qwen3"), 2, method=method, rank=8)

    exact, plain, quick = made("float32"), made("bfloat16"), made("bfloat16")
    quick.use_graphs(0)
    chance, shares = np.random.default_rng(0), np.full(2, 1 / 8192)
    for step, length in enumerate([700, 900, 800, 2048, 2048, 900, 90, 80, 2048, 700]):
        ids = chance.integers(3, 400, (2, 2, 2, 2048))
        positions = np.tile(np.arange(2048) % length, (2, 1))
        found = []
        for trainee in (exact, plain, quick):
            trainee.zero_grad()
            losses = [
                trainee.learn(trainee.batch_of(Rows(*pair, positions), [step, n], shares), step)
                for n, pair in enumerate(ids)
            ]
            weights = trainee.weights().items()
            found.append((sum(losses).item(), {n: weight.grad.cpu() for n, weight in weights}))
        assert_same(found[2], found[1], 2e-2)
        assert found[2][0] == pytest.approx(found[0][0], rel=2e-3)
    assert quick.graphs.wanted or name == "mixtral"


def test_m4_dropout_is_the_same_whatever_the_micro_batch_or_the_recomputing():
    def with_dropout(at_once, recompute):
        return learn(
            trainee_for(random_model("qwen3"), dropout=0.2, recompute=recompute, method="full"),
            at_once,
        )

    assert_same(with_dropout(1, 4), with_dropout(3, 0))
    assert with_dropout(3, 0)[0] != pytest.approx(
        by_its_own_loss(random_model("qwen3"))[0], rel=1e-3
    )


@pytest.mark.parametrize(("name", "graphs"), [("qwen3", 3), ("gemma4", 12)])
def test_compiled_layers_share_their_code_and_give_the_same_gradient(name, graphs, monkeypatch):
    torch._dynamo.reset()
    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    plain, quick = (
        trainee_for(random_model(name), dropout=0.1, recompute=2, method="full") for _ in "12"
    )
    quick.use_compiler()
    assert_same(learn(quick, 1), learn(plain, 1))
    assert 2 <= counter.frame_count <= graphs


def test_a_recomputed_layer_gets_its_narrow_products_back():
    def run(recompute):
        torch.manual_seed(0)
        config = Gemma4Config(text_config=GEMMA4 | {"intermediate_size": 96})
        trainee = trainee_for(AutoModelForCausalLM.from_config(config), recompute=recompute, rank=4)
        for weight in trainee.weights().values():
            weight.data.normal_(std=0.02)
        with profile(record_shapes=True) as seen:
            found = learn(trainee)
        sums = [event.input_shapes for event in seen.events() if event.name == "aten::addmm_"]
        return found, [
            sum(shapes[2] == wanted for shapes in sums) for wanted in ([32, 96], [96, 32])
        ]

    (plain, once), (again, twice) = run(0), run(4)
    assert_same(again, plain)
    assert (once, twice) == ([12, 12], [20, 12])  # gate and up are run again, and down is not


def test_a_trained_embedding_has_one_gradient_and_no_copy():
    model = AutoModelForCausalLM.from_config(
        Gemma4Config(text_config=GEMMA4 | {"vocab_size": 40_000, "hidden_size": 128})
    )
    trainee = trainee_for(model.bfloat16(), "bfloat16", recompute=4, rank=4, embedding_rate=1e-5)
    with profile(profile_memory=True) as seen:
        learn(trainee, 1)
    sizes = [max(e.self_cpu_memory_usage, e.self_device_memory_usage) for e in seen.events()]
    assert sum(size >= 2 * 40_000 * 128 for size in sizes) == 1
    assert not any(event.name == "aten::select_backward" for event in seen.events())


def test_a_four_bit_base_gives_nearly_the_same_gradient():
    from transformers import LlamaConfig

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=400,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model, found = AutoModelForCausalLM.from_config(config), []
    for four_bit in (True, False):
        torch.manual_seed(1)
        trainee = trainee_for(copy.deepcopy(model), rank=4, four_bit=four_bit)
        found.append(learn(trainee))
        assert (
            "NF4" in type(trainee.model.model.layers[0].mlp.up_proj.weight).__name__
        ) == four_bit
    assert_same(*found, tolerance=0.3)
    assert found[0][0] != found[1][0]


@pytest.fixture
def gemma(tokenizer, tmp_path):
    """A checkpoint in bfloat16, with a vision tower and an audio tower."""
    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = small | {
        "intermediate_size": 16,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "position_embedding_size": 8,
    }
    audio = small | {"output_proj_dims": 16}
    text = GEMMA4 | {"initializer_range": 0.05}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        Gemma4Config(text_config=text, vision_config=vision, audio_config=audio)
    )
    model.bfloat16().save_pretrained(tmp_path / "gemma")
    for path in tokenizer.path.glob("tokenizer*"):
        shutil.copy(path, tmp_path / "gemma")
    return tmp_path / "gemma"


def test_m13_all_of_the_text_model_trains_and_the_towers_are_untouched(do, gemma, text):
    trained = do(Train, text, base=gemma, method="full", tokens=320, context=32, batch_tokens=64)
    before, after = (load_file(folder / "model.safetensors") for folder in (gemma, trained))
    assert before.keys() == after.keys() and any("vision" in name for name in before)
    moved = {name for name in before if not torch.equal(before[name].float(), after[name].float())}
    assert moved == {n for n in before if "language_model" in n and "layer_scalar" not in n}

    del before[max(moved)]
    save_file(before, gemma / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match="lacks 1 of its weights"):
        do(Train, text, base=gemma, tokens=64, context=32)


@pytest.mark.parametrize("tied", [True, False])
def test_m6_m7_bfloat16_embeddings_train_at_a_small_rate_and_stay_tied(
    do, gemma, text, held_out, tied, tmp_path
):
    if not tied:
        random_model("llama").bfloat16().save_pretrained(gemma)
    settings = {
        "context": 32,
        "batch_tokens": 64,
        "dtype": "bfloat16",
        "rank": 4,
        "validation": held_out,
    }
    adapter = do(Train, text, base=gemma, tokens="6k", embedding_rate=1e-5, **settings)
    stock = AutoModelForCausalLM.from_pretrained(gemma, dtype=torch.float32)
    live = PeftModel.from_pretrained(copy.deepcopy(stock), adapter.path)
    ids = DOCUMENTS[4][None]
    logits = live(ids).logits
    direct = AutoModelForCausalLM.from_pretrained(adapter.path, dtype=torch.float32)
    torch.testing.assert_close(direct(ids).logits, logits)

    live.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged", dtype=torch.float32)
    torch.testing.assert_close(merged(ids).logits, logits, atol=1e-4, rtol=1e-4)
    assert (merged.get_input_embeddings().weight is merged.get_output_embeddings().weight) == tied
    change = (merged.get_output_embeddings().weight - stock.get_output_embeddings().weight).abs()
    assert (change > 1e-4).float().mean() > 0.5  # each step's is far below bfloat16's precision
    scored = only_task(do(Eval, adapter, task=held_out, context=32, dtype="float32"))[
        "bits_per_byte"
    ]
    assert scored == pytest.approx(adapter.manifest.tables[1].rows[0][2], rel=0.01)
