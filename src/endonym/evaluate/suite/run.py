"""`suite`: tasks for a language that has none, as ordinary task files."""

import random
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import pyarrow as pa

from endonym.data.benchmark_items import read_lines_of
from endonym.data.corpus import open_corpus
from endonym.data.jsonl_io import write_lines
from endonym.data.sampling import sample, sampled_texts
from endonym.evaluate.steps import Suite
from endonym.evaluate.suite.skill_items import drills
from endonym.evaluate.task.templates import Lang, sides
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.text.char_folding import is_unspaced, split_words
from endonym.text.cloze import Puzzles, Row
from endonym.text.sentences import is_prose, sentences

FEWEST = 20
_SOURCE_BYTES = 4_000_000  # of text to draw sentences from
_LONGEST = 300  # characters


def build_suite(step: Suite, job: Job) -> Outcome:
    corpus = open_corpus(job, job.sources["corpus"], whole=True)
    lang, chance = Lang.of(step.language), random.Random(step.seed)
    lang = lang._replace(name=step.language_name or lang.name)
    texts = sampled_texts(corpus, _SOURCE_BYTES)
    found = _sentences(texts, lang)
    if len(found) < FEWEST:
        raise UserError(
            f"The text has {len(found)} whole sentences in {lang.name}, and {FEWEST} are the "
            "fewest that a score could rest on. Hold out more."
        )
    puzzles = Puzzles(found, chance)

    def made(make: Callable[[str], Row | None], count: int) -> list[Row]:
        return list(islice(filter(None, map(make, chance.sample(found, len(found)))), count))

    panel = pa.concat_tables(sample(corpus, step.max_bytes)).select(["id", "text"])
    tasks = {
        "text": panel.to_pylist(),
        "cloze": made(puzzles.cloze, step.items),
        "corrupted": made(puzzles.corrupted, step.items),
        "reply-language": made(lambda sentence: {"text": sentence}, step.replies),
    }
    warnings = []
    if job.sources["parallel"]:
        pairs, problems = _pairs(job, lang, chance)
        tasks["translation"] = pairs[: step.replies]
        if problems:
            warnings.append(
                f"Bad rows of the parallel text were skipped, {len(problems):,} in all. "
                f"The first is {problems[0]}"
            )
    if step.skills:
        makers = drills(found, lang.name, puzzles, chance)
        if is_unspaced("".join(found)):
            del makers["length"]
        tasks |= {name: made(make, step.replies) for name, make in makers.items()}
    tasks = {name: rows for name, rows in tasks.items() if rows}
    for name, rows in tasks.items():
        _write(job.out, name, lang.code, rows)

    few = [
        name for name, rows in tasks.items() if len(rows) < 100 and name in ("cloze", "corrupted")
    ]
    sizes = Table(
        title="Tasks", columns=["task", "items"], rows=[[n, len(r)] for n, r in tasks.items()]
    )
    return Outcome(
        summary=f"{len(tasks)} tasks in {lang.name}, from {len(found):,} sentences",
        warnings=warnings
        + [f"{name} has few items, so its interval will be wide." for name in few],
        tables=[sizes],
        licenses=corpus.licenses,
    )


def _sentences(texts: list[str], lang: Lang) -> list[str]:
    """Prose in the language, once each: no headings, links, menus or quoted English."""
    from endonym.checks.reply_language import ReplyLanguage

    whole = [s for s in dict.fromkeys(s for text in texts for s in sentences(text)) if is_prose(s)]
    check = ReplyLanguage(lang.code, whole[:: 1 + len(whole) // 2000])
    return [sentence for sentence in whole if check.in_language(sentence)]


def _pairs(job: Job, lang: Lang, chance: random.Random) -> tuple[list[Row], list[str]]:
    """The usable pairs, shuffled, and the problem with each bad row."""
    pairs, problems = {}, []
    for row in (row for source in job.sources["parallel"] for row in read_lines_of(source)):
        try:
            english, translation = sides(row.fields, lang)
        except ValueError as error:
            problems.append(f"{row.place}: {row.problem or error}.")
            continue
        if english != translation and len(split_words(english)) >= 3 and len(english) <= _LONGEST:
            pairs[english] = {"english": english, "text": translation}
    if len(pairs) < FEWEST:
        raise UserError(
            " ".join(
                [
                    f"The parallel text has {len(pairs)} usable pairs, and {FEWEST} are needed.",
                    *problems[:1],
                ]
            )
        )
    return chance.sample(list(pairs.values()), len(pairs)), problems


def _write(folder: Path, name: str, language: str, rows: Iterable[Row]) -> None:
    write_lines(folder / f"{name}.jsonl", rows)
    keys = {"like": name, "language": language, "data": f"{name}.jsonl"}
    (folder / f"{name}.toml").write_text("".join(f'{k} = "{v}"\n' for k, v in keys.items()))
