"""`ftpo`: trains on mined loops, and then sees whether the model still loops on other prompts."""

import numpy as np

from endonym.checks.loops import find_loop
from endonym.data.corpus import GENERATED
from endonym.data.lines import read_lines
from endonym.model.session import opened
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.progress import progress
from endonym.pipeline.sources import Source
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.examples import Example, store
from endonym.train.mining import prompt_for
from endonym.train.preferences import Preferences
from endonym.train.preparation import Preparation, shares_table
from endonym.train.steps import Ftpo
from endonym.train.streams import UNTRAINED

_ROWS_A_STEP = 16


def ftpo(step: Ftpo, job: Job) -> Outcome:
    (mined,) = job.sources["loops"]
    if not mined.manifest or mined.manifest.kind != "loops":
        raise UserError(f"{mined.name} is not a result of `endonym loops`.")
    ready = Preparation(step.model_copy(update={"processes": 1}), job)
    if next(r for r in mined.manifest.inputs if r.field == "model").digest != ready.origin.digest:
        raise UserError(f"{mined.name} was mined from another model than {ready.origin.name}.")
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

    examples = store(map(example, range(len(rows))), context, job.place("examples") / "pairs")
    packed = len(examples.counts)
    batch = step.batch_tokens or context * max(1, round(_ROWS_A_STEP * packed / len(rows)))
    ready.step = ready.step.model_copy(update={"context": context, "batch_tokens": batch})
    count = max(1, round(step.epochs * packed))
    table = shares_table(["loops"], [packed * context], [count * context])
    licenses = mined.manifest.licenses
    outcome = ready.train([examples], np.array([[count]]), table, licenses, preferences=preferences)
    outcome.tables[0] = shares_table(["loops"], [packed * context], [outcome.results["tokens"]])

    checks = list(read_lines(mined.path / "check.jsonl"))
    before = sum(check["loops"] for check in checks)
    after = _loops(
        job, [check["prompt"] for check in checks], mined.manifest.settings["max_tokens"]
    )
    outcome.results["loops"] = {"prompts": len(checks), "before": before, "after": after}
    outcome.summary += (
        f"; on {len(checks):,} unseen prompts, greedy loops went from "
        f"{before / len(checks):.0%} to {after / len(checks):.0%}"
    )
    if 2 * after > before:
        outcome.warnings.append(
            "Loops were not halved. Mine more prompts, or if most replies loop, adapt longer."
        )
    return outcome


def _loops(job: Job, asked: list[str], max_tokens: int) -> int:
    """Of the adapter as it was saved."""
    with opened(Source("", job.out, {}, ""), job.workers, job.place("check")) as session:
        writer = session.writer._replace(until_a_loop=True)
        prompts = [prompt_for(text, writer.form, max_tokens) for text in asked]
        with progress("Checking for loops", len(prompts)) as advance:
            written = writer.tokens(prompts, advance)
        return sum(bool(find_loop(writer.form.decode(tokens))) for tokens in written)
