"""The `write` steps: sample real passages, and generate one row from each."""

from collections.abc import Awaitable, Callable, Iterator
from functools import cached_property, partial
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from endonym.data.corpus import open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.sampling import sampled_texts
from endonym.pipeline.errors import EmptyResultError, UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.filters.rows import OverlapFilter
from endonym.synth.generate.instruction_templates import Instructions
from endonym.synth.generate.passages import (
    Passage,
    Splitter,
    collect_passages,
    sample_passages,
    sentences_or_pairs,
    single_sentences,
)
from endonym.synth.output import write_no_rows
from endonym.synth.rows import Row, Skill, WorkItem
from endonym.synth.runner import run_teacher_step
from endonym.synth.steps import GenerationStep
from endonym.synth.teacher import Teacher
from endonym.text.cloze import ClozeGenerator

_LEXICON_BYTES = 2_000_000
_REFERENCE_CHARS = 500_000


class GenerationContext:
    """What the generators of one step share."""

    def __init__(self, teacher: Teacher, corpus_texts: list[str]) -> None:
        self.teacher, self.instructions = teacher, Instructions(teacher)
        self._corpus_texts = corpus_texts

    @cached_property
    def corruptor(self) -> ClozeGenerator:
        """Plants typos in text. It knows the corpus's words, so that no typo is a real word."""
        return ClozeGenerator(self._corpus_texts, Random(0))


class RowGenerator(NamedTuple):
    """How one kind of row is made."""

    splitter: Splitter
    generate: Callable[[GenerationContext, Passage, Random], Awaitable[Row]]
    """Returns the row's conversation, or raises `RowRejected`."""
    requirement: str
    """What the splitter looks for, in words, for the message when there is too little of it."""
    reuses_passages: bool = False
    """Whether a passage is only a source of variety, so that it can serve several rows."""
    is_optional: bool = False
    """Whether good text often has no such passage, so that finding none must not stop a recipe."""
    needs_real_text: bool = False
    """Whether the passage is the reply, so that one which a machine wrote must not be used."""
    skill: Skill = Skill.WRITES


def generate_rows(
    step: GenerationStep, job: Job, generators: dict[str, RowGenerator]
) -> StepResult:
    """Run a `write` step: attempt `step.count` rows of each kind in `generators`."""
    corpus = open_corpus(job, job.sources["corpus"])
    texts = sampled_texts(corpus, _LEXICON_BYTES)
    stride = 1 + sum(map(len, texts)) // _REFERENCE_CHARS
    language = LanguageFilter(step.language, job, texts[::stride], step.language_name)

    splitters = {generator.splitter for generator in generators.values()}
    candidates = collect_passages(corpus, step, splitters)
    if sentences_or_pairs in candidates and not step.has_teacher:
        pairs = [passage for passage in candidates[sentences_or_pairs] if passage.other]
        if not pairs and len(generators) == 1:
            raise UserError(
                "The corpus has no translation pairs, so segments need a teacher. Give pairs from "
                "`ingest` or `align`, or name a teacher with --teacher or --endpoint."
            )
        candidates[sentences_or_pairs] = pairs
    passages_by_kind = {}
    for kind, generator in generators.items():
        seed = f"{step.seed} {kind}"
        passages = candidates[generator.splitter]
        if generator.needs_real_text:
            passages = [passage for passage in passages if not passage.teacher]
        passages = sample_passages(passages, seed, step.count, language)
        if generator.reuses_passages:
            passages = list(islice(cycle(passages), step.count))
        passages_by_kind[kind] = passages
    if not any(passages_by_kind.values()):
        requirements = dict.fromkeys(generator.requirement for generator in generators.values())
        problem = (
            f"These rows need {' or '.join(requirements)} in {language.name}, and the corpus has "
            "none."
        )
        if any(generator.is_optional for generator in generators.values()):
            return write_no_rows(job, problem)
        raise EmptyResultError(f"{problem} Check --language, or give more text.")

    def make_items(teacher: Teacher, _: OverlapFilter) -> Iterator[WorkItem]:
        context = GenerationContext(teacher, texts)
        for kind, passages in passages_by_kind.items():
            generator = generators[kind]
            for number, passage in enumerate(passages, 1):
                metadata = {"id": f"{kind}:{number}", "kind": kind, "document": passage.document}
                metadata |= {"source": passage.source, "license": passage.license}
                if passage.teacher:
                    metadata["teacher"] = passage.teacher
                # Each row has its own random generator, so the order of replies changes nothing.
                repetition = number if generator.reuses_passages else ""
                rng = Random(f"{step.seed} {kind} {repetition} {passage.text}")
                skill = Skill.NONE if passage.other else generator.skill
                yield WorkItem(metadata, partial(generator.generate, context, passage, rng), skill)

    count = sum(map(len, passages_by_kind.values()))
    is_optional = all(generator.is_optional for generator in generators.values())
    skills = {generator.skill for generator in generators.values()}
    if skills != {Skill.ASKS}:  # The other kinds have instructions, which a teacher may translate.
        skills.add(Skill.WRITES)
    # A local teacher is often small, so it is always measured, if only by a round trip.
    round_trip = [
        sentence
        for kind, passages in passages_by_kind.items()
        if step.teacher and generators[kind].skill is not Skill.NONE
        for passage in passages
        for sentence in islice(single_sentences(passage.text), 1)
    ]
    result = run_teacher_step(
        step,
        job,
        language,
        make_items,
        count,
        may_be_empty=is_optional,
        round_trip=list(dict.fromkeys(round_trip)),
        skills=skills,
    )
    result.warnings += unread_warnings([corpus])
    result.warnings += [
        f"The kind {kind} needs {generators[kind].requirement}, and the corpus has enough for only "
        f"{len(passages):,} rows."
        for kind, passages in passages_by_kind.items()
        if len(passages) < (1 if generators[kind].is_optional else step.count)
    ]
    return result
