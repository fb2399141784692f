"""The `ftpo` step: train on mined loops, and check whether the model loops less on new prompts."""

import math

import numpy as np

from endonym.data.composition import Origin
from endonym.data.corpus import GENERATED_ROWS_FILE
from endonym.data.jsonl_io import read_json_lines
from endonym.model.inference.session import open_session
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sources import Source
from endonym.text.ragged import Ragged, offsets_of
from endonym.train.data.bin_packing import pack_examples
from endonym.train.data.mix import mix_table
from endonym.train.engine.adapter_io import zero_adapter
from endonym.train.engine.setup import TrainSetup
from endonym.train.ftpo.mine_loops import CHECK_FILE, generate_greedy
from endonym.train.objectives.ftpo import FtpoObjective
from endonym.train.steps import Ftpo

_PREFERENCES_PER_STEP = 8
_ADVICE = "Mine more prompts, or if most replies loop, train the model on more text first."


def ftpo(step: Ftpo, job: Job) -> StepResult:
    """Train an adapter with FTPO, and undo it if it does not reduce loops on held-out prompts."""
    (mined,) = job.sources["loops"]
    if not mined.manifest or mined.manifest.kind != "loops":
        raise UserError(f"{mined.name} is not an output of `endonym loops`. Run that step first.")
    setup = TrainSetup(step, job, single_process=True)
    mined_from = next(record for record in mined.manifest.inputs if record.field == "model")
    if mined_from.digest != setup.base.digest:
        raise UserError(
            f"{mined.name} was mined from another model than {setup.base.name}. "
            "Run `endonym loops` on this base."
        )
    result = _train(setup, step, mined, mined.manifest.licenses)
    _measure_loops(result, job, mined, mined.manifest.settings["max_tokens"])
    loops = result.results["loops"]
    if loops["after"] >= loops["before"]:  # Training on a few rows can teach a new loop.
        zero_adapter(job.out, setup.base)
        result.tables, result.results["validation"] = result.tables[:1], {}
        result.summary += "; so the training was undone"
        result.warnings = [f"FTPO did not reduce loops, so the model is left as it was. {_ADVICE}"]
    elif 2 * loops["after"] > loops["before"]:
        result.warnings.append(f"FTPO removed fewer than half of the loops. {_ADVICE}")
    return result


def _train(setup: TrainSetup, step: Ftpo, mined: Source, licenses: list[str]) -> StepResult:
    rows = list(read_json_lines(mined.path / GENERATED_ROWS_FILE))
    chosen = Ragged(
        np.concatenate([row["chosen"] for row in rows]),
        offsets_of(np.array([len(row["chosen"]) for row in rows])),
    )
    objective = FtpoObjective(np.array([row["rejected"] for row in rows]), chosen, step.stop_at)
    longest = max(len(row["context"]) for row in rows)
    context = min(setup.step.context, 64 * math.ceil(longest / 64))
    examples = (
        objective.example(index, np.array(row["context"][-context:]), setup.sizes.vocab_size)
        for index, row in enumerate(rows)
    )
    packed = pack_examples(examples, context, setup.job.scratch_dir("examples") / "pairs")
    per_epoch = packed.sequence_count
    batch_size = max(1, round(_PREFERENCES_PER_STEP * per_epoch / len(rows)))
    batch_tokens = step.batch_tokens or context * batch_size
    setup.step = setup.step.model_copy(update={"context": context, "batch_tokens": batch_tokens})
    sequences = max(1, round(step.epochs * per_epoch))
    mix = mix_table(["loops"], [per_epoch * context], [sequences * context])
    setup.composition.add(Origin.from_mined_loops(mined, setup.base.name), len(rows))
    result = setup.train(objective, [packed], np.array([[sequences]]), mix, licenses)
    # The run may have stopped early.
    result.tables[0] = mix_table(["loops"], [per_epoch * context], [result.results["tokens"]])
    return result


def _measure_loops(result: StepResult, job: Job, mined: Source, max_tokens: int) -> None:
    """Run the saved adapter on the held-out prompts, and add the change in loops to `result`."""
    before = list(read_json_lines(mined.path / CHECK_FILE))
    with open_session(
        Source("", job.out, {}, ""), job.workers, job.scratch_dir("check")
    ) as session:
        replies = generate_greedy([row["prompt"] for row in before], session.generator, max_tokens)
    after, prompts = [reply.repetition_flags() for reply in replies], len(before)
    result.summary += f"; on {prompts:,} unseen prompts"
    for key, label in {"loops": "greedy loops", "repetitive": "repetitive replies"}.items():
        old, new = sum(row[key] for row in before), sum(row[key] for row in after)
        result.results[key] = {"prompts": prompts, "before": old, "after": new}
        result.summary += f", {label} went from {old / prompts:.0%} to {new / prompts:.0%}"
