"""`train`: next-token training on a mix of corpora."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from endonym.data.corpus import Corpus, open_corpus
from endonym.data.sampling import sample
from endonym.data.writing import unread_warnings
from endonym.model.device import has_fast_bfloat16, pick_device, rows_at_once
from endonym.model.load import Vocabulary, load_vocabulary
from endonym.model.network import Network
from endonym.model.score import Scorer
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import say, unseen
from endonym.pipeline.sources import distinct_names
from endonym.train.loop import History, Plan, fit, saving
from endonym.train.mix import Mix, apportion
from endonym.train.start import adapted_model, new_model
from endonym.train.steps import Train
from endonym.train.streams import Stream, tokenise

VALIDATION_BYTES = 100_000
CURVE_POINTS = 500
MANY_EPOCHS = 16


def pretrain(step: Train, job: Job) -> Outcome:
    """Check the inputs, show the mix, train, and save a folder that transformers opens."""
    sources = job.sources["corpus"]
    groups = [[source] for source in sources] if step.weights else [sources]
    corpora = [open_corpus(job, group) for group in groups]
    held_out = _held_out(job)
    (origin,) = job.sources["base"] or job.sources["tokenizer"]
    vocabulary = load_vocabulary(origin)

    device = pick_device(job.workers)
    bfloat16 = has_fast_bfloat16(device) if step.dtype == "auto" else step.dtype == "bfloat16"
    torch.manual_seed(step.seed)
    if step.size:
        model = new_model(step.size, vocabulary, step.context).to(device)
    else:
        model = adapted_model(origin, step, torch.bfloat16 if bfloat16 else torch.float32).to(
            device
        )

    plan = _plan(step, model, bfloat16)
    mix, shares = _mix(step, job, corpora, vocabulary, plan.rows)
    for name, unique, trained, share, epochs in shares.cells():
        say(f"{name}: {trained} tokens ({share} of the mix), {epochs} epochs of its {unique}")
    validate = partial(_validate, model, vocabulary, held_out, step.context)
    history = fit(model, mix, plan, validate, job.checkpoint)

    with saving(job.out):
        model.save_pretrained(job.out)
    vocabulary.saved.save_pretrained(job.out)
    (job.out / "README.md").unlink(missing_ok=True)  # peft's card is an empty form
    outcome = _outcome(model, plan, step.context, history, shares)
    outcome.warnings += unread_warnings(corpora)
    inherited = origin.manifest.licenses if origin.manifest else []
    outcome.licenses = sorted({*inherited, *(name for c in corpora for name in c.licenses)})
    return outcome


def _plan(step: Train, model: Any, bfloat16: bool) -> Plan:
    batch = step.batch_tokens or 2 ** round(math.log2(4 * math.sqrt(step.tokens)))
    width = model.config.get_text_config().hidden_size
    usual_rate = 2e-4 if step.base else 3e-3 * min(1, math.sqrt(384 / width))
    return Plan(
        rows=math.ceil(step.tokens / step.context),
        rows_a_step=max(1, batch // step.context),
        rows_at_once=step.micro_batch or rows_at_once(model, step.context),
        learning_rate=step.learning_rate or usual_rate,
        weight_decay=step.weight_decay,
        bfloat16=bfloat16,
        checkpoint_every=step.checkpoint_every,
    )


def _mix(
    step: Train, job: Job, corpora: list[Corpus], vocabulary: Vocabulary, rows: int
) -> tuple[Mix, Table]:
    names = distinct_names(job.sources["corpus"])
    if not step.weights:
        names = [names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"]
    counts = apportion(step.weights or [1], rows)
    if not counts.all():
        raise UserError(
            f"{names[counts.argmin()]} would get none of the {rows:,} rows. "
            "Raise its weight or --tokens."
        )
    # A stream's order depends on the seed and its place alone, so other streams can be swapped.
    streams = [
        Stream(tokenise(job, corpus, vocabulary), vocabulary.start, [*divmod(step.seed, 2**32), n])
        for n, corpus in enumerate(corpora)
    ]
    shares = [
        [
            name,
            stream.tokens,
            count * step.context,
            count / rows,
            count * step.context / stream.tokens,
        ]
        for name, stream, count in zip(names, streams, counts.tolist(), strict=True)
    ]
    columns = ["stream", "tokens", "trained on", "share", "epochs"]
    return Mix(streams, counts, step.context), Table(title="Mix", columns=columns, rows=shares)


def _held_out(job: Job) -> dict[str, list[str]]:
    sources = job.sources["validation"]
    samples = [sample(open_corpus(job, [s], whole=True), VALIDATION_BYTES) for s in sources]
    texts = [[text for table in tables for text in table["text"].to_pylist()] for tables in samples]
    return dict(zip(distinct_names(sources), texts, strict=True))


def _validate(
    model: Any, vocabulary: Vocabulary, held_out: dict[str, list[str]], context: int
) -> dict[str, float]:
    if not held_out:
        return {}
    scorer = Scorer(Network(model.eval()), vocabulary, context)
    return {name: scorer.texts(texts, unseen).bits_per_byte() for name, texts in held_out.items()}


def _outcome(model: Any, plan: Plan, context: int, history: History, shares: Table) -> Outcome:
    def tokens_after(steps: int) -> int:
        return min(steps * plan.rows_a_step, plan.rows) * context

    spans = np.array_split(np.arange(plan.steps), min(plan.steps, CURVE_POINTS))
    losses = np.array(history.losses)
    curve = [(tokens_after(int(span[-1]) + 1), float(losses[span].mean())) for span in spans]
    validation = {
        name: [(tokens_after(steps), scores[name]) for steps, scores in history.validation.items()]
        for name in history.validation[0]
    }
    tokens = plan.rows * context
    trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
    outcome = Outcome(
        summary=f"trained {trained:,} parameters on {tokens:,} tokens in {plan.steps:,} steps, at "
        f"{tokens / history.seconds:,.0f} tokens/s; loss {curve[0][1]:.2f} to {curve[-1][1]:.2f}",
        tables=[shares],
        results={
            "tokens": tokens,
            "steps": plan.steps,
            "batch_tokens": plan.rows_a_step * context,
            "learning_rate": plan.learning_rate,
            "dtype": "bfloat16" if plan.bfloat16 else "float32",
            "trained_parameters": trained,
            "loss": curve,
            "validation": validation,
        },
    )
    for name, *_, epochs in shares.rows:
        if isinstance(epochs, float) and epochs > MANY_EPOCHS:
            outcome.warnings.append(f"{name} was read {epochs:,.0f} times, and may be memorised.")
    if validation:
        rows = [[name, points[0][1], points[-1][1]] for name, points in validation.items()]
        columns = ["text", "before", "after"]
        outcome.tables.append(Table(title="Held-out bits per byte", columns=columns, rows=rows))
        outcome.warnings += [
            f"{name} got worse." for name, curve in validation.items() if curve[-1][1] > curve[0][1]
        ]
    return outcome
