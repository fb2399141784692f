"""`train`: checks a run, packs its text, shows its mix, and then has it trained."""

import math

import numpy as np

from endonym.data.corpus import open_corpus
from endonym.data.writing import unread_warnings
from endonym.model.load import Vocabulary
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import distinct_names
from endonym.text.bulk import BulkEncoder
from endonym.train.mix import plan_rows, shares_in
from endonym.train.packing import Packed, Text, pack
from endonym.train.preparation import Preparation, shares_table
from endonym.train.regime import repetition_of
from endonym.train.steps import Train, read_phase


def pretrain(step: Train, job: Job) -> Outcome:
    ready = Preparation(step, job)
    step = step.model_copy(update={"context": ready.step.context})
    sources, names = job.sources["corpus"], distinct_names(job.sources["corpus"])
    groups = [[source] for source in sources] if step.weights else [sources]
    if len(names) > len(groups):
        names = [f"{names[0]} and {len(names) - 1} more"]
    corpora, vocabulary = [open_corpus(job, group) for group in groups], ready.vocabulary
    encoder, holds_out = BulkEncoder(vocabulary.plain), len(ready.panels) < len(corpora)
    packed = [pack(job, corpus, encoder, vocabulary.end) for corpus in corpora]
    texts = [Text(one, one.held_out() if holds_out else np.empty(0, int)) for one in packed]
    for name, text in zip(names, texts, strict=True):
        if len(text.held_out):
            ready.panels[f"{name} (held out)"] = _texts(*text, vocabulary)

    unique = [int(one.sizes.sum() - one.sizes[held].sum()) for one, held in texts]
    counts = _counts(step, names, unique)
    trained = (counts.sum(0) * step.context).tolist()
    outcome = ready.train(
        list(texts),
        counts,
        shares_table(names, unique, trained),
        [name for corpus in corpora for name in corpus.licenses],
        repetition_of(trained, unique, ready.sizes.parameters),
    )
    outcome.warnings += unread_warnings(corpora)
    return outcome


def _texts(packed: Packed, numbers: np.ndarray, vocabulary: Vocabulary) -> list[str]:
    documents = packed.documents()
    return vocabulary.plain.decode_batch([documents.row(n)[:-1].tolist() for n in numbers])


def _counts(step: Train, names: list[str], unique: list[int]) -> np.ndarray:
    """The rows of each stream in each phase."""
    phases = [(0.0, list(step.weights or [1])), *map(read_phase, step.phases)]
    tokens = step.tokens or (step.epochs or 0) * unique[0] / shares_in(phases)[:, 0].sum()
    rows = max(1, (math.ceil if step.tokens else math.floor)(tokens / step.context))
    most = np.floor(np.array(unique) * (step.max_epochs or math.inf) / step.context)
    if (counts := plan_rows(phases, rows, most)) is None:
        have = ", ".join(f"{name} has {size:,}" for name, size in zip(names, unique, strict=True))
        raise UserError(
            f"{rows * step.context:,} tokens cannot be drawn with at most {step.max_epochs:g} "
            f"epochs of each stream: {have}. Lower --tokens, raise --max-epochs, or add text."
        )
    if not counts.sum(0).all():
        raise UserError(
            f"{names[counts.sum(0).argmin()]} would get none of the {rows:,} rows. "
            "Raise its weight or --tokens."
        )
    return counts
