"""Skipping, resuming, protecting and committing a step's artifact."""

import errno
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from kit import command, kept_texts, prose, write_jsonl

from endonym import Dedup, Ingest, Split, UserError, run
from endonym.corpus.dedup import find_duplicates
from endonym.data import corpus_writer
from endonym.pipeline.job import Job

TEXTS = [prose(n % 70) for n in range(100)]


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "in" / "text.jsonl", TEXTS)


def test_content_and_settings_count_but_paths_and_workers_do_not(source, tmp_path):
    out = tmp_path / "out"
    assert not run(Dedup(corpus=source.parent), out).skipped
    moved = shutil.copytree(source.parent, tmp_path / "elsewhere")
    assert run(Dedup(corpus=moved, workers=1, threshold=0.72), out).skipped
    assert not run(Dedup(corpus=moved, threshold=0.8), out).skipped
    write_jsonl(moved / "text.jsonl", ["new"])
    assert kept_texts(run(Dedup(corpus=moved, threshold=0.8), out)) == ["new"]


def test_replacing_removes_old_outputs_and_keeps_the_users_files(source, tmp_path, small_shards):
    out = run(Ingest(corpus=source), tmp_path / "out").path
    for name in ("notes.txt", "README.md"):
        (out / name).write_text("mine")
    assert run(Ingest(corpus=source), out).skipped
    run(Ingest(corpus=write_jsonl(source, ["new"])), out)
    assert kept_texts(out) == ["new"]
    assert [path.read_text() for path in (out / "notes.txt", *out.glob("README.md.*"))] == [
        "mine"
    ] * 2


def test_a_failed_run_or_a_foreign_work_folder_does_not_make_a_folder_ours(source, tmp_path):
    with pytest.raises(UserError, match="holds no documents"):
        run(Ingest(corpus=write_jsonl(tmp_path / "empty.jsonl", [])), tmp_path / "a")
    for path in (tmp_path / "a/README.md", tmp_path / "b/.work/notes.txt"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    for name in "ab":
        with pytest.raises(UserError, match="left alone"):
            run(Ingest(corpus=source), tmp_path / name)


def test_a_foreign_folder_an_input_and_another_kind_are_left_alone(source, tmp_path):
    (source.parent / "manifest.json").write_text('{"name": "theirs"}')
    with pytest.raises(UserError, match="left alone"):
        run(Ingest(corpus=source), source.parent, overwrite=True)
    assert {path.name for path in source.parent.iterdir()} == {"text.jsonl", "manifest.json"}
    corpus = run(Ingest(corpus=source), tmp_path / "out")
    with pytest.raises(UserError, match="both an input and the output"):
        run(Dedup(corpus=corpus), corpus, overwrite=True)
    with pytest.raises(UserError, match="result of 'ingest'"):
        run(Dedup(corpus=source), corpus)


def test_an_output_inside_the_input_folder_is_not_read_back(source):
    run(Ingest(corpus=source.parent), source.parent / "work" / "out")
    assert run(Ingest(corpus=source.parent), source.parent / "work" / "out").skipped


@pytest.mark.parametrize("damage", [lambda data: data[:-10], lambda data: data[::-1]])
def test_a_damaged_artifact_is_refused_then_made_again(source, tmp_path, damage):
    corpus = run(Ingest(corpus=source), tmp_path / "corpus")
    shard = next(corpus.path.glob("data/*"))
    shard.write_bytes(damage(shard.read_bytes()))
    os.utime(shard, (time.time() + 1,) * 2)
    with pytest.raises(UserError, match="cut off or changed"):
        run(Dedup(corpus=corpus), tmp_path / "unique")
    assert not run(Ingest(corpus=source), corpus).skipped
    assert kept_texts(corpus) == TEXTS


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
def test_resuming_redoes_only_what_is_missing(source, tmp_path, small_shards, monkeypatch, failure):
    step, out = Dedup(corpus=source, workers=1), tmp_path / "out"
    uninterrupted = run(step, tmp_path / "uninterrupted")

    def store(table, path, real=corpus_writer.store):
        real(table, path)
        if path.name == "00003.parquet":
            path.write_bytes(b"PAR1")
            raise failure

    with monkeypatch.context() as patch:
        patch.setattr(corpus_writer, "store", store)
        with pytest.raises(type(failure)):
            run(step, out)
    assert not (out / "manifest.json").exists()
    with pytest.raises(UserError, match="unfinished"):
        run(Split(corpus=out), tmp_path / "split")

    next(out.rglob("2.shingles")).write_bytes(b"cut")
    sketched, sketch = [], find_duplicates._sketch
    monkeypatch.setattr(
        find_duplicates, "_sketch", lambda *task: sketched.append(task) or sketch(*task)
    )
    assert run(step, out).manifest.outputs == uninterrupted.manifest.outputs
    assert len(sketched) == 1
    assert not (out / ".work").exists()


def test_a_commit_cut_at_any_move_is_finished_by_the_next_run(source, tmp_path, monkeypatch):
    old, new = Dedup(corpus=write_jsonl(tmp_path / "old.jsonl", ["old"])), Dedup(corpus=source)
    replace = Path.replace
    for cut in range(1, 7):
        out, moves = run(old, tmp_path / str(cut)).path, iter(range(1, 99))

        def failing(path, target, moves=moves, cut=cut):
            if path.name[:6] != ".00000" and next(moves) == cut:
                raise KeyboardInterrupt
            return replace(path, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", failing)
            run(new, out)
        assert not (out / "manifest.json").exists() or kept_texts(out) == ["old"]
        assert kept_texts(run(new, out)) == TEXTS[:70]


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("sent", ["SIGINT", "SIGKILL"])
def test_a_killed_command_resumes(source, tmp_path, sent):
    arguments = [sys.executable, "-m", "endonym", "dedup", source, "--out", out := tmp_path / "out"]
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        # When the tests run as a shell's background job, their children would ignore SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not list(out.glob(".work/scratch/receipts-1/0")):
            time.sleep(0.005)
        process.send_signal(getattr(signal, sent))
        assert "Traceback" not in process.stderr.read()
    assert process.returncode
    assert "Resuming" in command("dedup", source, "--out", out).stderr
    assert kept_texts(out) == TEXTS[:70]


INTERRUPTED_IN_A_FINALIZER = """
import signal, time, weakref
from endonym import cli

def app(arguments):
    weakref.finalize(set(), signal.default_int_handler, signal.SIGINT, None)
    time.sleep(10)

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.build_app = lambda: app
cli.main([])
"""


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_ctrl_c_during_a_finalizer_still_stops_the_command():
    arguments = [sys.executable, "-c", INTERRUPTED_IN_A_FINALIZER]
    ended = subprocess.run(arguments, capture_output=True, text=True)
    assert ended.returncode == 130 and "Traceback" not in ended.stderr


def test_two_at_once_do_the_work_once(source, tmp_path):
    arguments = [sys.executable, "-m", "endonym", "dedup", source, "--out", tmp_path / "out"]
    processes = [subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted("skipped" in process.communicate()[0] for process in processes) == [False, True]
    assert [process.returncode for process in processes] == [0, 0]


def test_the_summary_names_a_source_that_lost_over_half(do):
    rows = [{"text": prose(n), "source": "news"} for n in range(5)]
    rows += [{"text": prose(n), "source": "mirror"} for n in range(3, 6)]
    assert do(Dedup, rows).manifest.warnings == ["Sources that lost over half: mirror (2 of 3)."]


def test_a_newer_format_is_refused(do):
    corpus = do(Ingest, ["a"])
    path = corpus / "manifest.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(UserError, match="Upgrade"):
        do(Dedup, corpus)


def test_a_training_runs_input_is_kept_under_its_recorded_version(source, tmp_path):
    class NextVersion(Dedup):
        version = Dedup.version + 1
        threshold: float = 0.9

    run(Dedup(corpus=source), out := tmp_path / "out")
    run(Dedup(corpus=source, threshold=0.8), strict := tmp_path / "strict")
    for folder, settings in ((out, {}), (strict, {"threshold": 0.8})):
        assert run(NextVersion(corpus=source, **settings), folder, dependent_runs=["model"]).skipped
    with pytest.raises(UserError, match="trained again"):
        run(NextVersion(corpus=source, threshold=0.8), out, dependent_runs=["model"])
    assert not run(NextVersion(corpus=source), out).skipped


def test_a_trained_model_is_kept_under_its_recorded_version(source, tmp_path):
    class Protected(Ingest):
        protected = True

    class NextVersion(Protected):
        version = Ingest.version + 1

    run(Protected(corpus=source), out := tmp_path / "out")
    assert run(NextVersion(corpus=source), out).skipped
    assert not run(NextVersion(corpus=source), out, overwrite=True).skipped


def test_a_receipt_that_names_a_missing_class_is_ignored(tmp_path):
    def run_job():
        job = Job({}, *[tmp_path] * 5, workers=1, memory=0, cluster=None)
        return job.map("Adding", sum, [([1, 2],)])

    assert run_job() == [3]
    (receipt,) = tmp_path.glob("receipts-1/*")
    for pickled in (b"cendonym.gone\nThing\n.", b"cendonym\nGone\n."):
        receipt.write_bytes(pickle.dumps((str(receipt), {}, pickled)))
        assert run_job() == [3]
