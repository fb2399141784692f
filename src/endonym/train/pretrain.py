"""The `train` step: one run on text, translation pairs and conversations, with KL replay."""

from collections import Counter
from itertools import chain, compress

import numpy as np

from endonym.data.pairs import ENGLISH
from endonym.model.load import has_untrained_tokens
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.sources import distinct_names
from endonym.train.data.held_out_sentences import HeldOutSentences
from endonym.train.data.inputs import InputReader, TrainingInput, input_warnings
from endonym.train.data.mix import mix_table, plan_mix
from endonym.train.data.replay import Replay, plan_replay
from endonym.train.data.sequences import DataSource
from endonym.train.data.token_noise import NoisySource
from endonym.train.data.tokenized_corpus import TextSource
from endonym.train.data.validation_sets import held_out_texts
from endonym.train.engine.compute import training_flops_per_token
from endonym.train.engine.hyperparams import (
    effective_epochs,
    with_trained_embeddings,
)
from endonym.train.engine.memory import MemoryPlan, estimate_peak_memory
from endonym.train.engine.setup import TrainSetup, save_tokenizer
from endonym.train.objectives.cross_entropy import CrossEntropy
from endonym.train.objectives.unlikelihood import Unlikelihood
from endonym.train.steps import Train


def pretrain(step: Train, job: Job) -> StepResult:
    """Tokenise the inputs, plan their mix, and train on it with next-token cross-entropy."""
    if any(map(has_untrained_tokens, job.sources["base"])):
        step = with_trained_embeddings(step)  # An adapter on the layers cannot learn new tokens.
    setup = TrainSetup(step, job)
    step = step.model_copy(update={"context": setup.step.context})
    inputs, replay, added_chat_template = _read_inputs(step, setup)
    warnings = input_warnings([*inputs, *(data for data, _ in replay)])
    if added_chat_template:  # Nor can it learn the markers of turns.
        setup.step = with_trained_embeddings(setup.step)

    names, unique_tokens = [data.name for data in inputs], [data.tokens for data in inputs]
    counts = plan_mix(step, names, unique_tokens, training_flops_per_token(setup.sizes, step))
    inputs, counts = list(compress(inputs, unique_tokens)), counts[:, np.flatnonzero(unique_tokens)]
    replay = [(data, held_out) for data, held_out in replay if data.tokens]
    replay_spec = plan_replay(step, setup, replay, int(counts.sum())) if step.replay else None
    all_inputs = [*inputs, *(data for data, _ in replay)]
    sequences = counts.sum(0).tolist()
    sequences += replay_spec.sequence_counts[0].tolist() if replay_spec else []
    unique_tokens = [data.tokens for data in all_inputs]
    trained_tokens = [count * step.context for count in sequences]
    mix = mix_table([data.name for data in all_inputs], unique_tokens, trained_tokens)
    if job.dry_run:
        memory = estimate_peak_memory(setup.sizes, step, MemoryPlan(1, 0), 1, compiled=False)
        summary = f"{sum(trained_tokens):,} tokens would be trained on. Nothing was trained."
        return StepResult(summary=summary, tables=[mix], results={"bytes": memory})

    for index, (data, count) in enumerate(zip(all_inputs, sequences, strict=True)):
        data.register(index, count)
    result = setup.train(
        Unlikelihood(weight=step.unlikelihood) if step.unlikelihood else CrossEntropy(),
        [_with_noise(step, data, count) for data, count in zip(inputs, sequences, strict=False)],
        counts,
        mix,
        licenses=[name for data in all_inputs for name in data.licenses],
        epochs=effective_epochs(trained_tokens, unique_tokens, setup.sizes.parameters),
        tokenizer=save_tokenizer(setup.tokenizer, job) if added_chat_template else None,
        replay=replay_spec,
    )
    result.warnings += warnings
    if languages := {code for data in inputs for code in data.languages}:
        result.results["languages"] = sorted(languages)
    others = sum((data.other_languages for data in inputs), Counter[str]())
    if (other := max(others, key=others.__getitem__, default=ENGLISH)) != ENGLISH:
        result.results["other_language"] = other  # `translate` and the README default to it.
    if kinds := sum((Counter(data.kinds) for data in inputs), Counter[str]()):
        result.results["kinds"] = dict(kinds)
    return result


def _read_inputs(step: Train, setup: TrainSetup) -> tuple[list[TrainingInput], Replay, bool]:
    """Return the data sources, the replay data, and whether a chat template had to be added."""
    sources = setup.job.sources
    all_sources = [*sources["corpus"], *sources["pairs"], *sources["conversations"]]
    names = iter(distinct_names([*all_sources, *sources["replay"]]))
    groups = [([source], next(names)) for source in sources["corpus"]]
    if step.pools_text() and len(groups) > 1:
        groups = [(sources["corpus"], f"{groups[0][1]} and {len(groups) - 1} more")]

    rejected_path = setup.job.out / "rejected.jsonl"
    with rejected_path.open("wb") as rejected:
        reader = InputReader(setup, rejected)
        holds_out = len(setup.validation_sets) < len(groups)
        inputs = [reader.text(group, name, holds_out) for group, name in groups]
        _choose_validation_sets(setup, inputs)
        held_out = HeldOutSentences(chain.from_iterable(setup.validation_sets.values()))
        for field, read in (("pairs", reader.pairs), ("conversations", reader.conversations)):
            inputs += [read(source, next(names), held_out) for source in sources[field]]
        replay = [reader.replay(source, f"{next(names)} (replay)") for source in sources["replay"]]
    if not rejected_path.stat().st_size:
        rejected_path.unlink()
    return inputs, replay, reader.added_chat_template


def _choose_validation_sets(setup: TrainSetup, texts: list[TrainingInput]) -> None:
    """Add what each text holds out to the validation sets, unless it has a copy in training."""
    training, held_out = [], {}
    for text in texts:
        assert text.corpus and isinstance(text.source, TextSource)
        training.append((text.corpus, text.source))
        if len(text.source.held_out) or text.source.tail:
            name = f"{text.name} (held out)"
            held_out[name] = held_out_texts(text.source, setup.tokenizer)
            languages = text.corpus.shards[0].read(["language"])["language"].unique().to_pylist()
            if {None, "", "und", ENGLISH}.isdisjoint(languages):
                setup.non_english_sets.add(name)
    setup.check_validation(training, held_out)


def _with_noise(step: Train, data: TrainingInput, sequences: int) -> DataSource:
    """Return an input's data source, with any token noise. Conversations never get any."""
    rate = step.token_noise
    if rate is None:
        rate = data.token_noise if step.replay and sequences * step.context > data.tokens else 0
    return NoisySource(data.source, rate, sequences) if rate and data.token_noise else data.source
