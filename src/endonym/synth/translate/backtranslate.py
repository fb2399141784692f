"""`backtranslate`: pair real sentences with a teacher's translations of them.

A model that is trained from the translation to the sentence learns to write only real text
(Sennrich et al., 2016, arXiv:1511.06709).
"""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from endonym.checks.benchmarks import BenchmarkIndex, find_contaminated
from endonym.client.base import ExpectedReply
from endonym.client.batching import GenerateFn
from endonym.client.connect import open_teacher
from endonym.client.dry_run import DryRunClient
from endonym.client.scheduler import RequestScheduler
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.corpus_writer import Drop, FilterResult, finish_corpus, write_shard
from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.data.pairs import OtherSide, other_side, other_sides
from endonym.data.sampling import sample_documents
from endonym.data.shards import stage_shards
from endonym.pipeline.cache import Cache
from endonym.pipeline.empty import mark_empty
from endonym.pipeline.errors import EmptyResultError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult
from endonym.pipeline.model_licenses import model_licenses, with_inherited
from endonym.pipeline.progress import progress
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.filters.pairs import check_pair, usual_length_ratio
from endonym.synth.generate.passages import machine_author, starts_mid_sentence
from endonym.synth.output import EMPTY_WARNING
from endonym.synth.rows import UNKNOWN_LICENSE, RowRejected
from endonym.synth.steps import MIN_CHRF_FOR_REQUESTS, Backtranslate
from endonym.synth.templates import PromptLibrary
from endonym.synth.translate.measure import held_out_pairs, measure_teacher
from endonym.synth.translate.sentences import SentenceTranslator
from endonym.synth.translate.teacher_history import without_trained_pairs
from endonym.text.cleaning import clean_text
from endonym.text.sentences import is_complete_sentence, split_sentences

_MIN_SAMPLE_BYTES, _SAMPLE_BYTES_PER_SENTENCE = 8_000_000, 600
_ROWS_PER_TABLE = 1000
_BULLET = re.compile(r"(?m)^[ \t]*[*•+-][ \t]+")

Document = dict[str, Any]


def backtranslate(step: Backtranslate, job: Job) -> StepResult:
    """Measure the teacher, and if it is good enough, write a corpus of pairs."""
    corpus = open_corpus(job, job.sources["corpus"])
    language = LanguageFilter.for_corpus(step.language, job, corpus, step.language_name)
    language.allow(step.other_language)
    pairs = held_out_pairs(job, step.other_language)
    sentences = _choose_sentences(step, corpus, language, pairs)
    translator = SentenceTranslator.for_teacher(job, language, PromptLibrary([], language.name))
    if job.dry_run:
        dry_run = DryRunClient()
        for text in (sentence["text"] for sentence in sentences):
            dry_run.count(translator.prompt(text, step.other_language), ExpectedReply(text))
        return dry_run.result(step, len(sentences))
    if not sentences:
        raise EmptyResultError(
            f"The corpus has no complete sentences in {language.name} that lack a translation. "
            "Check --language, or give more text."
        )

    with open_teacher(step, job) as client, closing(Cache(job.cache)) as cache:
        scheduler = RequestScheduler(step, cache)
        generate = partial(scheduler.replies, client)
        texts = [sentence["text"] for sentence in sentences]
        unseen = without_trained_pairs(job, pairs)
        scores = measure_teacher(step, generate, translator, step.other_language, unseen, texts)
        minimum = MIN_CHRF_FOR_REQUESTS if step.min_chrf is None else step.min_chrf
        if shortfall := scores.shortfall(0, minimum):
            result = _write_nothing(job, f"{client.name} is too weak to translate. {shortfall}")
        else:
            translate = partial(_translate, step, generate, scores.translator, client.name)
            result = _write_pairs(step, job, corpus, sentences, translate)
    scores.add_to(result)
    result.warnings += scheduler.warnings() + language.warnings()
    if step.endpoint:
        result.summary += f"; {scheduler.usage_summary()}"
        result.results["usage"] = scheduler.usage()
    return result


def _choose_sentences(
    step: Backtranslate, corpus: Corpus, language: LanguageFilter, held_out: dict[str, str]
) -> list[Document]:
    """Return up to `step.count` distinct sentences in the language, each as a document.

    Those that people have translated are left out, so no held-out pair becomes training data.
    So are those that a machine wrote, which would pass for real text.
    """
    found: dict[str, tuple[Document, int]] = {}
    max_bytes = max(_MIN_SAMPLE_BYTES, _SAMPLE_BYTES_PER_SENTENCE * step.count)
    for table in sample_documents(corpus, max_bytes):
        for document, other in zip(table.to_pylist(), other_sides(table), strict=True):
            if other or machine_author(document):
                continue
            prose = _BULLET.sub("", clean_text(document.pop("text")))
            for number, text in enumerate(split_sentences(prose), 1):
                if text not in found and is_complete_sentence(text):
                    found[text] = document, number
    for translated in chain(held_out, _texts_of_pairs(corpus)):
        for text in split_sentences(translated):
            found.pop(text, None)
    shuffled = sorted(
        (text for text in found if not starts_mid_sentence(text)),
        key=lambda text: xxh3_64_intdigest(text.encode(), step.seed),
    )
    return [
        found[text][0]
        | {"id": f"{found[text][0]['id']}#{found[text][1]}", "text": text, "metadata": None}
        | {"language": step.language}
        for text in islice(filter(language.accepts, shuffled), step.count)
    ]


def _texts_of_pairs(corpus: Corpus) -> Iterator[str]:
    """Yield the language's side of every pair, including those that a sample would leave out."""
    for shard in corpus.shards:
        table = shard.read(["text", "metadata"])
        if any(others := other_sides(table)):
            yield from compress(table["text"].to_pylist(), others)


def _translate(
    step: Backtranslate,
    generate: GenerateFn,
    translator: SentenceTranslator,
    teacher: str,
    texts: list[str],
) -> list[Document | RowRejected]:
    """Return the metadata of each text's pair, or the reason why it has none."""
    prompts = [translator.prompt(text, step.other_language) for text in texts]
    with progress("Translating", len(prompts)) as advance:
        replies = generate(prompts, advance)
    finished = zip(texts, replies, strict=True)
    ratio = usual_length_ratio((t, r.text) for t, r in finished if r.text and not r.cut_off)
    outcomes: list[Document | RowRejected] = []
    for text, reply in zip(texts, replies, strict=True):
        try:
            translation = translator.checked(text, reply, step.other_language)
            check_pair(text, translation, ratio)
        except RowRejected as rejection:
            outcomes.append(rejection.with_traceback(None))
        else:
            other = OtherSide(translation, step.other_language, machine_translated="other")
            outcomes.append({"kind": "backtranslated", "teacher": teacher} | other.to_metadata())
    return outcomes


def _write_pairs(
    step: Backtranslate,
    job: Job,
    corpus: Corpus,
    sentences: list[Document],
    translate: Callable[[list[str]], list[Document | RowRejected]],
) -> StepResult:
    """Translate the sentences a shard at a time, and write the pairs and the rejections."""
    inherited = [name for source in job.sources["teacher"] for name in model_licenses(source)]
    for sentence in sentences:
        license = with_inherited(sentence["license"] or step.license or UNKNOWN_LICENSE, inherited)
        sentence["license"] = None if license == UNKNOWN_LICENSE else license
    shards = list(stage_shards(_tables(sentences), job.scratch / "sentences"))
    written = []
    index_dir = job.scratch_dir("benchmarks")
    if step.against:  # This writes the index.
        BenchmarkIndex(job.sources["against"], step.ngram, (), index_dir, for_pairs=True)
    for number, shard in enumerate(shards):
        table = shard.read()
        texts = table["text"].to_pylist()
        outcomes = translate(texts)
        if step.against:
            outcomes = _without_overlap(table, outcomes, index_dir, step.ngram)
        written.append(write_shard(table, _as_filter_result(texts, outcomes), job.out, number))
    try:
        result = finish_corpus(job, Corpus(shards, corpus.unread, []), written)
    except EmptyResultError as error:
        return _write_nothing(job, str(error))
    result.summary = result.summary.replace("documents", "sentences as pairs", 1)
    result.licenses = sorted({*result.licenses, *inherited})
    return result


def _without_overlap(
    table: pa.Table, outcomes: list[Document | RowRejected], index_dir: Path, ngram: int
) -> list[Document | RowRejected]:
    """Replace by a rejection each pair that `decontaminate` would drop, for either of its sides."""
    sides = {
        row: side
        for row, outcome in enumerate(outcomes)
        if isinstance(outcome, dict) and (side := other_side(outcome))
    }
    checked = list(outcomes)
    for row, _, evidence in find_contaminated(table["text"], index_dir, ngram, sides)[0]:
        checked[row] = RowRejected("benchmark", "It overlaps a benchmark.", **evidence)
    return checked


def _tables(sentences: list[Document]) -> Iterator[pa.Table]:
    for start in range(0, len(sentences), _ROWS_PER_TABLE):
        yield pa.Table.from_pylist(sentences[start : start + _ROWS_PER_TABLE], DOCUMENT_SCHEMA)


def _as_filter_result(texts: list[str], outcomes: list[Document | RowRejected]) -> FilterResult:
    drops, metadata = [], list[bytes | None]()
    for row, outcome in enumerate(outcomes):
        if isinstance(outcome, RowRejected):
            evidence = outcome.evidence | {"translation": outcome.evidence.get("text", "")}
            drops.append(Drop(row, outcome.reason, evidence | {"text": texts[row]}))
        metadata.append(None if isinstance(outcome, RowRejected) else orjson.dumps(outcome))
    return FilterResult(drops, columns={"metadata": metadata})


def _write_nothing(job: Job, cause: str) -> StepResult:
    mark_empty(job.out)
    return StepResult(summary="wrote no pairs", warnings=[f"{cause} {EMPTY_WARNING}"])
