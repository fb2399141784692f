"""llama.cpp's programs, and its server for one GGUF file."""

import json
import shutil
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import Folder
from endonym.pipeline.sources import Source

BESIDE = "transformers"
"""The folder beside exported files that holds the original's tokenizer and settings."""
_INSTALL = (
    "Install llama.cpp and put it on the PATH: `conda install -c conda-forge llama.cpp`, "
    "`brew install llama.cpp`, or a release from github.com/ggml-org/llama.cpp."
)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def with_history(model: Source) -> Source:
    """A GGUF file that still lies in its export has that step's manifest."""
    beside = Folder(model.path.parent).manifest() if model.path.suffix == ".gguf" else None
    if not beside or model.path.name not in beside.outputs:
        return model
    return replace(model, artifact=model.path.parent, manifest=beside)


def gguf_in(source: Source) -> Path | None:
    """The file, if the source is one or holds only one."""
    found = [Path(str(path)) for name, path in source.files.items() if name.endswith(".gguf")]
    if len(found) > 1:
        raise UserError(f"{source.name} holds several GGUF files. Name one, as in {found[0]}.")
    return found[0] if found else None


def lacking(*programs: str) -> list[str]:
    """How to get those that are not on the PATH."""
    missing = [name for name in programs if not shutil.which(name)]
    return [f"This needs {', '.join(missing)}. {_INSTALL}"] if missing else []


def run_program(
    *line: object, name: str = "", folder: Path | None = None, may_fail: bool = False
) -> str:
    """All that it printed."""
    done = subprocess.run(
        list(map(str, line)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
    )
    said = done.stdout.decode(errors="replace")
    if done.returncode and not may_fail:
        raise UserError(f"{name or line[0]} failed:\n{_last_lines(said)}")
    return said


@contextmanager
def serving(file: Path, context: int, workers: int, log: Path, slots: int = 4) -> Iterator[str]:
    """A server on this machine alone. It gives its address."""
    for remedy in lacking("llama-server"):
        raise UserError(remedy)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --jinja -c {context * slots} -np {slots} -t {workers}"
    )
    alias = file.name.replace(",", "_")  # the option is a list
    line = ["llama-server", "-m", str(file), "--alias", alias, *options.split()]
    with (
        log.open("wb") as output,
        subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as child,
    ):
        try:
            url = f"http://127.0.0.1:{port}"
            while not _is_up(url):
                if child.poll() is not None:
                    said = _last_lines(log.read_text(errors="replace"))
                    raise UserError(f"llama-server cannot load {file}:\n{said}")
                time.sleep(0.05)
            yield url
        finally:
            child.kill()


def post(url: str, route: str, **body: Any) -> Any:
    headers = {"content-type": "application/json"}
    with _DIRECT.open(
        urllib.request.Request(url + route, json.dumps(body).encode(), headers)
    ) as reply:
        return json.load(reply)


def _is_up(url: str) -> bool:
    with suppress(OSError), _DIRECT.open(f"{url}/health"):
        return True
    return False


def _last_lines(said: str) -> str:
    return "\n".join(f"  {line[:300]}" for line in said.strip().splitlines()[-6:])
