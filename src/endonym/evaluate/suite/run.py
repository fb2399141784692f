"""The `suite` step: builds ordinary task files for a language that has no benchmark."""

import random
from collections.abc import Iterable
from itertools import compress, islice
from pathlib import Path

import pyarrow as pa

from endonym.data.corpus import open_corpus
from endonym.data.jsonl_io import write_json_lines
from endonym.data.sampling import sample_documents, sampled_texts
from endonym.evaluate.steps import Suite
from endonym.evaluate.suite.skill_items import RowBuilder, skill_row_builders
from endonym.evaluate.suite.translation import MIN_ITEMS, read_test_pairs, translation_task
from endonym.evaluate.task.templates import TaskLanguage
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult, Table
from endonym.text.char_folding import is_unspaced
from endonym.text.cloze import ClozeGenerator, ItemFields
from endonym.text.sentences import is_complete_sentence, is_prose, split_sentences

_SENTENCE_POOL_BYTES = 4_000_000  # the amount of text to draw sentences from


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
        """Try the sentences in turn, until `count` of them have given a row."""
        return list(islice(filter(None, map(build, _whole_sentences_first(pool, rng))), count))

    documents = pa.concat_tables(sample_documents(corpus, step.max_bytes)).select(["id", "text"])
    tasks = {
        "text": documents.to_pylist(),
        "cloze": build_rows(cloze_builder.cloze, step.items),
        "corrupted": build_rows(cloze_builder.corrupted, step.items),
        "reply-language": build_rows(lambda sentence: {"text": sentence}, step.replies),
    }
    warnings, definitions, licenses = [], {}, corpus.licenses
    if job.sources["parallel"]:
        pairs = read_test_pairs(step, job, rng)
        tasks["translation"] = pairs.rows
        definitions["translation"] = translation_task(pairs.other_language)
        warnings += pairs.warnings
        licenses = sorted({*licenses, *pairs.licenses})
    if step.skills:
        builders = skill_row_builders(pool, lang.name, cloze_builder, rng)
        if is_unspaced("".join(pool)):
            del builders["length"]  # Words cannot be counted in a script without spaces.
        tasks |= {name: build_rows(build, step.replies) for name, build in builders.items()}
    tasks = {name: rows for name, rows in tasks.items() if rows}
    for name, rows in tasks.items():
        _write_task(job.out, name, lang.code, rows, definitions.get(name, f'like = "{name}"\n'))
        if name in ("cloze", "corrupted") and len(rows) < 100:
            warnings.append(f"{name} has few items, so its confidence interval will be wide.")

    sizes = [[name, len(rows)] for name, rows in tasks.items()]
    return StepResult(
        summary=f"{len(tasks)} tasks in {lang.name}, from {len(pool):,} sentences",
        warnings=warnings,
        tables=[Table(title="Tasks", columns=["task", "items"], rows=sizes)],
        licenses=licenses,
    )


def _usable_sentences(texts: list[str], lang: TaskLanguage) -> list[str]:
    """Return the distinct prose sentences in the language: no headings, links, menus or English.

    Each is long enough for `decontaminate` to find, which matters in a script without spaces.
    """
    from endonym.checks.ngram_index import is_searchable
    from endonym.checks.reply_language import ReplyLanguageCheck

    distinct = dict.fromkeys(sentence for text in texts for sentence in split_sentences(text))
    prose = [sentence for sentence in distinct if is_prose(sentence)]
    prose = list(compress(prose, is_searchable(prose)))
    check = ReplyLanguageCheck(lang.code, prose[:: 1 + len(prose) // 2000])
    return [sentence for sentence in prose if check.in_language(sentence)]


def _whole_sentences_first(pool: list[str], rng: random.Random) -> list[str]:
    """Shuffle the sentences, and put list items, captions and titles last.

    Those are often stock phrases, and nobody sends one to a model.
    """
    return sorted(rng.sample(pool, len(pool)), key=is_complete_sentence, reverse=True)


def _write_task(
    folder: Path, name: str, language: str, rows: Iterable[ItemFields], definition: str
) -> None:
    """Write a task's rows, and its task file. `definition` is the rest of that file, in TOML."""
    write_json_lines(folder / f"{name}.jsonl", rows)
    keys = f'language = "{language}"\ndata = "{name}.jsonl"\n'
    (folder / f"{name}.toml").write_text(keys + definition, "utf-8")
