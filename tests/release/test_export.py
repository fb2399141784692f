"""Real llama.cpp, on tiny models."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf
from architectures import GEMMA4
from gguf import GGUFReader
from kit import command, items, needs_llama, only_task, sentences, write_jsonl
from tokenizers import Tokenizer, decoders, models, normalizers, trainers

import endonym
from endonym import Eval, Export, Merge, Report, Train, TrainTokenizer, UserError
from endonym.model.agreement import TRICKY
from endonym.model.llama import post, run_program, serving
from endonym.release.converter import unpack


def field(path, name):
    return GGUFReader(path).fields[name].contents()


@pytest.fixture(scope="module")
def merged(chatty, tmp_path_factory):
    return endonym.run(Merge(models=chatty, workers=1), tmp_path_factory.mktemp("m") / "merged")


@pytest.fixture(scope="module")
def exported(merged, text, tmp_path_factory):
    settings = {"name": "Mali", "languages": ("cym",), "license": "cc-by-sa-4.0", "workers": 1}
    chats = write_jsonl(text.with_name("chats.jsonl"), [{"instruction": "ba", "output": "Helo."}])
    step = Export(
        model=merged, quant=("f32", "q4_k_m"), corpus=text, conversations=chats, **settings
    )
    return endonym.run(step, tmp_path_factory.mktemp("e") / "gguf")


@needs_llama
def test_e11_the_files_say_what_they_are_and_what_was_really_written(exported):
    path = exported / "Mali-Q4_K_M.gguf"
    assert [field(path, f"general.{name}") for name in ("name", "languages", "license")] == [
        "Mali",
        ["cy"],
        "cc-by-sa-4.0",
    ]
    assert field(path, "general.sampling.temp") == pytest.approx(0.3)
    assert field(path, "quantize.imatrix.chunks_count") > 4
    assert str(exported.path.parent).encode() not in path.read_bytes()
    assert "Q4_K_M is really" in exported.manifest.warnings[0]
    exact, small = exported.manifest.results["files"]
    assert abs(exact["divergence"]) < 1e-3 < small["divergence"] and "Q4_K" not in small["types"]
    modelfile = (exported / "Modelfile").read_text()
    assert modelfile.startswith("FROM ./Mali-F32.gguf") and 'stop "<|im_end|>"' in modelfile
    assert "{{ else }}<|im_start|>system\nYou are Mali.<|im_end|>\n<|im_start|>user\n" in modelfile


@needs_llama
def test_e19_served_from_its_file_alone_it_is_prompted_as_in_training_and_stops(
    exported, merged, tmp_path
):
    alone = shutil.copy(exported / "Mali-F32.gguf", tmp_path)
    messages = [{"role": "user", "content": "ba"}]
    with serving(Path(alone), 256, 1, tmp_path / "log") as url:
        prompt = post(url, "/apply-template", messages=messages)["prompt"]
        (choice,) = post(url, "/v1/chat/completions", messages=messages, max_tokens=30)["choices"]
    saved = hf.AutoTokenizer.from_pretrained(merged.path)
    assert prompt == saved.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Helo.", "stop")
    assert command("chat", alone, input="ba\n/new\nda\n").stdout == "Helo.\nHelo.\n"


def test_chat_with_a_folder_and_with_a_server(merged, server):
    assert command("chat", merged.path, "--temperature", 0, input="ba\n").stdout == "Helo.\n"
    server.script = lambda said: f"\x1b{said}!"
    assert command("chat", server.url, "--system", "S", input="a\n\nb\n").stdout == "a!\nb!\n"
    assert [turn["content"] for turn in server.requests[1]["messages"]] == ["S", "a", "\x1ba!", "b"]


@needs_llama
def test_what_ships_is_scored_and_set_beside_the_original(do, exported, merged, held_out, tmp_path):
    greeting = write_jsonl(tmp_path / "greeting.jsonl", [{"prompt": "ba", "answer": "Helo"}])
    files = [merged, exported / "Mali-F32.gguf", exported / "Mali-Q4_K_M.gguf"]
    runs = [do(Eval, one, task=(held_out, greeting), dtype="float32", workers=1) for one in files]
    report = do(Report, (exported, *runs)).manifest
    (table,) = [table for table in report.tables if "ships" in table.title]
    assert not report.warnings
    (_, _, _, bits, exact), same, small = table.rows
    assert same[3:] == [pytest.approx(bits, rel=1e-5), 1] and exact == 1
    assert small[3] != pytest.approx(bits, rel=1e-4) and small[1] < same[1] / 2
    assert items(runs[2])[-1]["reply"] == "Helo."


@needs_llama
def test_e10_a_new_nepali_tokenizer_gives_the_same_ids(do, tmp_path):
    texts = [f"{TRICKY[n % 4]} नेपाली भाषा {sentences(n, 1)} २०{n % 9} किताब" for n in range(60)]
    tokenizer = do(TrainTokenizer, texts, vocab_size=420)
    model = do(Train, texts, size="40k", tokenizer=tokenizer, context=32, tokens=64, workers=1)
    made = do(Export, model, workers=1)
    text = " ".join(TRICKY) + "<|im_start|>नेपालीमा<|endoftext|>"
    line = "llama-tokenize", "-m", made / "model-Q8_0.gguf", "--ids", "--log-disable", "--no-escape"
    theirs = json.loads(re.search(r"\[.*\]", run_program(*line, "-p", text))[0])
    assert theirs == hf.AutoTokenizer.from_pretrained(model.path).encode(text)
    assert only_task(do(Eval, made, task=texts[:5], workers=1))["bits_per_byte"] > 1

    changed = json.loads((model / "tokenizer.json").read_bytes())
    changed["pre_tokenizer"]["pretokenizers"].append({"type": "Digits", "individual_digits": True})
    changed["pre_tokenizer"]["pretokenizers"].append(
        {"type": "Punctuation", "behavior": "Isolated"}
    )
    other = shutil.copytree(
        model.path, tmp_path / "other", ignore=shutil.ignore_patterns("manifest.json")
    )
    (other / "tokenizer.json").write_text(json.dumps(changed))
    with pytest.raises(UserError, match="other token ids"):
        do(Export, other, workers=1)


@needs_llama
def test_a_tiny_gemma_4(do, tmp_path):
    tokenizer = Tokenizer(models.BPE(byte_fallback=True, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    specials = ["<pad>", "<eos>", "<bos>", "<unk>", *(f"<0x{n:02X}>" for n in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=specials, initial_alphabet=["\n"])
    tokenizer.train_from_iterator(map(sentences, range(50)), trainer)
    stored = json.loads(tokenizer.to_str())
    stored["added_tokens"] = stored["added_tokens"][:4]
    names = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "bos", "unk")}
    saved = hf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(stored)), **names
    )
    saved.save_pretrained(tmp_path / "gemma")
    torch.manual_seed(0)
    shape = GEMMA4 | {"head_dim": 32, "global_head_dim": 64, "eos_token_id": 1, "bos_token_id": 2}
    hf.Gemma4ForCausalLM(hf.Gemma4TextConfig(**shape)).save_pretrained(tmp_path / "gemma")
    made = do(Export, tmp_path / "gemma", quant="f16", workers=1)
    with serving(made / "model-F16.gguf", 256, 1, tmp_path / "log") as url:
        assert post(url, "/tokenize", content=TRICKY[0] + sentences(1))["tokens"] == saved.encode(
            TRICKY[0] + sentences(1)
        )


def test_it_stops_before_any_work_without_llama_cpp_or_with_another_archive(
    do, merged, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="conda install -c conda-forge llama"):
        do(Export, merged)
    (tmp_path / "other.tar.gz").write_bytes(b"something else")
    with pytest.raises(UserError, match="not the file that was pinned"):
        unpack(tmp_path / "other.tar.gz", tmp_path)
