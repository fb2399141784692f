"""`train`: checks a run, packs its text, shows its mix, and then has it trained."""

import numpy as np

from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.model.load import Vocabulary, is_extended
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome
from endonym.pipeline.sources import distinct_names
from endonym.text.fast_tokenize import BulkEncoder
from endonym.train.data.mix import rows_for
from endonym.train.data.tokenized_corpus import Packed, Text, originals_of, pack
from endonym.train.engine.hyperparams import repetition_of, with_embeddings
from endonym.train.engine.memory import Fit, bytes_needed, flops_a_token
from endonym.train.engine.setup import Preparation, shares_table
from endonym.train.steps import Train


def pretrain(step: Train, job: Job) -> Outcome:
    # No adapter on the layers could teach a model its new tokens.
    if any(map(is_extended, job.sources["base"])):
        step = with_embeddings(step)
    ready = Preparation(step, job)
    step = step.model_copy(update={"context": ready.step.context})
    sources, names = job.sources["corpus"], distinct_names(job.sources["corpus"])
    groups = [[source] for source in sources] if step.weights else [sources]
    if len(names) > len(groups):
        names = [f"{names[0]} and {len(names) - 1} more"]
    corpora, vocabulary = [open_corpus(job, group) for group in groups], ready.vocabulary
    encoder, holds_out = BulkEncoder(vocabulary.plain), len(ready.panels) < len(corpora)
    packed = [pack(job, corpus, encoder, vocabulary.end) for corpus in corpora]
    texts = [
        _with_held_out(one, originals_of(corpus)) if holds_out else Text(one, np.empty(0, int))
        for one, corpus in zip(packed, corpora, strict=True)
    ]

    unique = [text.stream(vocabulary.start, []).tokens for text in texts]
    counts = rows_for(step, names, unique, flops_a_token(ready.sizes, step))
    trained = (counts.sum(0) * step.context).tolist()
    shares = shares_table(names, unique, trained)
    if job.dry:
        least = bytes_needed(ready.sizes, step, Fit(1, 0), 1, compiled=False)
        summary = f"{sum(trained):,} tokens would be trained on. Nothing was trained."
        return Outcome(summary=summary, tables=[shares], results={"bytes": least})
    held_out = {
        f"{name} (held out)": _held_out_texts(text, vocabulary)
        for name, text in zip(names, texts, strict=True)
        if len(text.held_out) or text.tail
    }
    ready.add_texts(list(zip(corpora, texts, counts.sum(0).tolist(), strict=True)), 0, held_out)
    outcome = ready.train(
        list(texts),
        counts,
        shares,
        [name for corpus in corpora for name in corpus.licenses],
        repetition_of(trained, unique, ready.sizes.parameters),
    )
    outcome.warnings += unread_warnings(corpora)
    return outcome


def _with_held_out(packed: Packed, originals: np.ndarray) -> Text:
    rows = packed.held_out(originals)
    return Text(packed, rows) if len(rows) else packed.last_stretch(originals)


def _held_out_texts(text: Text, vocabulary: Vocabulary) -> list[str]:
    documents = text.packed.documents()
    rows = [documents.row(number) for number in text.held_out]
    rows += [documents.row(text.tail.row)[-text.tail.tokens :]] if text.tail else []
    texts = vocabulary.plain.decode_batch([row[:-1].tolist() for row in rows])
    return [one.lstrip("\ufffd") for one in texts]  # A tail may start inside a character.
