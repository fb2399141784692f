"""Exporting tiny models and chatting with them, with the real llama.cpp."""

import json
import re
import shutil
from pathlib import Path

import pytest
import transformers as hf
from checkpoints import gemma4_template, small_gemma4_tokenizer
from gguf import GGUFReader
from kit import command, items, needs_llama, only_task, sentences, write_jsonl
from tokenizers import normalizers

import endonym
from endonym import Eval, Export, Merge, Report, Train, TrainTokenizer, UserError
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.chat.template import wrap_chat_template
from endonym.model.gguf.llama_cpp import llama_cpp_has_gpu, post_json, run_program, serve_gguf
from endonym.model.gguf.parity import TRICKY_TEXTS, UNNORMALISED_TEXTS, check_token_ids
from endonym.model.load import load_config, load_tokenizer
from endonym.pipeline.sources import find_source
from endonym.release.gguf.converter import unpack
from endonym.release.gguf.modelfile import build_modelfile


def gguf_field(path, name):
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
def test_the_files_carry_their_metadata_and_real_types_are_reported(exported):
    path = exported / "Mali-Q4_K_M.gguf"
    assert [gguf_field(path, f"general.{name}") for name in ("name", "languages", "license")] == [
        "Mali",
        ["cy"],
        "cc-by-sa-4.0",
    ]
    assert gguf_field(path, "general.sampling.temp") == pytest.approx(0.3)
    assert gguf_field(path, "quantize.imatrix.chunks_count") > 4
    assert str(exported.path.parent).encode() not in path.read_bytes()
    assert "Q4_K_M is really" in exported.manifest.warnings[0]
    exact, small = exported.manifest.results["files"]
    assert abs(exact["divergence"]) < 1e-3 < small["divergence"] and "Q4_K" not in small["types"]
    modelfile = (exported / "Modelfile").read_text()
    assert modelfile.startswith("FROM ./Mali-F32.gguf") and 'stop "<|im_end|>"' in modelfile
    assert "{{ else }}<|im_start|>system\nYou are Mali.<|im_end|>\n<|im_start|>user\n" in modelfile


@needs_llama
def test_a_served_file_is_prompted_as_in_training_and_stops(exported, merged, tmp_path):
    alone = shutil.copy(exported / "Mali-F32.gguf", tmp_path)
    messages = [{"role": "user", "content": "ba"}]
    with serve_gguf(Path(alone), 256, 1, tmp_path / "log") as url:
        prompt = post_json(url, "/apply-template", messages=messages)["prompt"]
        (choice,) = post_json(url, "/v1/chat/completions", messages=messages, max_tokens=30)[
            "choices"
        ]
    saved = hf.AutoTokenizer.from_pretrained(merged.path)
    assert prompt == saved.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Helo.", "stop")
    assert command("chat", alone, input="ba\n/new\nda\n").stdout == "Helo.\nHelo.\n"


def test_chat_with_a_folder_and_with_a_server(merged, server):
    assert command("chat", merged.path, "--temperature", 0, input="ba\n").stdout == "Helo.\n"
    server.script = lambda message: f"\x1b{message}!"
    assert command("chat", server.url, "--system", "S", input="a\n\nb\n").stdout == "a!\nb!\n"
    assert [turn["content"] for turn in server.requests[1]["messages"]] == ["S", "a", "\x1ba!", "b"]


@needs_llama
def test_the_report_shows_each_file_beside_the_original(do, exported, merged, held_out, tmp_path):
    greeting = write_jsonl(tmp_path / "greeting.jsonl", [{"prompt": "ba", "answer": "Helo"}])
    files = [merged, exported / "Mali-F32.gguf", exported / "Mali-Q4_K_M.gguf"]
    runs = [do(Eval, file, task=(held_out, greeting), dtype="float32", workers=1) for file in files]
    report = do(Report, (exported, *runs)).manifest
    (table,) = [table for table in report.tables if "exported" in table.title]
    assert not report.warnings
    (_, _, _, bits, exact), same, small = table.rows
    assert same[3:] == [pytest.approx(bits, rel=1e-5), 1] and exact == 1
    assert small[3] != pytest.approx(bits, rel=1e-4) and small[1] < same[1] / 2
    assert items(runs[2])[-1]["reply"] == "Helo."


@needs_llama
def test_torch_gives_a_files_replies_if_only_it_has_a_gpu(exported, tmp_path, monkeypatch):
    task = write_jsonl(tmp_path / "task.jsonl", [{"prompt": p, "answer": "Helo"} for p in "ab"])
    step = Eval(model=exported / "Mali-Q4_K_M.gguf", task=task, max_tokens=8, workers=1)

    def replies(name):
        return [(row["reply"], row["cut_off"]) for row in items(endonym.run(step, tmp_path / name))]

    def refuse(*_, **__):
        raise UserError("not this one")

    served = replies("served")
    monkeypatch.setattr("endonym.evaluate.backends._only_torch_has_gpu", lambda: True)
    with monkeypatch.context() as patch:
        patch.setattr("endonym.client.scheduler.RequestScheduler.replies", refuse)
        assert replies("torch") == served
    monkeypatch.setattr("endonym.model.inference.session.open_session", refuse)
    assert replies("unloadable") == served


@pytest.mark.parametrize(
    ("device", "has_gpu"),
    [("CUDA0: Tesla T4", True), ("Vulkan1: Radeon", True), ("BLAS: MKL", False)],
)
def test_a_gpu_is_told_from_llama_cpps_other_devices(device, has_gpu, monkeypatch):
    listing = f"Available devices:\n  {device} (0 MiB, 0 MiB free)\n"
    monkeypatch.setattr("endonym.model.gguf.llama_cpp.run_program", lambda *_, **__: listing)
    assert llama_cpp_has_gpu() == has_gpu


@needs_llama
@pytest.mark.slow
def test_a_new_nepali_tokenizer_gives_the_same_ids(do, tmp_path):
    texts = [
        f"{TRICKY_TEXTS[n % 4]} नेपाली भाषा {sentences(n, 1)} २०{n % 9} किताब" for n in range(60)
    ]
    tokenizer = do(TrainTokenizer, texts, vocab_size=420)
    model = do(Train, texts, size="40k", tokenizer=tokenizer, context=32, tokens=64, workers=1)
    export = do(Export, model, workers=1)
    text = " ".join(TRICKY_TEXTS) + "<|im_start|>नेपालीमा<|endoftext|>"
    line = (
        "llama-tokenize",
        "-m",
        export / "model-Q8_0.gguf",
        "--ids",
        "--log-disable",
        "--no-escape",
    )
    llama_cpp_ids = json.loads(re.search(r"\[.*\]", run_program(*line, "-p", text))[0])
    assert llama_cpp_ids == hf.AutoTokenizer.from_pretrained(model.path).encode(text)
    assert only_task(do(Eval, export, task=texts[:5], workers=1))["bits_per_byte"] > 1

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
def test_a_normaliser_that_llama_cpp_lacks_is_found(exported, merged, tmp_path):
    def check(url, normalizer):
        vocabulary = load_tokenizer(find_source(str(merged.path)))
        vocabulary.raw.normalizer = normalizer
        return check_token_ids(url, vocabulary, [*TRICKY_TEXTS, *UNNORMALISED_TEXTS])

    with serve_gguf(exported / "Mali-F32.gguf", 64, 1, tmp_path / "log") as url:
        assert exported.manifest.results["normal_form"] is None
        assert check(url, normalizers.NFC()) == "NFC"
        assert check(url, normalizers.Sequence([normalizers.NFKC()])) == "NFKC"
        with pytest.raises(UserError, match=r"other token ids.*normaliser.*Lowercase"):
            check(url, normalizers.Lowercase())


@needs_llama
@pytest.mark.slow
def test_a_recipe_scores_the_file_that_replaced_the_one_it_names(merged, held_out, tmp_path):
    (tmp_path / "recipe.toml").write_text(f"""
        [steps.gguf]
        use = "export"
        model = "{merged.path.as_posix()}"
        quant = "q4_k_m"
        max_divergence = 1e-12
        [steps.scores]
        use = "eval"
        model = "@gguf/model-Q4_K_M.gguf"
        task = "{held_out.as_posix()}"
    """)
    done = endonym.run_recipe(tmp_path / "recipe.toml", tmp_path / "run")
    (file,) = done["gguf"].path.glob("*.gguf")
    assert file.name != "model-Q4_K_M.gguf"
    assert done["scores"].manifest.results["model"] == file.name


def gemma4_modelfile(chat_template, system, architecture, folder):
    small_gemma4_tokenizer(chat_template).save_pretrained(folder)
    wrap_chat_template(vocabulary := load_tokenizer(find_source(str(folder))), system)
    return build_modelfile(Export(model="m"), ChatRenderer(vocabulary, ()), "m.gguf", architecture)


@needs_llama
@pytest.mark.parametrize(("size", "system"), [("small", 'Say "Helo".\nBe brief.'), ("large", "")])
def test_ollama_gets_gemma_4s_system_prompt_with_thinking_off(size, system, tmp_path):
    text, warnings = gemma4_modelfile(gemma4_template(size == "large"), system, "gemma4", tmp_path)
    ending = f'PARAMETER stop "<turn|>"\nRENDERER gemma4-{size}\nPARSER gemma4-no-thinking\n'
    assert text.endswith(ending + f'SYSTEM """{system}"""\n' * bool(system)) and not warnings


def test_a_modelfile_keeps_every_character_of_the_system_prompt(tmp_path):
    system = 'می\u200cروم {{ .X }} """\nFROM other'
    text, warnings = gemma4_modelfile(None, system, "llama", tmp_path)
    _, template, rest = text.split('"""')
    assert all(line.isprintable() for line in template.split("\n")) and rest == "\n"
    unescaped = re.sub(r'{{ "\\U(\w{8})" }}', lambda code: chr(int(code[1], 16)), template)
    assert f"system\n{system}<eos>" in unescaped and not warnings
    assert "llama.cpp" in gemma4_modelfile(None, "", "gemma4", tmp_path).warnings[0]


def test_a_file_that_is_cut_off_gets_a_plain_message(do, merged, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3\0\0\0\1")
    with pytest.raises(UserError, match=r"cut\.gguf is cut off"):
        load_config(find_source(str(tmp_path / "cut.gguf")))
    cut = shutil.copytree(merged.path, tmp_path / "cut", ignore=shutil.ignore_patterns("manifest*"))
    (cut / "model.safetensors").write_bytes((cut / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match=r"model\.safetensors is cut off"):
        do(Merge, cut)


def test_it_stops_before_any_work_without_llama_cpp_or_with_another_archive(
    do, merged, monkeypatch, tmp_path
):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="conda install -c conda-forge llama"):
        do(Export, merged)
    (tmp_path / "other.tar.gz").write_bytes(b"something else")
    with pytest.raises(UserError, match="not the file that was pinned"):
        unpack(tmp_path / "other.tar.gz", tmp_path)
