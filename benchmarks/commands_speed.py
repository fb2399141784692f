"""Every command, from the command line and from Python, on a small input and a large one.

    python benchmarks/commands_speed.py DATA_FOLDER [STEP...]

The text is two real Welsh sentences to a document, a shape that no step was tuned on. Models are
tiny and the teacher answers at once, so what is timed is endonym's own work, in CPU-seconds.
"""

import io
import multiprocessing
import os
import random
import re
import shutil
import sys
import tempfile
import time
import zlib
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.json
import pyarrow.parquet
from measure import cost
from texts import sentences_by_language

import endonym
from endonym.data.jsonl_io import write_lines
from endonym.steps import STEPS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from scripted import Scripted

DOCUMENTS = {"small": 3000, "large": 300_000}


def steps(data: Path, home: Path, url: str, times: int) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each by its folder's name. What is no corpus is `times` as large."""

    def of(kind: str, first: Any, **fields: Any) -> tuple[str, dict[str, Any]]:
        return kind, {"": first if isinstance(first, list) else home / first, **fields}

    welsh, sums = {"language": "cym"}, data / "benchmarks/gsm8k/test.jsonl.gz"
    taught = welsh | {"endpoint": url, "count": 10 * times}
    shape = {"tokenizer": home / "tokenizer", "size": "230k", "context": 256}
    scored = {"task": home / "suite"}
    return {
        "ingest": of("ingest", "text.jsonl"),
        "gate": of("gate", "text.jsonl"),
        "remove": of("remove", "text.jsonl", url="7.example.org"),
        "clean": of("clean", "text.jsonl"),
        "profile": of("profile", "text.jsonl", **welsh),
        "filter": of("filter", "text.jsonl", **welsh),
        "dedup": of("dedup", "text.jsonl"),
        "boilerplate": of("boilerplate", "text.jsonl"),
        "redact": of("redact", "text.jsonl"),
        "decontaminate": of("decontaminate", "text.jsonl", against=sums),
        "split": of("split", "dedup", test=0.05),
        "sample": of("sample", "text.jsonl", size=20_000 * times),
        "audit": of("audit", "text.jsonl"),
        "translate": of("translate", [sums], **welsh, endpoint=url, limit=10 * times),
        "passages": of("write passages", "dedup", **taught),
        "precision": of("write precision", "dedup", **welsh, count=300 * times),
        "tools": of("write tools", "dedup", **taught),
        "mix": of("mix", "precision", **welsh),
        "sheet": of("review sheet", "mix", size=300 * times),
        "ratings": of("review score", "rated"),
        "tokenizer": of("tokenizer train", "text.jsonl", vocab_size=2000),
        "fertility": of("tokenizer compare", "text.jsonl", tokenizer=home / "tokenizer"),
        "train": of("train", "dedup", tokens=15_000 * times, **shape),
        "extend": of(
            "tokenizer extend",
            "dedup",
            base=home / "train",
            add=10,
            english=data / "parallel/ntrex/newstest2019-src.eng.txt",
        ),
        "quality": of(
            "quality",
            "sample",
            **welsh,
            endpoint=url,
            sample=50,
            encoder=home / "encoder",
            min_spearman=-1,
            context=64,
        ),
        "rehearse": of("rehearse", "train", count=30 * times, max_tokens=32),
        "loops": of("loops", "sample", model=home / "train", limit=100 * times, max_tokens=96),
        "ftpo": of("ftpo", "loops", base=home / "train"),
        "sft": of("sft", "mix", base=home / "train", limit=100 * times, rank=8),
        "merge": of("merge", "sft"),
        "export": of("export", "merge", quant="q4_k_m", corpus=home / "dedup", chunks=8 * times),
        "suite": of("suite", "split/test", **welsh, items=50 * times, replies=10 * times),
        "before": of("eval", "train", **scored),
        "eval": of("eval", "merge", **scored),
        "compare": of("compare", [home / "before", home / "eval"]),
        "report": of("report", [home / "compare", home / "export"]),
    }


def teach(sentences: list[str], addresses: Any) -> None:
    def respond(request: dict[str, Any]) -> str:
        system, said = (request["messages"][at]["content"] for at in (0, -1))
        if request.get("top_logprobs") or system.startswith("You check"):
            return str(len(said) % 6) if request.get("top_logprobs") else "Verdict: PASS"
        lines = (" ".join(re.findall(r"⟦\w+⟧", line)) for line in said.split("\n"))
        own = sentences[zlib.crc32((system + said).encode()) % len(sentences)]
        return (
            "\n".join(line if "SEP" in line else f"{own} {line}" for line in lines)
            if "⟦" in said
            else own
        )

    with Scripted() as server:
        server.respond = respond
        addresses.put(server.url)
        time.sleep(10**5)


def make_encoder(home: Path) -> None:
    import transformers as hf

    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = hf.ModernBertConfig(vocab_size=2000, num_attention_heads=2, **shape, **ids)
    saved = hf.AutoTokenizer.from_pretrained(home / "tokenizer", pad_token="<|endoftext|>")
    for part in (hf.ModernBertForMaskedLM(config), saved):
        part.save_pretrained(home / "encoder")


def fill_sheets(home: Path) -> None:
    """Two raters who answer at random."""
    (home / "rated").mkdir()
    sheet = (home / "sheet/sheet.csv").read_text(encoding="utf-8")
    for rater in range(2):
        verdict = partial(random.Random(rater).choice, ["yes", "no"])
        filled = re.sub(r"(?m)^row-\w+,", lambda code, say=verdict: code[0] + say(), sheet)
        (home / f"rated/{rater}.csv").write_text(filled, encoding="utf-8")


def time_the_rest(home: Path, lines: list[str]) -> None:
    """`chat` and `publish` are no steps. Nothing is uploaded."""
    runs = {
        "chat": ["chat", home / "merge", "--max-tokens=32"],
        "chat, a GGUF file": ["chat", home / "export/model-Q4_K_M.gguf", "--max-tokens=32"],
        "publish": ["publish", home / "export", "--repo=a/b", "--dry-run"],
    }
    for name, line in runs.items():
        print(f"{name:20}{cost('-m', 'endonym', *line, typed=lines).cpu:7.1f}")


def timed(kind: str, fields: dict[str, Any], out: Path) -> tuple[float, float]:
    """The command's CPU-seconds, and the call's in this warm process."""
    first = fields.pop("")
    options = [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
    given = first if isinstance(first, list) else [first]
    spent = cost("-m", "endonym", *kind.split(), *given, *options, "--out", out, "--workers=1")
    shutil.rmtree(out)
    (step,) = (one for one in STEPS if one.kind == kind)
    began = sum(os.times()[:4])
    with redirect_stderr(io.StringIO()), redirect_stdout(io.StringIO()):
        endonym.run(step(**{step.input_fields()[0]: first}, **fields, workers=1), out)
    return spent.cpu, sum(os.times()[:4]) - began


def main(data: Path, wanted: list[str]) -> None:
    found = sentences_by_language(data / "corpus")["cym"]
    sentences = [one for one in found if re.fullmatch(r"[A-Z][a-zâêîôûŵŷ ,'’]{40,}\.", one)]
    addresses: Any = multiprocessing.Queue()
    multiprocessing.Process(target=teach, args=(sentences, addresses), daemon=True).start()
    url, chance = addresses.get(), random.Random(0)
    for size, count in DOCUMENTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch)
            rows = (
                {
                    "text": " ".join(chance.choices(found, k=2)),
                    "url": f"https://{n % 99}.example.org/{n}",
                }
                for n in range(count)
            )
            write_lines(text := home / "text.jsonl", rows)
            began = time.process_time()
            pyarrow.parquet.write_table(
                pyarrow.json.read_json(text), home / "floor", compression="zstd"
            )
            print(
                f"{size}: {text.stat().st_size / 1e6:.1f} MB, which Arrow turns into Parquet in "
                f"{time.process_time() - began:.2f} s\n{'':20}command  Python"
            )
            times = 1 if size == "small" else 10
            for name, (kind, fields) in steps(data, home, url, times).items():
                if not wanted or name in wanted:
                    if prepare := {"quality": make_encoder, "ratings": fill_sheets}.get(name):
                        prepare(home)
                    command, call = timed(kind, fields, home / name)
                    print(f"{kind:20}{command:7.1f}{call:8.1f}", flush=True)
            if (home / "export").exists():
                time_the_rest(home, [f"{line}\n/new" for line in sentences[: 5 * times]])


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
