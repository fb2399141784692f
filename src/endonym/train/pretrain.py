"""`train`: checks a run, packs its text, shows its mix, and then has it trained."""

import math
from importlib.resources import files

import numpy as np

from endonym.checks.identifiers import load_identifier
from endonym.data.corpus import open_corpus
from endonym.data.sampling import sample
from endonym.data.writing import unread_warnings
from endonym.model.load import Vocabulary, load_vocabulary
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.progress import say
from endonym.pipeline.sources import distinct_names
from endonym.text.bulk import BulkEncoder
from endonym.train import ranks
from endonym.train.memory import check_fits, dtype_for, sizes_of
from endonym.train.mix import plan_rows, shares_in
from endonym.train.order import Order
from endonym.train.packing import Packed, pack
from endonym.train.regime import regime_for, repetition_of
from endonym.train.start import empty_model
from endonym.train.steps import Train, read_phase
from endonym.train.story import outcome_of

VALIDATION_BYTES = 100_000
OWN_ENGLISH = "English (built in)"


def pretrain(step: Train, job: Job) -> Outcome:
    (origin,) = job.sources["base"] or job.sources["tokenizer"]
    vocabulary = load_vocabulary(origin)
    sizes = sizes_of(empty_model(step, origin, vocabulary))
    processes = ranks.how_many(step.processes)
    check_fits(sizes, step, processes)

    sources, names = job.sources["corpus"], distinct_names(job.sources["corpus"])
    groups = [[source] for source in sources] if step.weights else [sources]
    if len(names) > len(groups):
        names = [f"{names[0]} and {len(names) - 1} more"]
    corpora = [open_corpus(job, group) for group in groups]
    panels, encoder = _validation(job), BulkEncoder(vocabulary.plain)
    packed = [pack(job, corpus, encoder, vocabulary.end) for corpus in corpora]
    streams = [
        (one, one.held_out() if len(panels) < len(packed) else np.empty(0, int)) for one in packed
    ]
    for name, stream in zip(names, streams, strict=True):
        if len(stream[1]):
            panels[f"{name} (held out)"] = _texts(*stream, vocabulary)
    if step.base:
        panels[OWN_ENGLISH] = (files(__package__) / "english.txt").read_text("utf-8").splitlines()

    unique = [int(one.sizes.sum() - one.sizes[held].sum()) for one, held in streams]
    counts = _counts(step, names, unique)
    trained = (counts.sum(0) * step.context).tolist()
    table = _shares(names, unique, trained)
    for name, size, tokens, share, epochs in table.cells():
        say(f"{name}: {tokens} tokens ({share} of the mix), {epochs} epochs of its {size}")
    repetition = repetition_of(trained, unique, sizes.parameters)
    regime = regime_for(step, int(counts.sum()), sizes.width, repetition)
    identifier = load_identifier(None)
    english = [
        n for n, texts in panels.items() if identifier.identify("\n".join(texts), "en") == "en"
    ]
    places = job.out, job.checkpoint, job.logs
    order = Order(
        step,
        origin,
        regime,
        dtype_for(step, sizes),
        streams,
        counts,
        panels,
        english,
        *places,
        job.workers,
    )

    outcome = outcome_of(order, ranks.lead(order, processes, job.scratch), table)
    outcome.warnings += unread_warnings(corpora)
    inherited = origin.manifest.licenses if origin.manifest else []
    outcome.licenses = sorted({*inherited, *(name for c in corpora for name in c.licenses)})
    return outcome


def _validation(job: Job) -> dict[str, list[str]]:
    sources = job.sources["validation"]
    samples = [sample(open_corpus(job, [s], whole=True), VALIDATION_BYTES) for s in sources]
    texts = [[text for table in tables for text in table["text"].to_pylist()] for tables in samples]
    return dict(zip(distinct_names(sources), texts, strict=True))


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


def _shares(names: list[str], unique: list[int], trained: list[int]) -> Table:
    rows: list[list[str | int | float | None]] = [
        [name, size, tokens, tokens / sum(trained), tokens / size]
        for name, size, tokens in zip(names, unique, trained, strict=True)
    ]
    columns = ["stream", "tokens", "trained on", "share", "epochs"]
    return Table(title="Mix", columns=columns, rows=rows)
