"""`ftpo`: trains on mined loops, and then sees whether the model still loops on other prompts."""

import numpy as np

from endonym.data.composition import Origin
from endonym.data.corpus import GENERATED
from endonym.data.jsonl_io import read_lines
from endonym.model.inference.session import opened
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import Source
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.bin_packing import Example, store
from endonym.train.data.text_dataset import UNTRAINED
from endonym.train.engine.setup import Preparation, shares_table
from endonym.train.ftpo.mine_loops import CHECKS, replies_to
from endonym.train.kernels.lora import empty_adapter
from endonym.train.objectives.ftpo import Preferences
from endonym.train.steps import Ftpo

_ROWS_A_STEP = 8
_MORE = "Mine more prompts, or if most replies loop, adapt longer."


def ftpo(step: Ftpo, job: Job) -> Outcome:
    (mined,) = job.sources["loops"]
    if not mined.manifest or mined.manifest.kind != "loops":
        raise UserError(f"{mined.name} is not a result of `endonym loops`.")
    ready = Preparation(step.model_copy(update={"processes": 1}), job)
    if next(r for r in mined.manifest.inputs if r.field == "model").digest != ready.origin.digest:
        raise UserError(f"{mined.name} was mined from another model than {ready.origin.name}.")
    outcome = _train(ready, step, mined, mined.manifest.licenses)
    _check(outcome, job, mined, mined.manifest.settings["max_tokens"])
    loops = outcome.results["loops"]
    if loops["after"] >= loops["before"]:  # a few rows can teach a loop of their own
        empty_adapter(job.out, ready.origin)
        outcome.tables, outcome.results["validation"] = outcome.tables[:1], {}
        outcome.summary += "; so the adapter was emptied"
        outcome.warnings = [f"FTPO did not lessen loops, so the model is left as it was. {_MORE}"]
    elif 2 * loops["after"] > loops["before"]:
        outcome.warnings.append(f"Loops were not halved. {_MORE}")
    return outcome


def _train(ready: Preparation, step: Ftpo, mined: Source, licenses: list[str]) -> Outcome:
    rows = list(read_lines(mined.path / GENERATED))
    chosen = Ragged(
        np.concatenate([row["chosen"] for row in rows]),
        offsets_of(np.array([len(row["chosen"]) for row in rows])),
    )
    preferences = Preferences(np.array([row["rejected"] for row in rows]), chosen, step.stop_at)
    context = min(ready.step.context, -(-max(len(row["context"]) for row in rows) // 64) * 64)

    def example(number: int) -> Example:
        inputs = np.array(rows[number]["context"][-context:])
        targets = np.append(np.full(len(inputs) - 1, UNTRAINED), number)
        return Example(inputs, targets, preferences.counts(number, ready.sizes.vocab_size))

    examples = store(map(example, range(len(rows))), context, ready.job.place("examples") / "pairs")
    packed = len(examples.counts)
    batch = step.batch_tokens or context * max(1, round(_ROWS_A_STEP * packed / len(rows)))
    ready.step = ready.step.model_copy(update={"context": context, "batch_tokens": batch})
    count = max(1, round(step.epochs * packed))
    table = shares_table(["loops"], [packed * context], [count * context])
    ready.composition.add(Origin.of_loops(mined, ready.origin.name), len(rows))
    outcome = ready.train([examples], np.array([[count]]), table, licenses, preferences=preferences)
    outcome.tables[0] = shares_table(["loops"], [packed * context], [outcome.results["tokens"]])
    return outcome


def _check(outcome: Outcome, job: Job, mined: Source, max_tokens: int) -> None:
    """Of the adapter as it was saved."""
    before = list(read_lines(mined.path / CHECKS))
    with opened(Source("", job.out, {}, ""), job.workers, job.place("check")) as session:
        replies = replies_to([one["prompt"] for one in before], session.writer, max_tokens)
    after, size = [reply.measures() for reply in replies], len(before)
    outcome.summary += f"; on {size:,} unseen prompts"
    for key, words in {"loops": "greedy loops", "repetitive": "repetitive replies"}.items():
        if key in before[0]:  # version 1 of `loops` measured only loops
            then, now = (sum(one[key] for one in some) for some in (before, after))
            outcome.results[key] = {"prompts": size, "before": then, "after": now}
            outcome.summary += f", {words} went from {then / size:.0%} to {now / size:.0%}"
