"""What the runner does when a user, or a crash, changes its inputs or outputs."""

import os

import pytest
from kit import kept, kept_texts, write_jsonl

from endonym import Audit, Dedup, Ingest, Train, UserError, run


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "text.jsonl", ["Bore da", "Nos da"])


def ingest_with(side_effect, kind=Ingest):
    """Return a step class that calls `side_effect(job, work)` after its inputs are hashed."""

    class WithSideEffect(kind):
        def run(self, job):
            return side_effect(job, lambda: kind.run(self, job))

    return WithSideEffect


def test_each_edit_of_an_output_is_kept_and_the_user_is_told_where(source, tmp_path, capsys):
    sheet = run(Audit(corpus=source), out := tmp_path / "out") / "datasheet.md"
    written = sheet.read_text()
    for number, edit in enumerate([written + "my notes", written.swapcase()], 1):
        sheet.write_text(edit)
        os.utime(sheet, (0, 0))  # A copy from another machine can have any date.
        run(Audit(corpus=source, ngram=5 + number), out)
        assert (backup := out / f"edited/{number}/datasheet.md").read_text() == edit
        assert str(backup) in capsys.readouterr().err
    run(Audit(corpus=source), out)
    assert not (out / "edited/3").exists()


@pytest.mark.parametrize("put_back", [False, True])
def test_a_result_is_not_saved_if_its_input_changed_meanwhile(source, tmp_path, put_back):
    original = source.read_bytes()

    def change(job, work):
        write_jsonl(source, ["Hwyl"])
        result = work()
        if put_back:
            source.write_bytes(original)
        return result

    with pytest.raises(UserError, match=r"text\.jsonl changed while 'ingest' was running"):
        run(ingest_with(change)(corpus=source), tmp_path / "out")
    source.write_bytes(original)
    assert kept_texts(run(Ingest(corpus=source), tmp_path / "out")) == ["Bore da", "Nos da"]


def test_work_on_a_changed_input_is_not_resumed_after_a_kill(source, tmp_path):
    original = source.read_bytes()

    def change_and_die(job, work):
        write_jsonl(source, ["Hwyl"])
        work()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(ingest_with(change_and_die)(corpus=source), tmp_path / "out")
    source.write_bytes(original)
    assert kept_texts(run(Ingest(corpus=source), tmp_path / "out")) == ["Bore da", "Nos da"]


def test_a_training_run_survives_an_input_that_was_only_touched(source, tmp_path):
    class Protected(Ingest):
        protected = True

    def touch(job, work):
        os.utime(source, (1, 1))
        return work()

    assert run(ingest_with(touch, Protected)(corpus=source), tmp_path / "out").manifest


def test_a_renamed_file_gives_its_new_name_to_its_documents(source, tmp_path):
    run(Ingest(corpus=source), out := tmp_path / "out")
    renamed = source.rename(tmp_path / "news.jsonl")
    assert {row["source"] for row in kept(run(Ingest(corpus=renamed), out))} == {"news"}
    assert run(Ingest(corpus=renamed), out).skipped
    assert run(Ingest(corpus=renamed.rename(source)), out, dependent_runs=["model"]).skipped


@pytest.mark.parametrize("size", [0, 200])
def test_a_cut_off_manifest_is_named_and_its_folder_is_not_read_as_files(source, tmp_path, size):
    corpus = run(Ingest(corpus=source), tmp_path / "corpus")
    os.truncate(corpus / "manifest.json", size)
    for step, out in ((Dedup(corpus=corpus), tmp_path / "unique"), (Ingest(corpus=source), corpus)):
        with pytest.raises(UserError, match=r"manifest\.json is cut off"):
            run(step, out)


def test_a_name_that_starts_with_a_tilde_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "~nobody-here.jsonl", ["Bore da"])
    assert kept_texts(run(Ingest(corpus="~nobody-here.jsonl"), "~out")) == ["Bore da"]
    with pytest.raises(UserError, match="not valid UTF-8"):
        run(Ingest(corpus="~nobody-here.jsonl"), os.fsdecode(b"out\xff"))


def test_training_reads_a_file_whose_name_starts_with_a_tilde(text, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~nobody-here.jsonl").write_bytes(text.read_bytes())
    model = run(Train(corpus="~nobody-here.jsonl", tokens=64, **tiny), "model")
    assert model.manifest.inputs[0].name == "~nobody-here.jsonl"
