"""The `rehearse` step: have a model generate English, to replay while it learns a new language.

Replaying such text reduces catastrophic forgetting when no real English is at hand.
"""

import tomllib
from importlib.resources import files
from itertools import cycle, islice, product
from random import Random
from typing import NamedTuple

import pyarrow as pa

from endonym.checks.loops import (
    MIN_LOOP_CHARS,
    STRUCTURED_LOOP_THRESHOLD,
    find_loop,
    has_approximate_loop,
)
from endonym.data.conversations import Prompt, Reply, Sampling, single_turn_chat
from endonym.data.corpus import GENERATED_ROWS_FILE
from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.data.jsonl_io import write_json_lines
from endonym.data.shards import store
from endonym.model.inference.session import open_session
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.progress import progress
from endonym.train.steps import Rehearse

_SAMPLING = Sampling(0.8, 0.95)  # Temperature and top-p.


class _Request(NamedTuple):
    """A chat model is given the `text`. A base model continues the `topic` instead."""

    text: str
    topic: str


def rehearse(step: Rehearse, job: Job) -> StepResult:
    """Generate replies, and save them both as a corpus and as conversations.

    A reply that was cut off is kept as text only. As a conversation, it would teach the model not
    to stop.
    """
    (source,) = job.sources["model"]
    requests = _sample_requests(step)
    with open_session(source, job.workers, job.scratch) as session:
        is_chat = session.generator.renderer.is_chat
        prompts = [_prompt(step, n, request, is_chat) for n, request in enumerate(requests)]
        with progress("Generating", len(prompts)) as advance:
            replies = session.generator.generate_replies(prompts, advance)

    documents, chats, rejected = [], [], []
    for index, (request, prompt, reply) in enumerate(zip(requests, prompts, replies, strict=True)):
        common = {"id": str(index), "source": source.name, "language": "eng"}
        if not reply.text or _has_loop(reply):
            reason = "loop" if reply.text else "empty"
            rejected.append(common | {"reason": reason, "evidence": {"text": reply.text}})
            continue
        documents.append(common | {"text": f"{prompt.text} {reply.text}".strip()})
        if is_chat and not reply.cut_off:
            chats.append(common | {"kind": "replay", **single_turn_chat(request.text, reply.text)})
    chats = chats[: step.conversations]
    if not documents:
        raise UserError(
            f"Every reply from {source.name} was empty or repeated itself in a loop. "
            "Use real English text for replay instead."
        )
    store(pa.Table.from_pylist(documents, DOCUMENT_SCHEMA), job.out / "text/data/00000.parquet")
    write_json_lines(job.out / GENERATED_ROWS_FILE, chats)
    write_json_lines(job.out / "rejected.jsonl", rejected)
    return StepResult(
        summary=f"{source.name} wrote {len(documents):,} texts, of which {len(chats):,} are kept "
        f"as conversations; {len(rejected):,} were empty or looped",
    )


def _has_loop(reply: Reply) -> bool:
    """Return whether the reply repeats itself, exactly or with small changes."""
    return len(reply.text) >= MIN_LOOP_CHARS and (
        bool(find_loop(reply.text))
        or has_approximate_loop(reply.text, STRUCTURED_LOOP_THRESHOLD, reply.cut_off)
    )


def _prompt(step: Rehearse, index: int, request: _Request, is_chat: bool) -> Prompt:
    prompt = Prompt(max_tokens=step.max_tokens, sampling=_SAMPLING, seed=step.seed * 10**9 + index)
    if is_chat:
        return prompt._replace(messages=[{"role": "user", "content": request.text}])
    return prompt._replace(text=request.topic.capitalize())


def _sample_requests(step: Rehearse) -> list[_Request]:
    """Shuffle every pairing of a template with a topic, and repeat them if more are needed."""
    lists = tomllib.loads((files(__package__) / "self_replay.toml").read_text("utf-8"))
    topics = " ".join(lists["topics"].split()).split(", ")
    requests = [
        _Request(template.format(topic), topic)
        for template, topic in product(lists["requests"], topics)
    ]
    return list(islice(cycle(Random(step.seed).sample(requests, len(requests))), step.count))
