"""The Colab notebook runs as it is shipped, loses its machine during training, and resumes.

A folder stands in for Drive, and a small module for `google.colab`.
"""

import os
import re
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from kit import needs_llama, sentences, write_jsonl
from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError

from endonym.model.gguf.reader import GgufFile

pytestmark = needs_llama
NOTEBOOK = Path(__file__).parents[2] / "notebooks/colab.ipynb"
DRIVE_MODULE = """
import os
def mount(path):
    os.symlink(os.environ["TEST_DRIVE"], path)
def flush_and_unmount():
    pass
"""


@pytest.fixture
def my_drive(tmp_path, monkeypatch):
    (tmp_path / "modules/google/colab").mkdir(parents=True)
    (tmp_path / "modules/google/colab/drive.py").write_text(DRIVE_MODULE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"), prepend=os.pathsep)
    monkeypatch.setenv("TEST_DRIVE", str(tmp_path / "drive"))
    (tmp_path / "drive/MyDrive/My texts").mkdir(parents=True)
    return tmp_path / "drive/MyDrive"


def new_machine(content, form):
    """Fill in the notebook's form, and return a client for it on an empty disk."""
    shutil.rmtree(content, ignore_errors=True)
    content.mkdir()
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (cell,) = (cell for cell in notebook.cells if cell.id == "settings")
    for name, value in form.items():
        cell.source, count = re.subn(rf"(?m)^{name} = \S+", f"{name} = {value!r}", cell.source)
        assert count == 1
    return NotebookClient(notebook, timeout=None, resources={"metadata": {"path": content}})


def kill_after_a_checkpoint(kernel, backup, has_ended):
    """Kill the kernel and its programs. A second archive shows that the first is complete."""
    while len(list(backup.glob("adapted.step-*.tar"))) < 2:
        if has_ended.wait(0.02):
            return
    for process in [kernel, *kernel.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_from_a_language_to_a_gguf_file_with_a_disconnect(roomy, my_drive, tmp_path):
    texts = (" ".join(sentences(5 * n + i, 1).capitalize() for i in range(5)) for n in range(350))
    rows = [{"text": text, "license": "CC0-1.0"} for text in texts]
    write_jsonl(my_drive / "My texts/text.jsonl", rows)
    form = {"LANGUAGE": "Ladin", "TEXT_FOLDER": "My texts", "BASE_MODEL": str(roomy.path)}
    form |= {"HOURS": 0.001, "SAVE_EVERY_MINUTES": 0.002, "WITHOUT_GPU": True}
    project, content = my_drive / "endonym-projects/first", tmp_path / "content"
    recipe, has_ended = project / "recipe.toml", threading.Event()

    def before_cell(cell, cell_index):
        if cell.id == "train":  # A user may edit the recipe on Drive.
            length = "tokens = 30720\nbatch_tokens = 512\ncheckpoint_every = 5\nworkers = 1"
            text = re.sub(r"(?m)^batch_tokens = .*\n", "", recipe.read_text())
            recipe.write_text(re.sub(r"(?m)^(tokens|epochs) = .*", length, text))
            arguments = psutil.Process(first.km.provisioner.pid), project / "backup", has_ended
            threading.Thread(target=kill_after_a_checkpoint, args=arguments).start()

    first = new_machine(content, form)
    first.on_cell_start = before_cell
    try:
        with pytest.raises(DeadKernelError):
            first.execute()
    finally:
        has_ended.set()
    edited = recipe.read_text()
    saved = {path: path.stat().st_mtime_ns for path in project.glob("backup/rehearsed.*.tar")}
    assert saved and not (project / "model").exists()

    cells = new_machine(content, form).execute().cells
    printed = "".join(output.text for cell in cells for output in cell.get("outputs", ()))
    assert re.search(r"Resuming from step [1-9]\d* of 60 steps", printed)
    assert recipe.read_text() == edited
    assert "rehearsed (unchanged, skipped)" in printed
    assert all(path.stat().st_mtime_ns == time for path, time in saved.items())
    (gguf,) = project.glob("model/*.gguf")
    assert GgufFile(gguf).architecture == "qwen3"
    assert "Did it learn anything" in (project / "report.html").read_text("utf-8")
    archived = [path.name.split(".")[0] for path in (project / "backup").iterdir()]
    assert archived.count("adapted") == 1 and not {"merged", "gguf"} & set(archived)
