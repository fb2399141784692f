"""Compare SFT on conversations of mixed length with TRL, by default and with packing.

    python benchmarks/sft_speed.py DATA_FOLDER [--shape qwen3-1.7b] [--conversations 2000]

All runs train rsLoRA r64 for one epoch from random weights, with the loss on the replies only. The
figure is reply tokens per second, after the first step. It is meant for a GPU.
"""

import argparse
import gzip
import json
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any

import torch
from measure import target
from shapes import SHAPES, SMOL, random_model
from train_peer import free_gpu_memory

import endonym

CONTEXT = 1024  # TRL's default


def conversations(data: Path, count: int) -> list[dict[str, Any]]:
    """Sample conversations from GSM8K and from MATH, whose problems are longer and more varied."""
    pairs = []
    for name, fields in (("gsm8k/test", "question answer"), ("math500/test", "problem solution")):
        with gzip.open(data / f"benchmarks/{name}.jsonl.gz") as lines:
            rows = [[row[field] for field in fields.split()] for row in map(json.loads, lines)]
        pairs += [pair for pair in rows if sum(map(len, pair)) < CONTEXT * 3 // 2]
    return [
        {
            "prompt": [{"role": "user", "content": question}],
            "completion": [{"role": "assistant", "content": reply}],
        }
        for question, reply in Random(0).choices(pairs, k=count)
    ]


def train_with_endonym(model: Path, rows: list[dict[str, Any]], scratch: Path) -> tuple[float, int]:
    """Return endonym's speed in epochs per second, and the number of reply tokens in an epoch."""
    lines = (json.dumps({"messages": row["prompt"] + row["completion"]}) for row in rows)
    (scratch / "rows.jsonl").write_text("\n".join(lines))
    step = endonym.Sft(conversations=scratch / "rows.jsonl", base=model, context=CONTEXT)
    results = endonym.run(step, scratch / "ours").manifest.results
    return results["tokens_a_second"] / results["tokens"], results["reply_tokens"]


def train_with_trl(model: Path, rows: list[dict[str, Any]], scratch: Path, packing: bool) -> float:
    """Return TRL's speed in epochs per second, not counting the first step."""
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import SFTConfig, SFTTrainer

    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            if torch.cuda.is_available():
                torch.accelerator.synchronize()
            ends.append(time.perf_counter())

    settings = SFTConfig(
        str(scratch / "trl"),
        num_train_epochs=1,
        packing=packing,
        save_strategy="no",
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
        model_init_kwargs={"dtype": torch.bfloat16},
    )
    lora = LoraConfig(r=64, lora_alpha=32, use_rslora=True, target_modules="all-linear")
    data = Dataset.from_list(rows)
    SFTTrainer(
        str(model), settings, train_dataset=data, peft_config=lora, callbacks=[Clock()]
    ).train()
    return (len(ends) - 1) / len(ends) / (ends[-1] - ends[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="qwen3-1.7b")
    parser.add_argument("--conversations", type=int, default=2000)
    parser.add_argument("--tokenizer", default=f"{SMOL}-Instruct")
    options = parser.parse_args()
    rows = conversations(options.data, options.conversations)
    with tempfile.TemporaryDirectory() as folder:
        model = random_model(options.shape, options.tokenizer, scratch := Path(folder))
        times = [time.perf_counter()]
        speed, tokens = train_with_endonym(model, rows, scratch)
        speeds = {"endonym": speed}
        for name, packing in (("TRL", False), ("TRL, packed", True)):
            free_gpu_memory()
            times.append(time.perf_counter())
            speeds[name] = train_with_trl(model, rows, scratch, packing)
        times.append(time.perf_counter())
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU")
    for (name, epoch_speed), (start, end) in zip(speeds.items(), pairwise(times), strict=True):
        print(
            f"{name}: {epoch_speed * tokens:,.0f} trained tokens/s, and {end - start:.0f} s in all"
        )
    sys.exit(not target("times TRL's defaults", speed / speeds["TRL"], least=2))


if __name__ == "__main__":
    main()
