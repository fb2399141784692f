"""`loops`: where a model's own replies start to repeat, and what it could have written instead."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from random import Random
from statistics import median
from typing import Any
from unicodedata import category

import numpy as np
import pyarrow as pa
import torch

from endonym.checks.benchmarks import Benchmarks, contaminated
from endonym.checks.loops import Loop, find_loop
from endonym.data.chats import chat_of, is_chat
from endonym.data.conversations import Prompt
from endonym.data.corpus import GENERATED
from endonym.data.items import read_rows
from endonym.data.lines import write_lines
from endonym.model.chat import Format
from endonym.model.drafts import Draft
from endonym.model.generate import Writer
from endonym.model.session import opened
from endonym.pipeline.digests import digest
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import progress
from endonym.train.steps import MineLoops

Row = dict[str, Any]
_ALTERNATIVES, _TEMPERATURE, _LEAST = 20, 0.1, 0.01
_MOST_KEPT = 0.7
_HELD, _MOST_HELD = 0.2, 200


def mine(step: MineLoops, job: Job) -> Outcome:
    """A fifth of the prompts are never mined, so that `ftpo` can check on them."""
    asked = _prompts(step, job)
    held = max(1, min(round(_HELD * len(asked)), _MOST_HELD))
    (source,) = job.sources["model"]
    with opened(source, job.workers, job.scratch) as session:
        writer = session.writer._replace(until_a_loop=True)
        prompts = [prompt_for(one, writer.form, step.max_tokens) for one in asked]
        with progress("Writing", len(prompts)) as advance:
            written = writer.tokens(prompts, advance)
        loops = [find_loop(writer.form.decode(tokens)) for tokens in written]
        cases = list(zip(prompts, written, loops, strict=True))[held:]
        with progress("Finding other tokens", len(cases)) as advance:
            found = []
            for prompt, tokens, loop in cases:
                found += list(_row(writer, prompt, tokens, loop)) if loop else []
                advance()
    if not (rows := thinned(found, Random(step.seed))):
        raise UserError(
            f"{sum(map(bool, loops)):,} of {len(loops):,} replies loop, and none gives a row. "
            "Give more prompts, or leave FTPO out."
        )
    write_lines(job.out / GENERATED, rows)
    checks = zip(asked[:held], loops, strict=False)
    write_lines(
        job.out / "check.jsonl", [{"prompt": one, "loops": bool(loop)} for one, loop in checks]
    )
    rate = float(np.mean([bool(loop) for loop in loops]))
    return Outcome(
        summary=f"{rate:.0%} of {len(loops):,} greedy replies loop; {len(found):,} give a row, of "
        f"which {len(rows):,} are kept; {held:,} prompts are held out for the check",
        results={"loop_rate": rate, "rows": len(rows)},
        licenses=sorted(
            {n for s in job.sources["prompts"] if s.manifest for n in s.manifest.licenses}
        ),
    )


def prompt_for(text: str, form: Format, max_tokens: int) -> Prompt:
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


def _row(writer: Writer, prompt: Prompt, tokens: list[int], loop: Loop) -> Iterator[Row]:
    """As ids: where a letter takes several tokens, the place may lie inside one."""
    form, network = writer.form, writer.network
    if (at := second_copy(form, tokens, loop)) is None:
        return
    asked = Draft(prompt, form.encode([prompt])[0], form, writer.context).ids
    context, rejected = [*asked.tolist(), *tokens[:at]], tokens[at]
    with torch.inference_mode():
        logits = network.logits(network.hidden(network.tensor([context]))[0, -1:])[0].float()
    scores, likeliest = (part.tolist() for part in logits.topk(_ALTERNATIVES))
    if chosen := alternatives(form, rejected, dict(zip(likeliest, scores, strict=True))):
        yield {"context": context, "rejected": rejected, "chosen": chosen}


def second_copy(form: Format, tokens: list[int], loop: Loop) -> int | None:
    """The token that opens its first word. To reject the middle of one would teach misspelling."""
    text, start = form.decode(tokens), loop.start + loop.unit
    letters = [n for n in range(start, start + loop.unit) if text[n].isalnum()]
    openings = (n for n in letters if category(text[n - 1])[0] not in "LMN")
    start = next(openings, letters[0] if letters else start)

    def written(count: int) -> int:
        """A letter that is begun counts."""
        so_far = form.decode(tokens[:count])
        return len(so_far.rstrip("\ufffd")) + so_far.endswith("\ufffd")

    at = bisect_right(range(len(tokens) + 1), start, key=written) - 1
    return at if at < len(tokens) else None


def alternatives(form: Format, rejected: int, logits: dict[int, float]) -> list[int]:
    """Those that a temperature of 0.1 leaves within a hundredth of the best other token."""
    word = form.decode([rejected]).strip().casefold()

    def is_other(token: int) -> bool:
        text = form.decode([token]).strip().casefold()
        is_variant = text == word and "\ufffd" not in text
        return token != rejected and bool(text) and not is_variant

    others = {token: logit for token, logit in logits.items() if is_other(token)}
    least = max(others.values(), default=0) + _TEMPERATURE * np.log(_LEAST)
    return [token for token, logit in others.items() if logit >= least]


def thinned(rows: list[Row], chance: Random) -> list[Row]:
    """Frequent tokens, on either side, lose rows, so that no word is simply banned or favoured."""
    if not rows:
        return []
    rejected = Counter(row["rejected"] for row in rows)
    chosen = Counter(token for row in rows for token in row["chosen"])
    usual_rejected, usual_chosen = median(rejected.values()), median(chosen.values())

    def lot(row: Row) -> float:
        weight = min(1, usual_rejected / rejected[row["rejected"]]) ** 0.3
        weight *= np.mean([min(1, usual_chosen / chosen[token]) ** 0.5 for token in row["chosen"]])
        return float(chance.random() ** (1 / weight))

    return sorted(rows, key=lot, reverse=True)[: max(1, int(_MOST_KEPT * len(rows)))]
