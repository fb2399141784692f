"""The model under test, here or on a server."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from endonym.client.settings import Address
from endonym.data.conversations import Prompt, Reply
from endonym.evaluate.steps import Eval
from endonym.model.gguf.llama_cpp import gguf_in, serving
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import Advance

if TYPE_CHECKING:
    from endonym.client.openai_client import Server
    from endonym.client.scheduler import Account
    from endonym.model.chat.renderer import Format
    from endonym.model.inference.score import Scorer

_SERVED_CONTEXT = 4096

Answering = Callable[[Sequence[Prompt], Advance], list[Reply]]


class Subject(NamedTuple):
    name: str
    digest: str
    is_chat: bool
    replies: Answering
    scorer: Callable[[], Scorer] | None = None
    """A GGUF file is loaded for scoring only when that is asked for."""
    dtype: str | None = None
    context: int | None = None


def servers_of(step: Eval) -> tuple[Server | None, Server | None]:
    """The model's and the judge's."""
    if not step.servers():
        return None, None
    from endonym.client.openai_client import Server

    found = [Server(*one) for one in step.servers()]
    return found[0] if step.is_served() else None, found[-1] if step.judge else None


@contextmanager
def subjects(step: Eval, job: Job) -> Iterator[tuple[Subject, Subject | None, Account | None]]:
    """The model, the judge, and the account of what servers were asked."""
    servers = servers_of(step)
    with ExitStack() as stack:
        account, model, judge = None, None, None
        if any(servers):
            from endonym.client.scheduler import Account

            account = Account(step, stack.enter_context(closing(Cache(job.cache))))
            model, judge = (_served(step, one, account) if one else None for one in servers)
        if not model:
            (source,) = job.sources["model"]
            model = stack.enter_context((_quantised if gguf_in(source) else _loaded)(step, job))
        yield model, judge, account


def _served(step: Eval, server: Server, account: Account) -> Subject:
    replies = partial(account.replies, server)
    return Subject(server.model, server.identity, step.format != "base", replies)


@contextmanager
def _loaded(step: Eval, job: Job) -> Iterator[Subject]:
    from endonym.model.inference.session import opened

    (source,) = job.sources["model"]
    with opened(source, job.workers, job.scratch, step.dtype, step.context) as session:
        writer = session.writer
        about = source.name, source.digest, _is_chat(step, writer.form, source.name)
        yield Subject(*about, writer.replies, lambda: session.scorer, session.dtype, writer.context)


@contextmanager
def _quantised(step: Eval, job: Job) -> Iterator[Subject]:
    """llama.cpp writes the replies. It gives no likelihoods, so torch works those out."""
    from endonym.client.openai_client import Server
    from endonym.client.scheduler import Account
    from endonym.model.chat.renderer import Format
    from endonym.model.gguf.parity import TRICKY, check_chances, check_ids
    from endonym.model.inference.session import opened
    from endonym.model.load import ends_in, load_vocabulary

    (source,) = job.sources["model"]
    file, vocabulary = gguf_in(source), load_vocabulary(source)
    assert file
    with ExitStack() as stack:
        context, log = step.context or _SERVED_CONTEXT, job.scratch / "server.log"
        url = stack.enter_context(serving(file, context, job.workers, log))
        server = Server(Address.of(url), None)
        server.identity = source.digest  # its port is another each time
        account = Account(step, stack.enter_context(closing(Cache(job.scratch / "replies.sqlite"))))

        @cache
        def scorer() -> Scorer:
            check_ids(url, vocabulary, TRICKY)
            settings = job.workers, job.scratch, step.dtype, step.context
            found = stack.enter_context(opened(source, *settings)).scorer
            check_chances(url, found.network, vocabulary)
            return found

        is_chat = _is_chat(step, Format(vocabulary, ends_in(source)), file.name)
        yield Subject(file.name, source.digest, is_chat, partial(account.replies, server), scorer)


def _is_chat(step: Eval, form: Format, name: str) -> bool:
    if step.format == "chat" and not form.has_template:
        raise UserError(f"{name} has no chat template. Use --format base.")
    return form.is_chat if step.format == "auto" else step.format == "chat"
