"""`rehearse`: English that the base itself writes, to be replayed as it learns another language."""

import tomllib
from importlib.resources import files
from itertools import cycle, islice, product
from random import Random

import pyarrow as pa

from endonym.checks.loops import MOSTLY, SHORTEST_LOOP, find_loop, has_varied_loop
from endonym.data.conversations import Prompt, Reply, Sampling, exchange
from endonym.data.corpus import GENERATED
from endonym.data.documents import SCHEMA
from endonym.data.jsonl_io import write_lines
from endonym.data.shards import store
from endonym.model.inference.session import opened
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import progress
from endonym.train.steps import Rehearse

_SAMPLING = Sampling(0.8, 0.95)


def rehearse(step: Rehearse, job: Job) -> Outcome:
    """A reply that is cut off serves as text. As a conversation it would teach not to stop."""
    (source,) = job.sources["model"]
    asked = _requests(step)
    with opened(source, job.workers, job.scratch) as session:
        is_chat = session.writer.form.is_chat
        prompts = [_prompt(step, n, *pair, is_chat) for n, pair in enumerate(asked)]
        with progress("Writing", len(prompts)) as advance:
            replies = session.writer.replies(prompts, advance)

    documents, chats, rejected = [], [], []
    for number, ((request, _), prompt, reply) in enumerate(
        zip(asked, prompts, replies, strict=True)
    ):
        about = {"id": str(number), "source": source.name, "language": "eng"}
        if not reply.text or _loops(reply):
            reason = "loop" if reply.text else "empty"
            rejected.append(about | {"reason": reason, "evidence": {"text": reply.text}})
            continue
        documents.append(about | {"text": f"{prompt.text} {reply.text}".strip()})
        if is_chat and not reply.cut_off:
            chats.append(about | {"kind": "replay", **exchange(request, reply.text)})
    chats = chats[: step.conversations]
    if not documents:
        raise UserError(f"All that {source.name} wrote is empty or loops. Replay real English.")
    store(pa.Table.from_pylist(documents, SCHEMA), job.out / "text/data/00000.parquet")
    write_lines(job.out / GENERATED, chats)
    write_lines(job.out / "rejected.jsonl", rejected)
    return Outcome(
        summary=f"{source.name} wrote {len(documents):,} texts, of which {len(chats):,} are kept "
        f"as conversations; {len(rejected):,} were empty or looped",
    )


def _loops(reply: Reply) -> bool:
    """Exactly, or with small changes."""
    return len(reply.text) >= SHORTEST_LOOP and (
        bool(find_loop(reply.text)) or has_varied_loop(reply.text, MOSTLY, reply.cut_off)
    )


def _prompt(step: Rehearse, number: int, request: str, topic: str, is_chat: bool) -> Prompt:
    blank = Prompt(max_tokens=step.max_tokens, sampling=_SAMPLING, seed=step.seed * 10**9 + number)
    if is_chat:
        return blank._replace(messages=[{"role": "user", "content": request}])
    return blank._replace(text=topic.capitalize())


def _requests(step: Rehearse) -> list[tuple[str, str]]:
    """Each with its topic."""
    lists = tomllib.loads((files(__package__) / "self_replay.toml").read_text("utf-8"))
    topics = " ".join(lists["topics"].split()).split(", ")
    pairs = [
        (request.format(topic), topic) for request, topic in product(lists["requests"], topics)
    ]
    return list(islice(cycle(Random(step.seed).sample(pairs, len(pairs))), step.count))
