"""The model under test, here or on a server."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from endonym.data.conversations import Prompt, Reply
from endonym.endpoint.settings import Address
from endonym.evaluate.steps import Eval
from endonym.pipeline.cache import Cache
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.progress import Advance

if TYPE_CHECKING:
    from endonym.endpoint.asking import Account
    from endonym.endpoint.server import Server
    from endonym.model.score import Scorer

MAX_CONTEXT = 8192

Answering = Callable[[Sequence[Prompt], Advance], list[Reply]]


class Subject(NamedTuple):
    name: str
    digest: str
    is_chat: bool
    replies: Answering
    scorer: Scorer | None = None
    dtype: str | None = None
    context: int | None = None


def servers_of(step: Eval) -> tuple[Server | None, Server | None]:
    """The model's and the judge's."""
    if not step.is_served() and not step.judge:
        return None, None
    from endonym.endpoint.server import Server

    return (
        Server(Address.of(step.model), step.key_variable) if step.is_served() else None,
        Server(Address.of(step.judge), step.judge_key_variable) if step.judge else None,
    )


@contextmanager
def subjects(step: Eval, job: Job) -> Iterator[tuple[Subject, Subject | None, Account | None]]:
    """The model, the judge, and the account of what servers were asked."""
    servers = servers_of(step)
    with ExitStack() as stack:
        account, model, judge = None, None, None
        if any(servers):
            from endonym.endpoint.asking import Account

            account = Account(step, stack.enter_context(closing(Cache(job.cache))))
            model, judge = (_served(step, one, account) if one else None for one in servers)
        yield model or stack.enter_context(_loaded(step, job)), judge, account


def _served(step: Eval, server: Server, account: Account) -> Subject:
    replies = partial(account.replies, server)
    return Subject(server.model, server.identity, step.format != "base", replies)


@contextmanager
def _loaded(step: Eval, job: Job) -> Iterator[Subject]:
    """What it has scored or written stays in the scratch folder, for a run that resumes."""
    import torch

    from endonym.model.chat import Format
    from endonym.model.device import has_fast_bfloat16, pick_device
    from endonym.model.generate import Writer
    from endonym.model.load import context_of, ends_of, load_model, load_vocabulary
    from endonym.model.prepare import for_inference
    from endonym.model.score import Scorer

    (source,), device = job.sources["model"], pick_device(job.workers)
    half = device.type == "cuda" and has_fast_bfloat16(device)
    dtype = step.dtype if step.dtype != "auto" else "bfloat16" if half else "float32"
    vocabulary = load_vocabulary(source)
    model = load_model(source, getattr(torch, dtype))
    limit = context_of(model) or MAX_CONTEXT
    if (context := step.context or min(limit, MAX_CONTEXT)) > limit:
        raise UserError(f"{source.name} reads {limit:,} tokens at most. Lower --context.")
    form = Format(vocabulary, ends_of(model))
    if step.format == "chat" and not form.has_template:
        raise UserError(f"{source.name} has no chat template. Use --format base.")
    is_chat = form.is_chat if step.format == "auto" else step.format == "chat"
    try:
        with closing(Cache(job.scratch / f"{dtype}.sqlite")) as cache:
            network = for_inference(model, device)
            replies = Writer(network, form, context, cache).replies
            scorer = Scorer(network, vocabulary, context, cache)
            yield Subject(source.name, source.digest, is_chat, replies, scorer, dtype, context)
    except FloatingPointError:
        raise UserError(f"{source.name} gives no finite score in {dtype}.") from None
    except torch.OutOfMemoryError:
        raise UserError(
            f"{source.name} does not fit the GPU in {dtype} with a context of {context:,}. "
            "Lower --context, or end whatever else is using the GPU."
        ) from None
