"""Compare a real llama-server with local inference, on the same tiny trained model."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest
from kit import items, only_task, sentences
from safetensors.numpy import load_file

from endonym import Eval

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")


def write_gguf(folder, path):
    config, tokenizer = (
        json.loads((folder / f"{n}.json").read_bytes()) for n in ("config", "tokenizer")
    )
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(512)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen35")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token.startswith("<|") else 1 for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_eos_token_id(tokens.index("<|endoftext|>"))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(model, tmp_path_factory):
    write_gguf(model.path, path := tmp_path_factory.mktemp("gguf") / "tiny.gguf")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} -t 1 -c 2048 -np 4 -ctk f32 -ctv f32 -fa off --jinja"
    with subprocess.Popen(
        ["llama-server", "-m", path, *options.split()], stderr=subprocess.DEVNULL
    ) as child:
        for _ in range(300):
            with suppress(OSError):
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
        child.terminate()


def test_the_server_generates_the_same_replies_as_the_local_model(do, model, url, tmp_path):
    rows = [{"text": sentences(n, 1).rsplit(" ", 3)[0]} for n in range(12)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {
        "task": f"reply-language:cym:{tmp_path}/rows.jsonl",
        "max_tokens": 10,
        "format": "base",
    }
    local = items(do(Eval, model, dtype="float32", **settings))
    served = items(do(Eval, url, **settings))
    assert all(item["reply"] for item in local)
    assert [(i["reply"], i["cut_off"]) for i in served] == [
        (i["reply"], i["cut_off"]) for i in local
    ]


def test_chat_with_seeded_samples(do, url):
    rows = [{"context": f"Pam {n}?", "choices": ["ba", "da"], "answer": 0} for n in range(4)]
    evaluation = do(Eval, url, task=rows, temperature=1, top_p=0.7, samples=2, max_tokens=6)
    assert only_task(evaluation)["counts"]["replies"] == 8
    assert len({reply for item in items(evaluation) for reply in item["replies"]}) > 2
    assert evaluation.manifest.results["usage"]["tokens_in"] > 8 * 20
