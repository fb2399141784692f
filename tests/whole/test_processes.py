"""Distributed training on two CPU processes, and resuming after an interruption or a kill."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest
import torch
from kit import interrupted_at, prose, write_jsonl
from safetensors.torch import load_file

from endonym import Train, run
from endonym.train.engine import trainer

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="for two processes on a CPU")


def weights(trained):
    (path,) = trained.glob("*.safetensors")
    return load_file(path)


def assert_near(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=2e-4, rtol=1e-3)


def as_options(settings):
    return [
        str(part)
        for k, v in settings.items()
        for part in (f"--{k.replace('_', '-')}", getattr(v, "path", v))
    ]


@pytest.mark.parametrize("lora", [False, True])
def test_two_processes_match_one_and_resume_with_another_world_size(
    tmp_path, tiny, model, text, held_out, lora
):
    start = tiny | {"dropout": 0.1, "average": 0.6}
    start = (
        tiny | {"size": None, "tokenizer": None, "base": model, "embedding_rate": 1e-3}
        if lora
        else start
    )
    settings = {"corpus": text, "tokens": 1250, "batch_tokens": 96, "validation": held_out, **start}
    single = run(Train(**settings), tmp_path / "alone")
    for stop, processes in ((4, 1), (10, 2)):
        with interrupted_at(stop):
            run(Train(**settings, processes=processes, checkpoint_every=3), tmp_path / "mixed")
    assert (tmp_path / "mixed/.work/checkpoint/step-9/state/__1_0.distcp").exists()
    mixed = run(Train(**settings), tmp_path / "mixed")
    assert_near(mixed.path, single.path)
    for metric in ("loss", "validation"):
        torch.testing.assert_close(
            mixed.manifest.results[metric], single.manifest.results[metric], atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("method", [{"method": "full"}, {"rank": 4, "embedding_rate": 1e-3}])
def test_two_processes_replay_by_kl_as_one_does(do, model, text, tmp_path, method):
    new_text = write_jsonl(tmp_path / "new.jsonl", [prose(n, 12) for n in range(100)])
    settings = {"base": model, "replay": text, "max_kl": 0.002, "tokens": 1920, "context": 32}
    settings |= {"batch_tokens": 192, "dtype": "float32", "learning_rate": 3e-3, **method}
    one, two = (do(Train, new_text, processes=count, **settings) for count in (1, 2))
    assert one.manifest.results["update_scale"] < 1
    for metric in ("loss", "kl", "update_scale"):
        torch.testing.assert_close(
            two.manifest.results[metric], one.manifest.results[metric], atol=1e-3, rtol=0.01
        )


def test_under_torchrun_the_first_process_commits(tmp_path, tiny, text):
    settings = tiny | {"tokens": 640, "batch_tokens": 128}
    single = run(Train(corpus=text, **settings), tmp_path / "alone")
    # The rendezvous uses files, so that nothing listens on an external network interface.
    launcher = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 --rdzv-backend"
    launcher += f" c10d --rdzv-conf store_type=file --rdzv-endpoint {tmp_path}/agents"
    local_only = {
        "ENDONYM_MEETING": (tmp_path / "ranks").as_uri(),
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }
    argv = [
        *launcher.split(),
        "-m",
        "endonym",
        "train",
        text,
        *as_options(settings),
        "--out",
        tmp_path / "two",
    ]
    process = subprocess.run(
        [sys.executable, *argv], env=os.environ | local_only, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("): trained") == 1
    assert '"processes": 2' in (tmp_path / "two/manifest.json").read_text()
    assert_near(tmp_path / "two", single.path)


def test_a_run_killed_at_any_moment_resumes_to_bit_identical_weights(tmp_path, tiny, text):
    settings = tiny | {
        "tokens": "6k",
        "batch_tokens": 64,
        "dropout": 0.1,
        "average": 0.9,
        "checkpoint_every": 1,
    }
    uninterrupted = run(
        Train(corpus=text, **settings | {"checkpoint_every": None}), tmp_path / "whole"
    )
    argv = [
        sys.executable,
        "-m",
        "endonym",
        "train",
        text,
        *as_options(settings),
        "--out",
        tmp_path / "o",
    ]
    rng, log = random.Random(0), tmp_path / "o/logs/metrics.jsonl"
    for steps in (5, 15, 25):  # most of the time goes on checkpoints, so kills land during them
        with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as child:
            while child.poll() is None and (
                not log.exists() or log.read_text().count("\n") < steps
            ):
                time.sleep(0.01)
            time.sleep(rng.random() / 10)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    resumed = run(Train(corpus=text, **settings | {"checkpoint_every": None}), tmp_path / "o")
    assert resumed.manifest.outputs == uninterrupted.manifest.outputs


def test_two_processes_save_embeddings_that_train_in_bfloat16(do, model, text):
    settings = {
        "base": model,
        "embedding_rate": 1e-5,
        "dtype": "bfloat16",
        "context": 32,
        "tokens": 256,
    }
    single, sharded = (
        weights(do(Train, text, processes=n, batch_tokens=64, **settings).path) for n in (1, 2)
    )
    head = "base_model.model.lm_head.weight"
    assert (sharded[head] != sharded[head].bfloat16()).float().mean() > 0.9
    torch.testing.assert_close(sharded[head], single[head], atol=6e-5, rtol=0)


def test_a_process_that_dies_stops_the_run_with_a_message(do, tiny, text, monkeypatch):
    import psutil

    original_step = trainer.Trainer.train_step

    def sabotaged(self, number, *more):
        for child in psutil.Process().children() if number == 2 else ():
            if "endonym.train.distributed.launch" in child.cmdline():
                child.kill()
        return original_step(self, number, *more)

    monkeypatch.setattr(trainer.Trainer, original_step.__name__, sabotaged)
    with pytest.raises(OSError, match="processes died"):
        do(Train, text, tokens=640, batch_tokens=64, processes=2, **tiny)
