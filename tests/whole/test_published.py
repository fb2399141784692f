"""The three published recipes, as they are shipped, scaled down by overrides alone."""

import gzip
import json
import re
import tomllib
import zlib
from pathlib import Path

import pytest
import torch
import transformers as hf
from kit import SHARED, needs_llama, needs_shared

from endonym import run_recipe

pytestmark = [needs_shared, needs_llama]
RECIPES = Path(__file__).parents[2] / "recipes"
CORPUS, BENCHMARKS = SHARED / "corpus", SHARED / "benchmarks"


def parrot(server, code):
    """A teacher that says real sentences of the language, keeps placeholders and passes them."""
    with gzip.open(SHARED / "parallel/flores200-sib-subset/six-way.jsonl.gz", "rt") as lines:
        rows = list(map(json.loads, lines))

    def sentence(said, language):
        some = [text for row in rows for key, text in row.items() if key.startswith(language)]
        some = [text for text in some if not re.search(r"\d|[A-Z].*[A-Z]", text)]
        return some[zlib.crc32(said.encode()) % len(some)]

    def respond(request):
        system, said = request["messages"][0]["content"], request["messages"][-1]["content"]
        language = "eng" if said.isascii() and code != "cym" else code
        if request.get("top_logprobs"):
            return str(min(5, len(said) // 60))
        if system.startswith("You check"):
            return f"Verdict: {'FAIL' if re.search('Zzkt|two apples', said) else 'PASS'}"
        if system.startswith("Translate") and "into English" not in system:
            lines = ([sentence(one, code), *re.findall(r"⟦\w+⟧", one)] for one in said.split("\n"))
            return "\n".join(one[-1] if "⟦SEP⟧" in one else " ".join(one) for one in lines)
        return sentence(system + said, "eng" if "into English" in system else language)

    server.respond = respond


def scaled(name, out, by_kind, by_step):
    """`by_kind` changes a setting wherever a step of that kind, or of any kind, has it."""
    path, overrides = RECIPES / f"{name}.toml", []
    for step, table in tomllib.loads(path.read_text())["steps"].items():
        changes = {k: v for k, v in by_kind[""].items() if table.get(k, "@")[0] != "@"}
        for key, value in (changes | by_kind.get(table["use"], {}) | by_step.get(step, {})).items():
            value = json.dumps(value, default=str) if isinstance(value, list) else value
            overrides.append(f"{step}.{key}={value}")
    return run_recipe(path, out, overrides=overrides)


@pytest.fixture
def small(server, base):
    training = {
        "context": 1024,
        "batch_tokens": 1024,
        "warmup": 1,
        "dtype": "float32",
        "workers": 1,
    }
    return {
        "": {"endpoint": server.url, "identifier": "", "base": base, "model": base}
        | {"items": BENCHMARKS / "gsm8k/train.jsonl.gz"},
        "ingest": {"max_bytes": "600k"},
        "split": {"test": 0.1, "validation": 0.02},
        "decontaminate": {"against": BENCHMARKS / "belebele"},
        "mix": {"against": BENCHMARKS / "gsm8k/test.jsonl.gz"},
        "translate": {"limit": 30, "against": BENCHMARKS / "gsm8k/test.jsonl.gz"},
        **{f"write {what}": {"count": 6} for what in ("passages", "precision", "tools")},
        "train": training | {"tokens": "64k"},
        "sft": training,
        "suite": {"items": 8, "replies": 4, "max_bytes": "3k"},
        "eval": {"limit": 4, "max_tokens": 8, "workers": 1, "context": 1024},
    }


def sib(name):
    return f"sib200:{name[:3]}:{BENCHMARKS}/sib200/{name}.jsonl"


def first_change(done):
    return done["change"].manifest.results["contrasts"][0]["changes"][1]


def test_armenian(server, small, tmp_path):
    parrot(server, "hye")
    tasks = {"task": ["@split/test", sib("hye_Armn")], "limit": 20}
    steps = {
        "news": {"corpus": CORPUS / "hye/ilur-news.jsonl.gz"},
        "english": {"corpus": CORPUS / "eng/onestopenglish.jsonl.gz"},
        "code": {"corpus": BENCHMARKS / "math500", "text_column": "solution"},
        "adapted": {"learning_rate": 2e-3},
        "before": tasks,
        "after": tasks,
    }
    done = scaled("armenian", tmp_path, small, steps)
    shares = [row[3] for row in done["adapted"].manifest.tables[0].rows]
    assert shares == pytest.approx([0.69, 0.04, 0.02, 0.2, 0.05], abs=0.02)
    assert first_change(done)["verdict"] == "better" and (done["sheet"] / "sheet.csv").exists()


def test_nepali(server, small, tmp_path):
    parrot(server, "npi")
    tasks = {"task": ["@suite", sib("npi_Deva"), "tool-contract:npi"]}
    steps = {
        "nepali": {"corpus": CORPUS / "npi/nepal-news-feed.jsonl.gz"},
        "english": {"corpus": CORPUS / "eng/onestopenglish.jsonl.gz"},
        "tokenizer": {"vocab_size": 2000},
        "model": {"size": "230k"},
        "arc": {"task": [f"arc:eng:{BENCHMARKS}/arc/ARC-Challenge.validation.jsonl"]},
        "base_scores": tasks,
        "chat_scores": tasks,
    }
    done = scaled("nepali", tmp_path, small, steps)
    (_, start), *_, (_, end) = done["model"].manifest.results["validation"]["split/validation"]
    assert end < start and (done["gguf"] / "model-Q8_0.gguf").exists()
    assert done["tuned"].manifest.results["languages"] == ["eng", "npi"]


def test_celtic(server, small, base, tmp_path):
    parrot(server, "cym")
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    shape = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    torch.manual_seed(0)
    hf.ModernBertForMaskedLM(hf.ModernBertConfig(vocab_size=2000, **shape, **ids)).save_pretrained(
        encoder := tmp_path / "encoder"
    )
    hf.AutoTokenizer.from_pretrained(base, pad_token="<|endoftext|>").save_pretrained(encoder)
    small["eval"] |= {"task": ["@suite", sib("cym_Latn")], "limit": 2, "samples": 2}
    steps = {
        "text": {
            "corpus": [CORPUS / f"cym/{n}.jsonl.gz" for n in ("pension-wise", "nrw-weeknotes")],
            "max_chars": 600,
        },
        "best": {"encoder": encoder, "sample": 60, "min_spearman": -1, "keep": 0.9, "workers": 1},
        "irish_text": {"corpus": CORPUS / "gle/ud-idt.jsonl.gz"},
        "gaelic_text": {"corpus": CORPUS / "gla/ud-arcosg.jsonl.gz"},
        "scots_text": {"corpus": CORPUS / "sco/gutenberg-auld-doctor.jsonl.gz"},
        "adapted": {"learning_rate": 1e-3, "rank": 16},
        "replay": {"count": 10, "max_tokens": 32, "workers": 1},
        "loops": {"prompts": "@welsh", "limit": 60, "max_tokens": 96, "workers": 1},
        "mended": {"workers": 1},
        "merged": {"workers": 1},
        "gguf": {"chunks": 8, "workers": 1},
    }
    done = scaled("celtic", tmp_path / "out", small, steps)
    assert (
        first_change(done)["score"]["value"]
        < done["before"].manifest.results["tasks"]["text"]["bits_per_byte"]
    )
    (ships,) = (table for table in done["report"].manifest.tables if "ships" in table.title)
    assert len(ships.rows) == 4 and None not in [score for row in ships.rows for score in row[3:]]
