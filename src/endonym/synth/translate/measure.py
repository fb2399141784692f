"""Measure how well a teacher translates, in chrF, before any of its text is used."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from endonym.checks.mt_metrics import corpus_score, failed_segment_statistics, segment_statistics
from endonym.client.batching import GenerateFn
from endonym.data.corpus import open_corpus
from endonym.data.pairs import other_sides
from endonym.pipeline.errors import EmptyResultError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.progress import progress
from endonym.synth.rows import RowRejected
from endonym.synth.steps import MIN_CHRF_FOR_REQUESTS, MeasuredTeacherStep
from endonym.synth.translate.sentences import SentenceTranslator
from endonym.text.languages import language_name

_MAX_PAIR_CHARS = 600
_MAX_FAILED_FRACTION = 0.2  # With more failures, a system prompt is tried too.
_FIRST_SAMPLE_SIZE = 20
_FIRST_SAMPLE_MARGIN = 10  # in chrF, well above the sampling error on so few sentences


class Measurement(NamedTuple):
    """A teacher's chrF in each direction, and the way of asking that gave it."""

    translator: SentenceTranslator
    other_language: str
    into_language: float
    into_other: float
    count: int  # type: ignore[assignment]
    is_round_trip: bool
    """Whether there were no pairs, so that both scores are that of translating there and back."""
    failed_fraction: float

    def describe(self) -> str:
        """Give the scores and their evidence in one phrase."""
        language, other = self.translator.language.name, language_name(self.other_language)
        if self.is_round_trip:
            return (
                f"the teacher's chrF is {self.into_other:.0f} on {self.count:,} sentences "
                f"translated into {other} and back"
            )
        return (
            f"the teacher's chrF on {self.count:,} held-out pairs is {self.into_language:.0f} "
            f"into {language} and {self.into_other:.0f} into {other}"
        )

    def shortfall(self, into_language: float, into_other: float) -> str:
        """Say in a sentence which of these minimum scores the teacher misses, or return ""."""
        for score, minimum, name in (
            (self.into_other, into_other, language_name(self.other_language)),
            (self.into_language, into_language, self.translator.language.name),
        ):
            if score < minimum:
                direction = "on a round trip" if self.is_round_trip else f"into {name}"
                return f"Its chrF {direction} is {score:.1f}, and this needs {minimum:g}."
        return ""

    def add_to(self, result: StepResult) -> None:
        """Show the scores in a step's summary and results, with a warning if they may mislead."""
        result.summary += f"; {self.describe()}"
        scores: dict[str, Any] = self._asdict()
        del scores["translator"]
        result.results["teacher_chrf"] = scores
        if self.is_round_trip:
            result.warnings.append(
                "The teacher was measured only by a round trip, which can hide a wrong "
                "translation. Give human translations that it was not trained on as --pairs."
            )


def held_out_pairs(job: Job, other_language: str) -> dict[str, str]:
    """Return the other side of each human pair in `--pairs`, by its text, without word lists."""
    if not job.sources["pairs"]:
        return {}
    pairs = {}
    for shard in open_corpus(job, job.sources["pairs"], strict=True).shards:
        table = shard.read(["text", "metadata"])
        for text, other in zip(table["text"].to_pylist(), other_sides(table), strict=True):
            is_human_prose = other and not other.machine_translated and other.unit != "word"
            if other and is_human_prose and other.language == other_language and other.text.strip():
                pairs[text.strip()] = other.text.strip()
    if not pairs:
        raise EmptyResultError(
            f"--pairs has no sentences that people translated to or from "
            f"{language_name(other_language)}. Give pairs from `ingest` or `align`."
        )
    return pairs


def measure_teacher(
    step: MeasuredTeacherStep,
    generate: GenerateFn,
    translator: SentenceTranslator,
    other_language: str,
    pairs: dict[str, str],
    sentences: Sequence[str],
) -> Measurement:
    """Measure on `step.test_size` of `pairs`, or by a round trip of `sentences` if there are none.

    A small first sample decides whether the translator's system prompt is used. If the teacher is
    far below every limit on that sample, the test ends there, since its replies are often long.
    """
    texts = sorted(
        pairs or sentences,
        key=lambda text: (len(text) > _MAX_PAIR_CHARS, xxh3_64_intdigest(text.encode())),
    )[: step.test_size]
    sample = texts[:_FIRST_SAMPLE_SIZE]
    best = _measure(generate, translator._replace(system_prompt=""), other_language, sample, pairs)
    if best.failed_fraction > _MAX_FAILED_FRACTION and translator.system_prompt:
        instructed = _measure(generate, translator, other_language, sample, pairs)
        best = max(best, instructed, key=lambda scores: scores.into_language + scores.into_other)
    lowest_limit = MIN_CHRF_FOR_REQUESTS if step.min_chrf is None else step.min_chrf
    is_far_below = max(best.into_language, best.into_other) < lowest_limit - _FIRST_SAMPLE_MARGIN
    if is_far_below or sample == texts:
        return best
    # The sample's replies come from the cache.
    return _measure(generate, best.translator, other_language, texts, pairs)


def _measure(
    generate: GenerateFn,
    translator: SentenceTranslator,
    other_language: str,
    texts: list[str],
    pairs: dict[str, str],
) -> Measurement:
    def translate(sources: list[str], code: str) -> list[str]:
        """Return the translations, with "" for each that fails a check or has no source."""
        wanted = list(filter(None, sources))
        with progress(f"Testing translation into {language_name(code)}", len(wanted)) as advance:
            replies = generate([translator.prompt(text, code) for text in wanted], advance)
        translations = {}
        for text, reply in zip(wanted, replies, strict=True):
            try:
                translations[text] = translator.checked(text, reply, code)
            except RowRejected:
                continue
        return [translations.get(text, "") for text in sources]

    there = translate(texts, other_language)
    references = [pairs[text] for text in texts] if pairs else there
    back = translate(references, translator.language.code)
    into_language = chrf(back, texts)
    into_other = chrf(there, references) if pairs else into_language
    failed = max(there.count(""), back.count("")) / len(texts)
    return Measurement(
        translator, other_language, into_language, into_other, len(texts), not pairs, failed
    )


def chrf(translations: Sequence[str], references: Sequence[str]) -> float:
    """Return the corpus-level chrF. An empty translation counts as one that matches nothing."""
    statistics = [
        segment_statistics("chrf", translation, [reference], "none")
        if translation
        else failed_segment_statistics("chrf", [reference], "none")
        for translation, reference in zip(translations, references, strict=True)
    ]
    return corpus_score("chrf", np.sum(statistics, axis=0).tolist())
