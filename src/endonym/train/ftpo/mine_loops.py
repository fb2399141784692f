"""`loops`: where a model's own replies start to repeat, and what it could have written instead."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from endonym.checks.benchmarks import Benchmarks, contaminated
from endonym.checks.loops import Loop, find_loop, is_repetitive
from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import chat_of, is_chat
from endonym.data.conversations import Prompt
from endonym.data.corpus import GENERATED
from endonym.data.jsonl_io import write_lines
from endonym.model.chat.renderer import Format
from endonym.model.inference.generate import Writer
from endonym.model.inference.prefix_tree import last_states
from endonym.model.inference.sampling import Draft
from endonym.model.inference.session import opened
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import progress
from endonym.text.batching import by_size
from endonym.train.ftpo.preference_pairs import Turning, alternatives, second_copy, thinned
from endonym.train.steps import MineLoops

CHECKS = "check.jsonl"
_ALTERNATIVES, _AT_ONCE = 20, 256
_HELD, _MOST_HELD = 0.2, 200


class Written(NamedTuple):
    """A greedy reply, up to where it is seen to loop."""

    prompt: Prompt
    tokens: list[int]
    text: str
    loop: Loop | None

    def measures(self) -> dict[str, bool]:
        return {"loops": bool(self.loop), "repetitive": is_repetitive(self.text)}


def mine(step: MineLoops, job: Job) -> Outcome:
    """A fifth of the prompts are never mined, so that `ftpo` can check on them."""
    asked = _prompts(step, job)
    held = max(1, min(round(_HELD * len(asked)), _MOST_HELD))
    (source,) = job.sources["model"]
    with opened(source, job.workers, job.scratch) as session:
        replies = replies_to(asked, session.writer, step.max_tokens)
        found = list(_turnings(session.writer, replies[held:]))
    looping = sum(bool(reply.loop) for reply in replies)
    if not (rows := thinned(found, Random(step.seed))):
        raise UserError(
            f"{looping:,} of {len(replies):,} replies loop, and none gives a row. "
            "Give more prompts, or leave FTPO out."
        )
    write_lines(job.out / GENERATED, [row._asdict() for row in rows])
    checks = zip(asked[:held], replies, strict=False)
    write_lines(job.out / CHECKS, [{"prompt": one, **reply.measures()} for one, reply in checks])
    return Outcome(
        summary=f"{looping / len(replies):.0%} of {len(replies):,} greedy replies loop; "
        f"{len(found):,} give a row, of which {len(rows):,} are kept; "
        f"{held:,} prompts are held out for the check",
        results={"loop_rate": looping / len(replies), "rows": len(rows)},
        licenses=sorted(
            {n for s in job.sources["prompts"] if s.manifest for n in s.manifest.licenses}
        ),
    )


def replies_to(asked: list[str], writer: Writer, max_tokens: int) -> list[Written]:
    form = writer.form
    prompts = [_prompt_for(text, form, max_tokens) for text in asked]
    with progress("Writing", len(prompts)) as advance:
        written = writer._replace(until_a_loop=True).tokens(prompts, advance)
    texts = list(map(form.decode, written))
    return list(map(Written, prompts, written, texts, map(find_loop, texts)))


def _prompt_for(text: str, form: Format, max_tokens: int) -> Prompt:
    if form.is_chat:
        return Prompt([{"role": "user", "content": text}], max_tokens=max_tokens)
    return Prompt(text=text, max_tokens=max_tokens)


def _prompts(step: MineLoops, job: Job) -> list[str]:
    found: dict[str, str] = {}
    for place, fields in (row for source in job.sources["prompts"] for row in read_rows(source)):
        try:
            turns = chat_of(fields)["messages"] if is_chat(fields) else []
        except ValueError as error:
            raise UserError(f"{place}: {error}.") from None
        said = (turn["content"] for turn in turns if turn["role"] == "user")
        text = next(said, None) or next(
            filter(None, map(fields.get, ("prompt", "question", "text"))), None
        )
        if not isinstance(text, str):
            raise UserError(f"{place} has no prompt, question, text or user's turn.")
        found[digest([step.seed, text.strip()])] = text.strip()
    texts = [found[lot] for lot in sorted(found)]
    if against := job.sources["against"]:
        Benchmarks(against, 8, (), index := job.place("benchmarks"))
        drops = contaminated(pa.chunked_array([texts], pa.large_string()), index, 8)[0]
        texts = list(np.delete(np.array(texts, object), [drop.row for drop in drops]))
    if len(texts) < 2:
        raise UserError(f"There are {len(texts)} distinct prompts to use. Give some hundreds.")
    return texts[: step.limit]


def _turnings(writer: Writer, replies: list[Written]) -> Iterator[Turning]:
    """Of those loops at whose second copy the model had another token to write."""
    form, network = writer.form, writer.network

    def as_read(prompt: Prompt) -> list[int]:
        return list(Draft(prompt, form.encode([prompt])[0], form, writer.context).ids.tolist())

    places = [
        (as_read(reply.prompt) + reply.tokens[:at], reply.tokens[at])
        for reply in replies
        if reply.loop and (at := second_copy(form, reply.tokens, reply.loop)) is not None
    ]
    with progress("Finding other tokens", len(places)) as advance:
        for some in by_size(places, lambda _: 1, _AT_ONCE):
            with torch.inference_mode():
                hidden = last_states(network, [np.array(context) for context, _ in some])
                scores, tokens = network.logits(hidden).float().topk(_ALTERNATIVES)
            best = map(dict, map(zip, tokens.tolist(), scores.tolist()))
            for (context, rejected), logits in zip(some, best, strict=True):
                if chosen := alternatives(form, rejected, logits):
                    yield Turning(context, rejected, chosen)
            advance(len(some))
