"""The `suite` step: builds ordinary task files for a language that has no benchmark."""

import random
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pyarrow as pa

from endonym.data.benchmark_items import read_rows_or_problems
from endonym.data.corpus import open_corpus
from endonym.data.jsonl_io import write_json_lines
from endonym.data.sampling import sample_documents, sampled_texts
from endonym.evaluate.steps import Suite
from endonym.evaluate.suite.skill_items import RowBuilder, skill_row_builders
from endonym.evaluate.task.templates import TaskLanguage, translation_pair
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult, Table
from endonym.text.char_folding import is_unspaced, split_words
from endonym.text.cloze import ClozeGenerator, ItemFields
from endonym.text.sentences import is_prose, split_sentences

MIN_ITEMS = 20
_SENTENCE_POOL_BYTES = 4_000_000  # the amount of text to draw sentences from
_MAX_ENGLISH_CHARS = 300  # in a translation pair


def build_suite(step: Suite, job: Job) -> StepResult:
    """Build tasks from held-out text, and write a TOML file and a JSON Lines file for each."""
    corpus = open_corpus(job, job.sources["corpus"], strict=True)
    lang, rng = TaskLanguage.of(step.language), random.Random(step.seed)
    lang = lang._replace(name=step.language_name or lang.name)
    pool = _usable_sentences(sampled_texts(corpus, _SENTENCE_POOL_BYTES), lang)
    if len(pool) < MIN_ITEMS:
        raise UserError(
            f"The text has {len(pool)} whole sentences in {lang.name}, but a suite needs at least "
            f"{MIN_ITEMS}. Give it more held-out text."
        )
    cloze_builder = ClozeGenerator(pool, rng)

    def build_rows(build: RowBuilder, count: int) -> list[ItemFields]:
        """Try the sentences in random order, until `count` of them have given a row."""
        return list(islice(filter(None, map(build, rng.sample(pool, len(pool)))), count))

    documents = pa.concat_tables(sample_documents(corpus, step.max_bytes)).select(["id", "text"])
    tasks = {
        "text": documents.to_pylist(),
        "cloze": build_rows(cloze_builder.cloze, step.items),
        "corrupted": build_rows(cloze_builder.corrupted, step.items),
        "reply-language": build_rows(lambda sentence: {"text": sentence}, step.replies),
    }
    warnings = []
    if job.sources["parallel"]:
        pairs, errors = _read_translation_pairs(job, lang, rng)
        tasks["translation"] = pairs[: step.replies]
        if errors:
            warnings.append(
                f"Bad rows of the parallel text were skipped, {len(errors):,} in all. "
                f"The first is {errors[0]}"
            )
    if step.skills:
        builders = skill_row_builders(pool, lang.name, cloze_builder, rng)
        if is_unspaced("".join(pool)):
            del builders["length"]  # Words cannot be counted in a script without spaces.
        tasks |= {name: build_rows(build, step.replies) for name, build in builders.items()}
    tasks = {name: rows for name, rows in tasks.items() if rows}
    for name, rows in tasks.items():
        _write_task(job.out, name, lang.code, rows)
        if name in ("cloze", "corrupted") and len(rows) < 100:
            warnings.append(f"{name} has few items, so its confidence interval will be wide.")

    sizes = [[name, len(rows)] for name, rows in tasks.items()]
    return StepResult(
        summary=f"{len(tasks)} tasks in {lang.name}, from {len(pool):,} sentences",
        warnings=warnings,
        tables=[Table(title="Tasks", columns=["task", "items"], rows=sizes)],
        licenses=corpus.licenses,
    )


def _usable_sentences(texts: list[str], lang: TaskLanguage) -> list[str]:
    """Return the distinct prose sentences in the language: no headings, links, menus or English."""
    from endonym.checks.reply_language import ReplyLanguageCheck

    distinct = dict.fromkeys(sentence for text in texts for sentence in split_sentences(text))
    prose = [sentence for sentence in distinct if is_prose(sentence)]
    check = ReplyLanguageCheck(lang.code, prose[:: 1 + len(prose) // 2000])
    return [sentence for sentence in prose if check.in_language(sentence)]


def _read_translation_pairs(
    job: Job, lang: TaskLanguage, rng: random.Random
) -> tuple[list[ItemFields], list[str]]:
    """Return the usable translation pairs, shuffled, and an error message for each bad row."""
    pairs, errors = {}, []
    for row in (row for source in job.sources["parallel"] for row in read_rows_or_problems(source)):
        try:
            english, translation = translation_pair(row.fields, lang)
        except ValueError as error:
            errors.append(f"{row.location}: {row.problem or error}.")
            continue
        has_usable_length = len(split_words(english)) >= 3 and len(english) <= _MAX_ENGLISH_CHARS
        if english != translation and has_usable_length:
            pairs[english] = {"english": english, "text": translation}
    if len(pairs) < MIN_ITEMS:
        message = f"The parallel text has {len(pairs)} usable pairs, and {MIN_ITEMS} are needed."
        raise UserError(" ".join([message, *errors[:1]]))
    return rng.sample(list(pairs.values()), len(pairs)), errors


def _write_task(folder: Path, name: str, language: str, rows: Iterable[ItemFields]) -> None:
    """Write a task's rows, and a task file that inherits from the shipped task of the same name."""
    write_json_lines(folder / f"{name}.jsonl", rows)
    keys = {"like": name, "language": language, "data": f"{name}.jsonl"}
    (folder / f"{name}.toml").write_text("".join(f'{k} = "{v}"\n' for k, v in keys.items()))
