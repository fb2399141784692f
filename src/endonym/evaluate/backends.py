"""Opens the model under evaluation: a transformers model, a GGUF file or a server."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from endonym.client.settings import ServerAddress
from endonym.data.conversations import Prompt, Reply
from endonym.evaluate.steps import Eval
from endonym.model.gguf.llama_cpp import find_gguf, llama_cpp_has_gpu, serve_gguf
from endonym.pipeline.cache import Cache
from endonym.pipeline.environment import release_memory
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import ProgressCallback

if TYPE_CHECKING:
    from endonym.client.openai_client import OpenAIClient
    from endonym.client.scheduler import RequestScheduler
    from endonym.model.chat.renderer import ChatRenderer
    from endonym.model.inference.score import Scorer

_DEFAULT_GGUF_CONTEXT = 4096

GenerateFn = Callable[[Sequence[Prompt], ProgressCallback], list[Reply]]
"""Generates a reply to each prompt, and reports its progress."""


class EvalModel(NamedTuple):
    """The one interface through which tasks use a model or a judge, whatever its backend."""

    name: str
    digest: str
    is_chat: bool
    generate: GenerateFn
    load_scorer: Callable[[], Scorer] | None = None
    """Returns the object that computes log-likelihoods. A server has none.

    It is a function so that a GGUF file is loaded into torch only if a task needs that.
    """
    dtype: str | None = None
    context: int | None = None
    quantization: Callable[[bool], str | None] = lambda _: None
    """Returns the format that the weights were quantised to on loading, if any. Its argument says
    whether they generated replies, which for a GGUF file is not done with the scorer's weights."""


def create_clients(step: Eval) -> tuple[OpenAIClient | None, OpenAIClient | None]:
    """Return the API clients of the model and of the judge. Each is None if it is not a server."""
    if not step.servers():
        return None, None
    from endonym.client.openai_client import OpenAIClient

    clients = [OpenAIClient(*endpoint) for endpoint in step.servers()]
    return clients[0] if step.is_served() else None, clients[-1] if step.judge else None


@contextmanager
def open_models(
    step: Eval, job: Job
) -> Iterator[tuple[EvalModel, EvalModel | None, RequestScheduler | None]]:
    """Yield the model, the judge, and the scheduler of their API usage if either is a server."""
    model_client, judge_client = create_clients(step)
    with ExitStack() as stack:
        scheduler, model, judge = None, None, None
        if model_client or judge_client:
            from endonym.client.scheduler import RequestScheduler

            scheduler = RequestScheduler(step, stack.enter_context(closing(Cache(job.cache))))
            model = _server_model(step, model_client, scheduler) if model_client else None
            judge = _server_model(step, judge_client, scheduler) if judge_client else None
        if not model:
            (source,) = job.sources["model"]
            open_local = _open_gguf_model if find_gguf(source) else _open_transformers_model
            model = stack.enter_context(open_local(step, job))
        yield model, judge, scheduler


def _server_model(step: Eval, client: OpenAIClient, scheduler: RequestScheduler) -> EvalModel:
    generate = partial(scheduler.replies, client)
    return EvalModel(client.model, client.identity, step.format != "base", generate)


@contextmanager
def _open_transformers_model(step: Eval, job: Job) -> Iterator[EvalModel]:
    from endonym.model.inference.session import open_session

    (source,) = job.sources["model"]
    settings = job.workers, job.scratch, step.dtype, step.context, step.quantize
    with open_session(source, *settings) as session:
        generator = session.generator
        yield EvalModel(
            name=source.name,
            digest=source.digest,
            is_chat=_uses_chat_format(step, generator.renderer, source.name),
            generate=generator.generate_replies,
            load_scorer=lambda: session.scorer,
            dtype=session.dtype,
            context=generator.context,
            quantization=lambda _: session.quantization,
        )


@contextmanager
def _open_gguf_model(step: Eval, job: Job) -> Iterator[EvalModel]:
    """Serve a GGUF file with llama.cpp, for generation.

    llama.cpp's server cannot give the log-likelihood of a text. For that, torch loads the same
    file, and its token ids and probabilities are checked against llama.cpp's. If only torch can
    use the GPU, it generates the replies too, since llama.cpp may take hours on a CPU.
    """
    from endonym.client.openai_client import OpenAIClient
    from endonym.client.scheduler import RequestScheduler
    from endonym.model.chat.renderer import ChatRenderer
    from endonym.model.gguf.parity import TRICKY_TEXTS, check_probabilities, check_token_ids
    from endonym.model.inference.session import InferenceSession, open_session
    from endonym.model.load import load_stop_token_ids, load_tokenizer

    (source,) = job.sources["model"]
    file, tokenizer = find_gguf(source), load_tokenizer(source)
    assert file
    with ExitStack() as stack:
        context, log = step.context or _DEFAULT_GGUF_CONTEXT, job.scratch / "server.log"
        url = stack.enter_context(serve_gguf(file, context, job.workers, log))
        client = OpenAIClient(ServerAddress.parse(url), None)
        client.identity = source.digest  # The port changes with each run, so it cannot key a cache.
        scheduler = RequestScheduler(
            step, stack.enter_context(closing(Cache(job.scratch / "replies.sqlite")))
        )

        @cache
        def load_session() -> InferenceSession:
            check_token_ids(url, tokenizer, TRICKY_TEXTS)
            settings = job.workers, job.scratch, step.dtype, step.context, step.quantize
            session = stack.enter_context(open_session(source, *settings, _gpu_share()))
            check_probabilities(url, session.scorer.model, tokenizer)
            return session

        def load_scorer() -> Scorer:
            return load_session().scorer

        def quantization(has_replies: bool) -> str | None:
            return None if has_replies else load_session().quantization

        renderer = ChatRenderer(tokenizer, load_stop_token_ids(source))
        is_chat = _uses_chat_format(step, renderer, file.name)
        generate: GenerateFn = partial(scheduler.replies, client)
        if _only_torch_has_gpu():
            with suppress(UserError):  # llama.cpp runs files that torch cannot load.
                session = load_session()
                if not session.quantization:  # Quantising again would change the weights.
                    generate = session.generator._replace(renderer=renderer).generate_replies
        yield EvalModel(
            file.name, source.digest, is_chat, generate, load_scorer, quantization=quantization
        )


def _only_torch_has_gpu() -> bool:
    from endonym.model.device import device_kind

    return device_kind() == "cuda" and not llama_cpp_has_gpu()


def _gpu_share() -> float:
    """Return the fraction of the GPU's memory that llama.cpp's server has left for torch."""
    from endonym.model.device import device_kind
    from endonym.model.memory import gpu_memory, spare_gpu_memory

    release_memory()
    return spare_gpu_memory() / gpu_memory() if device_kind() == "cuda" else 1


def _uses_chat_format(step: Eval, renderer: ChatRenderer, name: str) -> bool:
    if step.format == "chat" and not renderer.has_template:
        raise UserError(f"{name} has no chat template. Use --format base.")
    return renderer.is_chat if step.format == "auto" else step.format == "chat"
