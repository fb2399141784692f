"""The `train` step: pretraining from scratch, or continued pretraining of a base model."""

from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.model.load import has_untrained_tokens
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sources import distinct_names
from endonym.text.fast_tokenize import BulkEncoder
from endonym.train.data.mix import mix_table, plan_mix
from endonym.train.data.tokenized_corpus import TextSource, tokenize_corpus
from endonym.train.data.validation_sets import held_out_texts, hold_out
from endonym.train.engine.compute import training_flops_per_token
from endonym.train.engine.hyperparams import effective_epochs, with_trained_embeddings
from endonym.train.engine.memory import MemoryPlan, estimate_peak_memory
from endonym.train.engine.setup import TrainSetup
from endonym.train.objectives.cross_entropy import CrossEntropy
from endonym.train.steps import Train


def pretrain(step: Train, job: Job) -> StepResult:
    """Tokenise the corpora, plan their mix, and train on it with next-token cross-entropy."""
    if any(map(has_untrained_tokens, job.sources["base"])):
        step = with_trained_embeddings(step)  # An adapter on the layers cannot learn new tokens.
    setup = TrainSetup(step, job)
    step, tokenizer = step.model_copy(update={"context": setup.step.context}), setup.tokenizer

    inputs, names = job.sources["corpus"], distinct_names(job.sources["corpus"])
    groups = [[source] for source in inputs] if step.weights else [inputs]
    if len(names) > len(groups):
        names = [f"{names[0]} and {len(names) - 1} more"]
    corpora = [open_corpus(job, group) for group in groups]
    encoder = BulkEncoder(tokenizer.raw)
    tokenized = [tokenize_corpus(job, corpus, encoder, tokenizer.eos_id) for corpus in corpora]
    if len(setup.validation_sets) < len(corpora):
        sources = list(map(hold_out, tokenized, corpora))
    else:
        sources = [TextSource(corpus) for corpus in tokenized]

    unique_tokens = [source.open(tokenizer.bos_id, []).tokens_per_epoch for source in sources]
    counts = plan_mix(step, names, unique_tokens, training_flops_per_token(setup.sizes, step))
    trained_tokens = (counts.sum(0) * step.context).tolist()
    mix = mix_table(names, unique_tokens, trained_tokens)
    if job.dry_run:
        memory = estimate_peak_memory(setup.sizes, step, MemoryPlan(1, 0), 1, compiled=False)
        summary = f"{sum(trained_tokens):,} tokens would be trained on. Nothing was trained."
        return StepResult(summary=summary, tables=[mix], results={"bytes": memory})

    held_out = {
        f"{name} (held out)": held_out_texts(source, tokenizer)
        for name, source in zip(names, sources, strict=True)
        if len(source.held_out) or source.tail
    }
    sequences = counts.sum(0).tolist()
    setup.register_corpora(list(zip(corpora, sources, sequences, strict=True)), 0, held_out)
    licenses = [name for corpus in corpora for name in corpus.licenses]
    epochs = effective_epochs(trained_tokens, unique_tokens, setup.sizes.parameters)
    result = setup.train(CrossEntropy(), list(sources), counts, mix, licenses, epochs)
    result.warnings += unread_warnings(corpora)
    return result
