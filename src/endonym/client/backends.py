"""Open whatever runs a `ChatModel`: our inference engine, llama-server or the user's server."""

import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from endonym.client.openai_client import OpenAIClient
from endonym.client.settings import ServerAddress, is_server_address
from endonym.data.conversations import Prompt, Reply
from endonym.data.model_languages import ModelLanguages, model_languages
from endonym.data.pairs import ENGLISH
from endonym.model.gguf.header import GgufHeader
from endonym.model.gguf.llama_cpp import find_gguf, serve_gguf, server_slots, with_export_manifest
from endonym.pipeline.environment import how_to_install, is_installed
from endonym.pipeline.errors import UserError
from endonym.pipeline.sources import Source, find_source
from endonym.pipeline.step import Role
from endonym.text.languages import language_code

_GGUF_CONTEXT = 4096

StreamFunction = Callable[[Prompt, bool], Generator[str, None, Reply]]


class Backend(NamedTuple):
    """A loaded model or a server, ready to generate replies."""

    name: str
    stream: StreamFunction
    """Takes a prompt, and whether it may be truncated. Yields text, and returns the reply."""
    languages: ModelLanguages = ModelLanguages()
    is_chat: bool = True
    has_template: bool = True
    normal_form: Any = None
    """The Unicode normal form, such as "NFC", that prompts must be converted to, if any."""


def open_backend(
    model: str,
    workers: int,
    concurrency: int,
    key_variable: str | None,
    gpu_share: float,
    stack: ExitStack,
) -> Backend:
    """Connect to a server, start llama-server, or load a model with torch. `stack` closes it."""
    if is_server_address(model):
        return Backend(*_connect(model, key_variable))
    source = find_source(model, Role.MODEL, hashed=False)
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if source.manifest and source.manifest.kind == "export" and source.path.is_dir():
        first_file = source.path / source.manifest.results["files"][0]["file"]
        source = find_source(str(first_file), Role.MODEL, hashed=False)
    if file := find_gguf(source):
        header = GgufHeader(file)
        slots = server_slots(header, _GGUF_CONTEXT, concurrency)
        url = stack.enter_context(serve_gguf(file, _GGUF_CONTEXT, workers, scratch / "log", slots))
        return _gguf_backend(with_export_manifest(source), header, _connect(url, None)[1])
    if not is_installed("train"):
        raise UserError(how_to_install("chat", "train"))
    from endonym.model.inference.session import open_session  # these import torch
    from endonym.model.inference.streaming import StreamingGenerator

    session = stack.enter_context(open_session(source, workers, scratch, gpu_share=gpu_share))
    generator = StreamingGenerator(session, source.name, workers)
    renderer = session.generator.renderer
    stack.callback(generator.close)
    languages = model_languages(source)
    return Backend(
        source.name, generator.stream, languages, renderer.is_chat, renderer.has_template
    )


def _connect(address: str, key_variable: str | None) -> tuple[str, StreamFunction]:
    """Return the name of a server's model, and the function that streams its replies."""
    try:
        client = OpenAIClient(ServerAddress.parse(address), key_variable)
    except ValueError as error:
        raise UserError(str(error)) from None
    return client.name, lambda prompt, _: client.stream(prompt)


def _gguf_backend(source: Source, header: GgufHeader, stream: StreamFunction) -> Backend:
    """Describe a GGUF file by its export's manifest, or else by its metadata.

    A base model may ship a chat template too, so the template is the weaker evidence.
    """
    results = source.manifest.results if source.manifest else {}
    has_template = "tokenizer.chat_template" in header.metadata
    return Backend(
        source.name.removesuffix(".gguf"),
        stream,
        model_languages(source) if source.manifest else _stated_languages(header),
        results.get("is_chat", has_template),
        has_template,
        results.get("normal_form"),
    )


def _stated_languages(header: GgufHeader) -> ModelLanguages:
    """Return the file's language, if it names one besides English. A base lists many."""
    codes = set()
    for tag in header.metadata.get("general.languages", ()):
        with suppress(ValueError):
            codes.add(language_code(tag))
    codes.discard(ENGLISH)
    return ModelLanguages(tuple(codes) if len(codes) == 1 else ())
