"""The usual loops: plain transformers, and peft. They get random tokens, and so need no loader."""

import gc
import statistics
import time
from typing import Any

import torch
from shapes import built


def plain(rows: int, passes: int, context: int) -> tuple[float, float]:
    """Tokens a second and peak GiB, for all weights of Arkios's shape in mixed precision."""
    return _timed(built("arkios").float(), rows, passes, context)


def with_peft(rows: int, passes: int, context: int) -> tuple[float, float]:
    """The same for rsLoRA on Gemma-4-E4B's shape, with its embeddings, and nothing recomputed."""
    from peft import LoraConfig, get_peft_model

    targets = [f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")]
    config = LoraConfig(r=128, lora_alpha=32, use_rslora=True, target_modules=targets)
    model = get_peft_model(built("gemma-4-e4b"), config)
    model.get_input_embeddings().requires_grad_()
    return _timed(model, rows, passes, context)


def _timed(model: Any, rows: int, passes: int, context: int) -> tuple[float, float]:
    torch.cuda.reset_peak_memory_stats()
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer, seconds = torch.optim.AdamW(weights, 1e-4, fused=True), []
    for _ in range(4):
        started = time.perf_counter()
        for ids in torch.randint(60_000, (passes, rows, context), device="cuda"):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss
            (loss / passes).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    speed = rows * passes * context / statistics.median(seconds[1:])
    return speed, torch.cuda.max_memory_allocated() / 2**30


def free() -> None:
    gc.collect()
    torch.cuda.empty_cache()
