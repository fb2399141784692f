import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from endonym import Train, run
from endonym.train.engine import trainer as loop

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="for two processes on a CPU")


def weights(trained):
    (path,) = trained.glob("*.safetensors")
    return load_file(path)


def assert_near(one, other):
    torch.testing.assert_close(weights(one), weights(other), atol=2e-4, rtol=1e-3)


def as_options(settings):
    return [
        str(part)
        for k, v in settings.items()
        for part in (f"--{k.replace('_', '-')}", getattr(v, "path", v))
    ]


@pytest.mark.parametrize("lora", [False, True])
def test_two_processes_train_as_one_does_and_resume_as_another_number(
    tmp_path, tiny, model, text, held_out, lora, monkeypatch
):
    start = tiny | {"dropout": 0.1, "average": 0.6}
    start = (
        tiny | {"size": None, "tokenizer": None, "base": model, "embedding_rate": 1e-3}
        if lora
        else start
    )
    settings = {"corpus": text, "tokens": 1250, "batch_tokens": 96, "validation": held_out, **start}
    alone = run(Train(**settings), tmp_path / "alone")
    real = loop.Run.take_step
    for stop, processes in ((4, 1), (10, 2)):

        def interrupted(self, number, *more, stop=stop):
            if number == stop:
                raise KeyboardInterrupt
            return real(self, number, *more)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(loop.Run, "take_step", interrupted)
            run(Train(**settings, processes=processes, checkpoint_every=3), tmp_path / "mixed")
    assert (tmp_path / "mixed/.work/checkpoint/step-9/state/__1_0.distcp").exists()
    mixed = run(Train(**settings), tmp_path / "mixed")
    assert_near(mixed.path, alone.path)
    for found in ("loss", "validation"):
        torch.testing.assert_close(
            mixed.manifest.results[found], alone.manifest.results[found], atol=1e-3, rtol=0
        )


def test_under_torchrun_the_first_process_commits(tmp_path, tiny, text):
    settings = tiny | {"tokens": 640, "batch_tokens": 128}
    alone = run(Train(corpus=text, **settings), tmp_path / "alone")
    # Both meet through files, so that nothing listens beyond this machine.
    launcher = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 --rdzv-backend"
    launcher += f" c10d --rdzv-conf store_type=file --rdzv-endpoint {tmp_path}/agents"
    quiet = {
        "ENDONYM_MEETING": (tmp_path / "ranks").as_uri(),
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    line = [
        *launcher.split(),
        "-m",
        "endonym",
        "train",
        text,
        *as_options(settings),
        "--out",
        tmp_path / "two",
    ]
    done = subprocess.run(
        [sys.executable, *line], env=os.environ | quiet, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("): trained") == 1
    assert '"processes": 2' in (tmp_path / "two/manifest.json").read_text()
    assert_near(tmp_path / "two", alone.path)


def test_m5_killed_at_any_moment_it_ends_with_the_same_bits(tmp_path, tiny, text):
    settings = tiny | {
        "tokens": "6k",
        "batch_tokens": 64,
        "dropout": 0.1,
        "average": 0.9,
        "checkpoint_every": 1,
    }
    whole = run(Train(corpus=text, **settings | {"checkpoint_every": None}), tmp_path / "whole")
    line = [
        sys.executable,
        "-m",
        "endonym",
        "train",
        text,
        *as_options(settings),
        "--out",
        tmp_path / "o",
    ]
    chance, log = random.Random(0), tmp_path / "o/logs/metrics.jsonl"
    for steps in (5, 15, 25):  # most of the time goes on checkpoints, so kills fall inside them
        with subprocess.Popen(line, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None and (
                not log.exists() or log.read_text().count("\n") < steps
            ):
                time.sleep(0.01)
            time.sleep(chance.random() / 10)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    resumed = run(Train(corpus=text, **settings | {"checkpoint_every": None}), tmp_path / "o")
    assert resumed.manifest.outputs == whole.manifest.outputs


def test_two_processes_save_embeddings_that_train_in_bfloat16(do, model, text):
    settings = {
        "base": model,
        "embedding_rate": 1e-5,
        "dtype": "bfloat16",
        "context": 32,
        "tokens": 256,
    }
    one, two = (
        weights(do(Train, text, processes=n, batch_tokens=64, **settings).path) for n in (1, 2)
    )
    head = "base_model.model.lm_head.weight"
    assert (two[head] != two[head].bfloat16()).float().mean() > 0.9
    torch.testing.assert_close(two[head], one[head], atol=6e-5, rtol=0)


def test_a_process_that_dies_stops_the_run_with_a_message(do, tiny, text, monkeypatch):
    import psutil

    real = loop.Run.take_step

    def sabotaged(self, number, *more):
        for child in psutil.Process().children() if number == 2 else ():
            if "endonym.train.distributed.launch" in child.cmdline():
                child.kill()
        return real(self, number, *more)

    monkeypatch.setattr(loop.Run, "take_step", sabotaged)
    with pytest.raises(OSError, match="processes died"):
        do(Train, text, tokens=640, batch_tokens=64, processes=2, **tiny)
