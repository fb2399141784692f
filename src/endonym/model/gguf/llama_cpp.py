"""Find GGUF files, run llama.cpp's programs, and serve one file with `llama-server`."""

import json
import re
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

from endonym.model.gguf.header import GgufHeader
from endonym.pipeline.errors import UserError
from endonym.pipeline.folder import ArtifactFolder
from endonym.pipeline.sources import Source

TRANSFORMERS_FOLDER = "transformers"
"""The folder beside exported GGUF files that holds the original model's tokenizer and config."""
_INSTALL_HINT = (
    "Install llama.cpp and put it on the PATH: `conda install -c conda-forge llama.cpp`, "
    "`brew install llama.cpp`, or a release from github.com/ggml-org/llama.cpp."
)
_NO_PROXY_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_MAX_KV_BYTES = 2**31
"""llama-server allocates every slot's KV cache at the start, so a large model gets fewer slots."""


def with_export_manifest(model: Source) -> Source:
    """Attach the manifest of `export` to a GGUF file that is still in that step's folder."""
    manifest = (
        ArtifactFolder(model.path.parent).manifest() if model.path.suffix == ".gguf" else None
    )
    if not manifest or model.path.name not in manifest.outputs:
        return model
    return replace(model, artifact=model.path.parent, manifest=manifest)


def find_gguf(source: Source) -> Path | None:
    """Return the GGUF file that the source is or holds, or None. Several files are an error."""
    paths = [Path(str(path)) for name, path in source.files.items() if name.endswith(".gguf")]
    if len(paths) > 1:
        raise UserError(f"{source.name} holds several GGUF files. Name one, as in {paths[0]}.")
    return paths[0] if paths else None


def missing_llama_programs(*programs: str) -> list[str]:
    """Return one message on how to install the programs that are not on the PATH, or `[]`."""
    missing = [name for name in programs if not shutil.which(name)]
    return [f"This needs {', '.join(missing)}. {_INSTALL_HINT}"] if missing else []


def run_program(
    *command: object, name: str = "", folder: Path | None = None, may_fail: bool = False
) -> str:
    """Run a command in `folder`, and return its standard output and error together.

    If it fails, raise a `UserError` with `name` and the last lines of output, unless `may_fail`.
    """
    process = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
    )
    output = process.stdout.decode(errors="replace")
    if process.returncode and not may_fail:
        raise UserError(f"{name or command[0]} failed:\n{_last_lines(output)}")
    return output


def llama_cpp_has_gpu() -> bool:
    """Return whether llama.cpp lists a GPU, such as `CUDA0` or `Vulkan0`. A CPU build has none."""
    devices = run_program("llama-server", "--list-devices", may_fail=True)
    return bool(re.search(r"(?m)^ +[A-Za-z]+\d+: ", devices))


def server_slots(header: GgufHeader, context: int, concurrency: int) -> int:
    """Return how many requests llama-server should batch. It queues any others."""

    def size(key: str, default: int = 1) -> int:
        value = header.metadata.get(f"{header.architecture}.{key}", default)
        return max(1, *value) if isinstance(value, list) else max(1, value)  # a list is by layer

    heads = size("attention.head_count")
    head_dim = size("attention.key_length", size("embedding_length") // heads)
    elements = 2 * size("block_count") * size("attention.head_count_kv", heads) * head_dim
    slot_bytes = 2 * elements * context  # in float16
    return max(1, min(concurrency, _MAX_KV_BYTES // slot_bytes))


@contextmanager
def serve_gguf(file: Path, context: int, workers: int, log: Path, slots: int = 4) -> Iterator[str]:
    """Run `llama-server` on 127.0.0.1, and yield its URL once the model is loaded.

    It handles `slots` requests at a time, each with `context` tokens, on `workers` threads.
    """
    if messages := missing_llama_programs("llama-server"):
        raise UserError(messages[0])
    with socket.socket() as probe:  # let the system choose a free port
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --jinja -c {context * slots} -np {slots} -t {workers}"
    )
    alias = file.name.replace(",", "_")  # --alias takes a comma-separated list
    command = ["llama-server", "-m", str(file), "--alias", alias, *options.split()]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as server,
    ):
        try:
            url = f"http://127.0.0.1:{port}"
            while not _is_healthy(url):
                if server.poll() is not None:
                    log_tail = _last_lines(log.read_text(errors="replace"))
                    raise UserError(f"llama-server cannot load {file}:\n{log_tail}")
                time.sleep(0.05)
            yield url
        finally:
            server.kill()


def post_json(url: str, route: str, **body: Any) -> Any:
    """Send a JSON request to the local server, never through a proxy, and return its reply."""
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(url + route, json.dumps(body).encode(), headers)
    with _NO_PROXY_OPENER.open(request) as response:
        return json.load(response)


def _is_healthy(url: str) -> bool:
    with suppress(OSError), _NO_PROXY_OPENER.open(f"{url}/health"):
        return True
    return False


def _last_lines(output: str) -> str:
    return "\n".join(f"  {line[:300]}" for line in output.strip().splitlines()[-6:])
