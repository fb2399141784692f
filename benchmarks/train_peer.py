"""Baseline training loops in plain transformers and peft. Random tokens replace a data loader."""

import gc
import statistics
import time
from typing import Any

import torch
from shapes import build_model


def with_transformers(
    micro_batch_size: int, accumulation_steps: int, context: int
) -> tuple[float, float]:
    """Return tokens per second and peak GiB for full mixed-precision training at Arkios's shape."""
    return _timed(build_model("arkios").float(), micro_batch_size, accumulation_steps, context)


def with_peft(micro_batch_size: int, accumulation_steps: int, context: int) -> tuple[float, float]:
    """Return tokens per second and peak GiB for rsLoRA at Gemma-4-E4B's shape.

    The embeddings train too, and there is no activation checkpointing.
    """
    from peft import LoraConfig, get_peft_model

    targets = [f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")]
    config = LoraConfig(r=128, lora_alpha=32, use_rslora=True, target_modules=targets)
    model = get_peft_model(build_model("gemma-4-e4b"), config)
    model.get_input_embeddings().requires_grad_()
    return _timed(model, micro_batch_size, accumulation_steps, context)


def _timed(
    model: Any, micro_batch_size: int, accumulation_steps: int, context: int
) -> tuple[float, float]:
    """Run four optimizer steps with gradient accumulation, and time the last three."""
    torch.cuda.reset_peak_memory_stats()
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer, seconds = torch.optim.AdamW(weights, 1e-4, fused=True), []
    for _ in range(4):
        started = time.perf_counter()
        for ids in torch.randint(
            60_000, (accumulation_steps, micro_batch_size, context), device="cuda"
        ):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss
            (loss / accumulation_steps).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    speed = micro_batch_size * accumulation_steps * context / statistics.median(seconds[1:])
    return speed, torch.cuda.max_memory_allocated() / 2**30


def free_gpu_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
