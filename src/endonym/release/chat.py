"""`chat`: a conversation in the terminal, with a folder, a GGUF file or a server."""

import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from endonym.client.openai_client import Server
from endonym.client.settings import Address, is_address
from endonym.data.conversations import Message, Prompt, Reply, Sampling
from endonym.model.gguf.llama_cpp import gguf_in, serving, with_history
from endonym.pipeline.errors import UserError
from endonym.pipeline.manifest import Manifest
from endonym.pipeline.progress import say, unseen
from endonym.pipeline.sources import find_source
from endonym.pipeline.step import Role
from endonym.pipeline.workers import usable_cores

_CONTEXT = 4096
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def talk(
    model: str, system: str | None, sampling: Sampling, max_tokens: int, key_variable: str | None
) -> None:
    """Each line of standard input is a turn. A base model goes on with it instead."""
    with _answering(model, key_variable) as (answer, is_chat, normal_form):

        def normalised(text: str) -> str:
            return unicodedata.normalize(normal_form, text) if normal_form else text

        opening: list[Message] = (
            [{"role": "system", "content": normalised(system)}] if system else []
        )
        say("Type a line and press Enter. /new starts again, and Ctrl-D ends.")
        messages = list(opening)
        for turn, line in enumerate(map(normalised, _lines())):
            if line == "/new":
                messages = list(opening)
                continue
            messages.append({"role": "user", "content": line})
            asked = Prompt(messages) if is_chat else Prompt(text=line)
            reply = answer(asked._replace(max_tokens=max_tokens, sampling=sampling, seed=turn))
            messages.append({"role": "assistant", "content": reply.text})
            print(_CONTROLS.sub("", reply.text), flush=True)
            if reply.cut_off or reply.shortened:
                say("(cut off at --max-tokens)" if reply.cut_off else "(the start no longer fits)")


def _lines() -> Iterator[str]:
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        yield from [line] if line else []


@contextmanager
def _answering(
    model: str, key_variable: str | None
) -> Iterator[tuple[Callable[[Prompt], Reply], bool, Any]]:
    """Give the answering function, whether it is a chat model, and the Unicode form it needs."""
    normal_form = None
    with ExitStack() as stack:
        scratch, is_chat = Path(stack.enter_context(tempfile.TemporaryDirectory())), True
        if not is_address(model):
            source = find_source(model, Role.MODEL)
            if not (file := gguf_in(source)):
                from endonym.model.inference.session import opened

                writer = stack.enter_context(opened(source, usable_cores(), scratch)).writer
                yield lambda prompt: writer.replies([prompt], unseen)[0], writer.form.is_chat, None
                return
            model = stack.enter_context(serving(file, _CONTEXT, usable_cores(), scratch / "log", 1))
            export = with_history(source).manifest
            is_chat = _is_chat(file, export)
            normal_form = export.results.get("normal_form") if export else None
        try:
            server = Server(Address.of(model), key_variable)
        except ValueError as error:
            raise UserError(str(error)) from None
        yield lambda prompt: server.answer(prompt).reply, is_chat, normal_form


def _is_chat(file: Path, export: Manifest | None) -> bool:
    """A base may ship a template. Of a file alone, nothing more can be told without torch."""
    if export and "is_chat" in export.results:
        return bool(export.results["is_chat"])
    with file.open("rb") as opened:
        return b"tokenizer.chat_template" in opened.read(2**26)  # where the keys are
