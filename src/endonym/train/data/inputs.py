"""Read each input of `train` (text, pairs or conversations) into a data source."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress
from typing import BinaryIO

import numpy as np

from endonym.data.benchmark_items import read_field_names
from endonym.data.chat_formats import is_chat
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.model.chat.renderer import ChatRenderer
from endonym.model.load import load_stop_token_ids
from endonym.pipeline.manifest import KEPT
from endonym.pipeline.sources import Source
from endonym.text.fast_tokenize import BulkEncoder
from endonym.train.data.bin_packing import Example, PackedExamples, pack_examples
from endonym.train.data.held_out_sentences import HELD_OUT, HeldOutSentences
from endonym.train.data.pair_examples import PairReader
from endonym.train.data.sequences import IGNORE_INDEX, DataSource
from endonym.train.data.sft_examples import ConversationReader, ExampleOrigin
from endonym.train.data.tokenized_corpus import TextSource, tokenize_corpus
from endonym.train.data.validation_sets import hold_out
from endonym.train.engine.setup import TrainSetup

_HELD_OUT_EVERY = 20
"""One replay example in so many is held out, until the sample is large enough."""
_HELD_OUT_SEQUENCES = 24
_MIN_HELD_OUT_TOKENS = 1000
_TEXT_NOISE, _PAIR_NOISE = 0.05, 0.1


@dataclass
class TrainingInput:
    """An input that is ready to train on."""

    name: str
    source: DataSource
    tokens: int
    """The tokens in one epoch, with prompts and padding. It is 0 if nothing was usable."""
    licenses: list[str]
    register: Callable[[int, int], None]
    """Records what is trained on, given the source's index and its number of sequences."""
    corpus: Corpus | None = None
    token_noise: float = 0
    """The noise that suits this kind of data, if it is read more than once."""
    languages: set[str] = field(default_factory=set)
    other_languages: Counter[str] = field(default_factory=Counter)
    """How many of the pairs have each language on their other side."""
    dropped: dict[str, int] = field(default_factory=dict)
    """How many examples were left out, by reason."""
    kinds: dict[str, int] = field(default_factory=dict)
    """How many of the conversations are of each kind, such as refusals."""


class InputReader:
    """Tokenises a run's inputs. Conversations that it drops are written to `rejected`."""

    def __init__(self, setup: TrainSetup, rejected: BinaryIO) -> None:
        self._setup, self._job, self._rejected = setup, setup.job, rejected
        self._tokenizer = setup.tokenizer
        self._encoder = BulkEncoder(setup.tokenizer.raw)
        self.added_chat_template = False
        """Whether the base was not a chat model, and had to be given a chat template."""

    @property
    def _context(self) -> int:
        return self._setup.step.context

    @property
    def _sample_tokens(self) -> int:
        return max(_HELD_OUT_SEQUENCES * self._context, 4 * _MIN_HELD_OUT_TOKENS)

    @cached_property
    def renderer(self) -> ChatRenderer:
        """A chat model keeps its own template, so that replay compares like with like."""
        renderer = ChatRenderer(self._tokenizer, load_stop_token_ids(self._setup.base))
        if not renderer.is_chat:
            renderer, _ = self._setup.wrap_chat_template(None)
            self.added_chat_template = True
        return renderer

    def text(self, sources: list[Source], name: str, holds_out: bool) -> TrainingInput:
        """Read corpora as one data source. `holds_out` keeps about 1% back for validation."""
        corpus = open_corpus(self._job, sources)
        tokenized = tokenize_corpus(self._job, corpus, self._encoder, self._tokenizer.eos_id)
        source = hold_out(tokenized, corpus) if holds_out else TextSource(tokenized)
        return self._text_input(name, corpus, source)

    def pairs(self, source: Source, name: str, held_out: HeldOutSentences) -> TrainingInput:
        """Read translation pairs, without those that have a `held_out` sentence.

        For early stopping, those pairs become a validation sample.
        """
        corpus = open_corpus(self._job, [source])
        stops_early = self._setup.step.stops_early()
        min_tokens = _MIN_HELD_OUT_TOKENS if stops_early else 0
        reader = PairReader(corpus, name, self.renderer, self._context, held_out, min_tokens)
        prepared = self._examples_input(name, reader.examples(), reader.origins, reader.outcomes)
        prepared.corpus, prepared.licenses = corpus, corpus.licenses
        prepared.token_noise = _PAIR_NOISE
        prepared.languages, prepared.other_languages = reader.languages, reader.other_languages
        ends = np.cumsum([len(example.inputs) for example in reader.validation])
        if stops_early and ends[-1:].sum() >= _MIN_HELD_OUT_TOKENS:
            sample = compress(reader.validation, ends <= self._sample_tokens)
            self._setup.held_out_pairs[name] = self._pack(sample)
        return prepared

    def conversations(
        self,
        source: Source,
        name: str,
        held_out: HeldOutSentences | None = None,
        sample: list[Example] | None = None,
    ) -> TrainingInput:
        """Read conversations, without those whose reply has a `held_out` sentence.

        If `sample` is given, some of the conversations go there instead.
        """
        reader = ConversationReader(
            [source], self.renderer, self._context, None, self._rejected, held_out
        )
        (outcomes,) = reader.outcomes.values()
        examples = reader.examples()
        if sample is not None:
            examples = _divert_sample(examples, reader.origins, sample, self._sample_tokens)
        prepared = self._examples_input(name, examples, reader.origins, outcomes)
        prepared.licenses, prepared.languages = sorted(reader.licenses), reader.languages
        prepared.kinds = reader.kinds
        return prepared

    def replay(self, source: Source, name: str) -> tuple[TrainingInput, PackedExamples]:
        """Read replay data of either kind, and return it with the sample to measure the KL on.

        An input that is too small to hold anything out is measured on what is trained on.
        """
        held_out: list[Example] = []
        if is_chat(dict.fromkeys(read_field_names(source))):
            prepared = self.conversations(source, name, sample=held_out)
        else:
            corpus = open_corpus(self._job, [source])
            tokenized = tokenize_corpus(self._job, corpus, self._encoder, self._tokenizer.eos_id)
            indices = _sample_indices(
                np.minimum(tokenized.sizes, self._context), self._sample_tokens
            )
            prepared = self._text_input(name, corpus, TextSource(tokenized, indices))
            documents = tokenized.documents()
            held_out = [self._text_example(documents.row(index)) for index in indices]
        if prepared.tokens and sum(len(e.inputs) for e in held_out) < _MIN_HELD_OUT_TOKENS:
            held_out += self._first_examples(prepared.source)
        prepared.register = self._setup.composition.as_replay()(prepared.register)
        return prepared, self._pack(held_out)

    def _first_examples(self, source: DataSource) -> Iterator[Example]:
        """Yield the documents or conversations that are packed in a source's first sequence."""
        sequence = source.open(self._tokenizer.bos_id, [0]).sequence(0, self._context)
        starts = np.flatnonzero(sequence.positions == 0)[1:]
        inputs, targets = np.split(sequence.inputs, starts), np.split(sequence.targets, starts)
        for ids, labels in zip(inputs, targets, strict=True):
            yield Example(ids, labels, (int((labels != IGNORE_INDEX).sum()),))

    def _text_example(self, ids: np.ndarray) -> Example:
        targets = ids[: self._context]
        return Example(np.append(self._tokenizer.bos_id, targets[:-1]), targets, (len(targets),))

    def _text_input(self, name: str, corpus: Corpus, source: TextSource) -> TrainingInput:
        tokens = source.open(self._tokenizer.bos_id, []).tokens_per_epoch
        register = partial(self._setup.register_text, corpus, source)
        return TrainingInput(name, source, tokens, corpus.licenses, register, corpus, _TEXT_NOISE)

    def _examples_input(
        self,
        name: str,
        examples: Iterable[Example],
        origins: list[ExampleOrigin],
        outcomes: dict[str, int],
    ) -> TrainingInput:
        packed = self._pack(examples)
        register = partial(self._setup.register_examples, packed, origins)
        dropped = {reason: n for reason, n in outcomes.items() if reason not in (KEPT, HELD_OUT)}
        tokens = packed.sequence_count * self._context
        return TrainingInput(name, packed, tokens, [], register, dropped=dropped)

    def _pack(self, examples: Iterable[Example]) -> PackedExamples:
        return pack_examples(examples, self._context, self._job.scratch_dir("examples") / "tokens")


def input_warnings(inputs: list[TrainingInput]) -> list[str]:
    """Report the inputs that are empty, and the records and examples that were left out."""
    warnings = unread_warnings([data.corpus for data in inputs if data.corpus])
    for data in inputs:
        if dropped := [f"{count:,} {reason}" for reason, count in data.dropped.items()]:
            warnings.append(f"Examples of {data.name} were left out: {', '.join(dropped)}.")
        if not data.tokens:
            warnings.append(f"{data.name} has nothing to train on, so the run did without it.")
    return warnings


def _sample_indices(sizes: np.ndarray, max_tokens: int) -> np.ndarray:
    """Choose documents to hold out at random: one in 20, or as many as fill the sample."""
    shuffled = np.random.RandomState(0).permutation(len(sizes))[: len(sizes) // _HELD_OUT_EVERY]
    return np.sort(shuffled[np.cumsum(sizes[shuffled]) <= max_tokens])


def _divert_sample(
    examples: Iterable[Example],
    origins: list[ExampleOrigin],
    held_out: list[Example],
    max_tokens: int,
) -> Iterator[Example]:
    """Move every 20th example to `held_out` until that is full, and yield the others."""
    tokens = 0
    for number, example in enumerate(examples, 1):
        if number % _HELD_OUT_EVERY == 0 and tokens < max_tokens:
            held_out.append(example)
            tokens += len(example.inputs)
            origins.pop()
        else:
            yield example
