"""Measure the time and memory of `merge` at Llama-3-8B's shape, with LoRA r64 on every matrix.

    python benchmarks/merge_speed.py DATA_FOLDER [--layers 32]

The weights are random, so no data is read. It needs 33 GB of disk.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from measure import endonym, target
from peft import LoraConfig
from safetensors.torch import save_file
from shapes import SMOL
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from endonym.model.safetensors_io import CHUNK_ELEMENTS, StoredTensor, write_tensors


def build(layers: int, base: Path, adapter: Path) -> None:
    """Write a random base model and a LoRA adapter, without holding the model in memory."""
    shape = {"hidden_size": 4096, "intermediate_size": 14_336, "num_key_value_heads": 8}
    config = LlamaConfig(vocab_size=128_256, num_hidden_layers=layers, dtype="bfloat16", **shape)
    config.save_pretrained(base)
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(base)
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).state_dict()
    stored = {name: StoredTensor(base, name, "BF16", list(w.shape)) for name, w in weights.items()}
    noise = torch.randn(CHUNK_ELEMENTS).mul(0.02).bfloat16()
    write_tensors(
        base / "model.safetensors", stored, lambda n, rows: noise[: weights[n][rows].numel()]
    )

    factors = {}
    for name in (name for name in weights if "_proj" in name):
        stem, (outputs, inputs) = name.removesuffix("weight"), weights[name].shape
        factors[f"base_model.model.{stem}lora_A.weight"] = torch.randn(64, inputs) * 0.01
        factors[f"base_model.model.{stem}lora_B.weight"] = torch.randn(outputs, 64) * 0.001
    LoraConfig(r=64, base_model_name_or_path=str(base)).save_pretrained(adapter)
    save_file(factors, adapter / "adapter_model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--layers", type=int, default=32)
    layers = parser.parse_args().layers
    with tempfile.TemporaryDirectory() as scratch:
        base, adapter, out = (Path(scratch) / name for name in ("base", "adapter", "out"))
        build(layers, base, adapter)
        measured = endonym("merge", adapter, out=out, repeats=1)
        size = (out / "model.safetensors").stat().st_size
    print(f"{size / 1e9:.1f} GB in {measured.wall:.0f} s, {measured.cpu:.0f} CPU-s")
    sys.exit(not target("GB of memory", measured.peak_mb / 1000, most=8))


if __name__ == "__main__":
    main()
