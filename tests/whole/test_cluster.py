"""The corpus steps write the same bytes with one worker, several processes or a Dask cluster."""

import os
import random
import threading
import time

import numpy as np
import pytest
from kit import prose, write_jsonl
from samples import ENGLISH, WELSH

from endonym import Dedup, UserError, run, run_recipe
from endonym.data.grouping import SpillConfig, find_repeated_keys

RECIPE = """
[steps]
text = {use = "ingest", corpus = "text.jsonl"}
open = {use = "gate", corpus = "@text"}
allowed = {use = "remove", corpus = "@open", url = "3.example.org"}
good = {use = "filter", corpus = "@allowed", language = "cym"}
unique = {use = "dedup", corpus = "@good"}
bare = {use = "boilerplate", corpus = "@unique"}
masked = {use = "redact", corpus = "@bare"}
clean = {use = "decontaminate", corpus = "@masked", against = "bench.jsonl"}
split = {use = "split", corpus = "@clean"}
audit = {use = "audit", corpus = ["@split/train", "@split/test"], against = "bench.jsonl"}
"""


def welsh(seed):
    return " ".join(random.Random(seed).sample(" ".join(WELSH).split(), 40))


@pytest.fixture
def recipe(tmp_path, small_shards):
    texts = [
        f"{welsh(n % 110)} a{n % 110}@example.org\n{WELSH[0]}\n{ENGLISH[n % 3]}" for n in range(130)
    ]
    write_jsonl(
        tmp_path / "text.jsonl",
        [{"text": t, "url": f"{n % 20}.example.org"} for n, t in enumerate(texts)],
    )
    write_jsonl(tmp_path / "bench.jsonl", [welsh(5)])
    (path := tmp_path / "recipe.toml").write_text(RECIPE)
    return path


def outputs(artifacts):
    return {name: artifact.manifest.outputs for name, artifact in artifacts.items()}


def run_with_one_worker(recipe, out):
    names = [line.split()[0] for line in RECIPE.splitlines()[2:]]
    return run_recipe(recipe, out, overrides=[f"{name}.workers=1" for name in names])


def test_processes_give_the_same_bytes(recipe, tmp_path):
    serial = run_with_one_worker(recipe, tmp_path / "one")
    assert all(serial[name].manifest.documents.dropped for name in ("allowed", "unique", "clean"))
    parallel = run_recipe(recipe, tmp_path / "several", overrides=["good.workers=3"])
    assert outputs(parallel) == outputs(serial)


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(recipe, tmp_path):
    distributed = pytest.importorskip("distributed")
    psutil = pytest.importorskip("psutil")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "n_workers": 2,
        "threads_per_worker": 1,
    }
    with distributed.LocalCluster(**options) as cluster, cluster.get_client() as client:
        address, pid = next(iter(client.run(os.getpid).items()))
        running_tasks = []

        def kill_in_mid_filter():
            while not list(tmp_path.glob("many/good/.work/out/data/*.parquet")):
                time.sleep(0.002)
            running_tasks.extend(cluster.scheduler.workers[address].processing)
            psutil.Process(pid).kill()

        threading.Thread(target=kill_in_mid_filter, daemon=True).start()
        clustered = run_recipe(recipe, tmp_path / "many", scheduler=cluster.scheduler_address)
        assert running_tasks and pid not in client.run(os.getpid).values()
    assert outputs(clustered) == outputs(run_with_one_worker(recipe, tmp_path / "one"))


def test_a_bad_scheduler_address_is_a_user_error(tmp_path):
    pytest.importorskip("distributed")
    step = Dedup(corpus=write_jsonl(tmp_path / "a.jsonl", [prose(1)]), scheduler="nonsense://x")
    with pytest.raises(UserError, match="No Dask scheduler"):
        run(step, tmp_path / "out")


def test_grouping_spills_to_disk_above_its_memory_limit(tmp_path):
    """Ten million keys and their positions take 160 MB, and DuckDB is limited to 64 MB."""
    keys = np.arange(10**7, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys[-1000:] = keys[:1000]
    later, firsts = find_repeated_keys(
        np.array_split(keys, 100), len(keys), SpillConfig(64_000_000, tmp_path)
    )
    assert sorted(later - firsts) == [10**7 - 1000] * 1000
