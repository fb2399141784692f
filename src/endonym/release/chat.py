"""The `chat` command: a conversation in the terminal, with a folder, a GGUF file or a server."""

import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from endonym.client.openai_client import OpenAIClient
from endonym.client.settings import ServerAddress, is_server_address
from endonym.data.conversations import Message, Prompt, Reply, Sampling
from endonym.model.gguf.llama_cpp import find_gguf, serve_gguf, with_export_manifest
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Manifest
from endonym.pipeline.progress import no_progress, print_status
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.pipeline.workers import usable_cores

_CONTEXT_TOKENS = 4096
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""These are removed from replies, so that a model cannot send escape codes to the terminal."""


class _ChatBackend(NamedTuple):
    """A loaded model or a server, ready to generate replies."""

    generate: Callable[[Prompt], Reply]
    is_chat: bool
    normal_form: Any = None
    """The Unicode normal form, such as "NFC", that prompts must be converted to, if any."""

    def normalize(self, text: str) -> str:
        return unicodedata.normalize(self.normal_form, text) if self.normal_form else text


def run_chat(
    model: str, system: str | None, sampling: Sampling, max_tokens: int, key_variable: str | None
) -> None:
    """Reply to each line of standard input as a turn. A base model continues the line instead."""
    with _open_backend(model, key_variable) as backend:
        initial: list[Message] = (
            [{"role": "system", "content": backend.normalize(system)}] if system else []
        )
        print_status("Type a line and press Enter. /new starts a new chat, and Ctrl-D quits.")
        messages = list(initial)
        for turn, line in enumerate(map(backend.normalize, _input_lines())):
            if line == "/new":
                messages = list(initial)
                continue
            messages.append({"role": "user", "content": line})
            prompt = Prompt(messages) if backend.is_chat else Prompt(text=line)
            prompt = prompt._replace(max_tokens=max_tokens, sampling=sampling, seed=turn)
            reply = backend.generate(prompt)
            messages.append({"role": "assistant", "content": reply.text})
            print(_CONTROL_CHARACTERS.sub("", reply.text), flush=True)
            if reply.cut_off:
                print_status("(The reply was cut off at --max-tokens.)")
            elif reply.shortened:
                print_status("(The start of the chat no longer fits in the model's context.)")


def _input_lines() -> Iterator[str]:
    """Yield the lines of standard input that are not blank."""
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if line:
            yield line


@contextmanager
def _open_backend(model: str, key_variable: str | None) -> Iterator[_ChatBackend]:
    """Connect to a server, start llama-server for a GGUF file, or load a model with torch."""
    if is_server_address(model):
        yield _ChatBackend(_connect(model, key_variable), is_chat=True)
        return
    source = find_source(model, Role.MODEL)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if file := find_gguf(source):
            server = serve_gguf(file, _CONTEXT_TOKENS, usable_cores(), scratch / "log", 1)
            url = stack.enter_context(server)
            export = with_export_manifest(source).manifest
            normal_form = export.results.get("normal_form") if export else None
            yield _ChatBackend(_connect(url, key_variable), _is_chat(file, export), normal_form)
        else:
            from endonym.model.inference.session import open_session

            generator = stack.enter_context(open_session(source, usable_cores(), scratch)).generator

            def generate(prompt: Prompt) -> Reply:
                return generator.generate_replies([prompt], no_progress)[0]

            yield _ChatBackend(generate, generator.renderer.is_chat)


def _connect(address: str, key_variable: str | None) -> Callable[[Prompt], Reply]:
    try:
        client = OpenAIClient(ServerAddress.parse(address), key_variable)
    except ValueError as error:
        raise UserError(str(error)) from None
    return lambda prompt: client.complete_blocking(prompt).reply


def _is_chat(file: Path, export: Manifest | None) -> bool:
    """Return whether a GGUF file holds a chat model.

    A base model may ship a chat template too, so the export's manifest is trusted first. Without
    one, and without torch, the template is the only evidence.
    """
    if export and "is_chat" in export.results:
        return bool(export.results["is_chat"])
    with file.open("rb") as handle:
        return b"tokenizer.chat_template" in handle.read(2**26)  # The metadata is at the start.
