"""Training with `--compile always` falls back to eager mode if the compilers do not work."""

import json
import os

import pytest
import torch
from kit import command

from endonym import Train


@pytest.mark.parametrize("processes", [1, 2])
def test_it_trains_uncompiled_to_the_same_losses(do, tiny, text, tmp_path, processes):
    if 0 < torch.cuda.device_count() < processes:
        pytest.skip("needs as many GPUs as processes")
    settings = tiny | {"tokenizer": tiny["tokenizer"].path, "tokens": 512, "batch_tokens": 128}
    expected = do(Train, text, compile="never", **settings).manifest.results["loss"]
    broken = {"CC": "/bin/false", "CXX": "/bin/false"}
    broken |= {f"{name}_CACHE_DIR": str(tmp_path / name) for name in ("TORCHINDUCTOR", "TRITON")}
    settings |= {"compile": "always", "processes": processes, "out": tmp_path / "model"}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    process = command("train", text, *options, env=os.environ | broken)
    assert process.returncode == 0 and "Training continues uncompiled" in process.stderr, (
        process.stderr
    )
    manifest = json.loads((tmp_path / "model/manifest.json").read_bytes())
    assert not manifest["results"]["compiled"] and "trained uncompiled" in manifest["warnings"][0]
    losses = [loss for _, loss in manifest["results"]["loss"]]
    assert losses == pytest.approx([loss for _, loss in expected], abs=1e-3)
