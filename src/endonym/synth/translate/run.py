"""`translate`: read English items, translate each, and report how many passed each check."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import orjson
import pyarrow as pa

from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import is_chat, to_openai_chat
from endonym.data.documents import DOCUMENT_SCHEMA
from endonym.data.pairs import ENGLISH
from endonym.data.shards import SHARD_BYTES, store
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import StepResult, Table
from endonym.pipeline.sources import distinct_names
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.filters.rows import FILTER_BATCH_SIZE, OverlapFilter
from endonym.synth.rows import Row, RowRejected, WorkItem, row_metadata
from endonym.synth.runner import run_teacher_step
from endonym.synth.steps import Translate
from endonym.synth.teacher import Teacher
from endonym.synth.translate.math import Problem, translate_problem
from endonym.synth.translate.structured import (
    detect_text_fields,
    translate_benchmark_item,
    translate_conversation,
    untranslated_text_fields,
)
from endonym.text.batching import batch_by_size

# The checks in the order of the summary's table, each with the rejection reasons that it covers.
_FUNNEL = {
    "English overlaps no benchmark": ["benchmark_in_english"],
    "not a duplicate": ["duplicate"],
    "reply is complete": ["weak_teacher", "refused_by_server", "cut_off", "empty"],
    "placeholders and layout": ["placeholders", "layout"],
    "language": ["language", "loop"],
    "solved again": ["solving", "unsolved"],
    "same meaning": ["meaning", "unjudged"],
    "translation overlaps no benchmark": ["benchmark"],
}
_SOURCE_METADATA = "language", "dialect", "license", "source"  # These describe the English row.
_ROWS_TO_INSPECT = 200

_Translator = Callable[[Teacher], Awaitable[Row]]


class _SourceItem(NamedTuple):
    """An input row, ready to be translated."""

    metadata: Row
    english: Row
    translate: _Translator


def translate_items(step: Translate, job: Job) -> StepResult:
    """Run `translate`. Training data is also written as two corpora, one for each language."""
    reader = _ItemReader(step, job)
    count = sum(1 for _ in reader.items())  # This finds an invalid row before any is paid for.
    counts: Counter[str] = Counter()

    def make_items(teacher: Teacher, overlap_filter: OverlapFilter) -> Iterator[WorkItem]:
        for batch in batch_by_size(reader.items(), lambda _: 1, FILTER_BATCH_SIZE):
            english_rows = [item.metadata | item.english for item in batch]
            rejections = overlap_filter.check_batch(english_rows, is_source=True)
            for item, rejection in zip(batch, rejections, strict=True):
                if rejection:
                    yield WorkItem(item.metadata, partial(_reject, rejection))
                else:
                    yield WorkItem(item.metadata, partial(item.translate, teacher))

    def count_rows(rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            counts["repaired"] += int(row["attempts"] > 1)
            counts["solver_limited"] += int(row.get("solver_limited", False))
            yield row

    def write_corpora(rows: Iterable[Row]) -> None:
        shards = batch_by_size(count_rows(rows), lambda row: len(str(row)), SHARD_BYTES // 8)
        for number, shard_rows in enumerate(shards):
            if step.parts():
                _write_parallel_shards(shard_rows, job.out, number)

    language = LanguageFilter(step.language, job, name=step.language_name)
    result = run_teacher_step(step, job, language, make_items, count, write_corpora)
    if not result.documents:  # a dry run
        return result
    result.tables = [_funnel_table(result.documents.read, result.documents.dropped, counts)]
    result.results |= {**counts, "fields": reader.fields}
    if reader.fields:
        result.summary += f"; translated the fields {', '.join(reader.fields)}"
    if 3 * counts["solver_limited"] > result.documents.kept:
        result.warnings.append(
            f"The solver also fails {counts['solver_limited']:,} of the problems in English, so it "
            "could not verify their translations. Use a stronger --solver."
        )
    if reader.untranslated_fields:
        result.warnings.append(
            "These fields contain words, but were not translated: "
            f"{', '.join(reader.untranslated_fields)}. If a score depends on one of them, name it "
            "in --fields or change the task."
        )
    return result


async def _reject(rejection: RowRejected) -> Row:
    raise rejection


class _ItemReader:
    """Reads the input as problems, conversations or benchmark items. The first row decides."""

    def __init__(self, step: Translate, job: Job) -> None:
        self._step, self._sources = step, job.sources["items"]
        first_rows = [row.fields for row in islice(read_rows(self._sources[0]), _ROWS_TO_INSPECT)]
        if not first_rows:
            raise UserError(f"{self._sources[0].name} contains no items to translate.")
        self._kind = "conversation" if is_chat(first_rows[0]) else "problem"
        self.fields: list[str] = []
        """The fields to translate, if the input is a benchmark."""
        self.untranslated_fields: list[str] = []
        if step.benchmark:
            self._kind = "benchmark"
            self.fields = list(step.fields) or detect_text_fields(first_rows)
            self.untranslated_fields = untranslated_text_fields(first_rows, self.fields)
            available = sorted({name for row in first_rows for name in row})
            for name in set(self.fields or [""]) - set(available):
                raise UserError(
                    f"Name the benchmark's text fields with --fields. {suggest(name, available)}"
                )

    def items(self) -> Iterator[_SourceItem]:
        """Yield the items of all inputs, up to `--limit`. Raise `UserError` at an invalid row."""
        rows = (
            (name, number, row)
            for name, source in zip(distinct_names(self._sources), self._sources, strict=True)
            for number, row in enumerate(read_rows(source), 1)
        )
        for name, number, (location, fields) in islice(rows, self._step.limit):
            try:
                english, translate = self._parse(fields)
            except ValueError as error:
                message = f"{location}: {error}."
                if self._kind == "problem":
                    message += " To translate a test set in its own layout, pass --benchmark."
                raise UserError(message) from None
            metadata = row_metadata(fields, name, number, self._step.license) | {"kind": self._kind}
            yield _SourceItem(metadata, english, translate)

    def _parse(self, row: Row) -> tuple[Row, _Translator]:
        """Return the row's English text fields, and the procedure that translates it."""
        if self._kind == "benchmark":
            item = {name: value for name, value in row.items() if name not in _SOURCE_METADATA}
            english = {name: row[name] for name in self.fields if name in row}
            return english, partial(translate_benchmark_item, row=item, fields=self.fields)
        if self._kind == "conversation":
            chat = to_openai_chat(row)
            return chat, partial(translate_conversation, chat=chat)
        problem = Problem.from_row(row)
        return problem.to_row(), partial(translate_problem, problem=problem, step=self._step)


def _write_parallel_shards(rows: list[Row], out: Path, number: int) -> None:
    """Write one shard of the `translated` corpus and one of `english`, for a training mix."""
    for part, is_english in (("translated", False), ("english", True)):
        documents = [
            {name: str(row[name]) for name in ("id", "source", "license")}
            | {"text": _as_document(row["original"] if is_english else row)}
            | {"language": ENGLISH if is_english else row["language"]}
            | {"metadata": None if is_english else _machine_label(row)}
            for row in rows
        ]
        store(
            pa.Table.from_pylist(documents, DOCUMENT_SCHEMA),
            out / part / f"data/{number:05}.parquet",
        )


def _machine_label(row: Row) -> str:
    """Return the metadata by which model cards and later steps know a text as machine-made."""
    return orjson.dumps({"kind": row["kind"], "teacher": row["teacher"]}).decode()


def _as_document(row: Row) -> str:
    """Return a problem or a conversation as plain text, without any tool results."""
    if "messages" not in row:
        return f"{row['question']}\n\n{row['solution']}"
    turns = (turn for turn in row["messages"] if turn["content"] and turn["role"] != "tool")
    return "\n\n".join(turn["content"] for turn in turns)


def _funnel_table(read: int, dropped: dict[str, int], counts: Counter[str]) -> Table:
    """Tabulate the items left after each check. An item counts where its last attempt failed."""
    rows: list[list[str | int | float | None]] = [["read", None, read]]
    remaining = read
    for check, reasons in _FUNNEL.items():
        failed = sum(dropped.get(reason, 0) for reason in reasons)
        remaining -= failed
        rows.append([check, failed, remaining])
    rows += [[f"of those, {name.replace('_', '-')}", None, count] for name, count in counts.items()]
    return Table(title="Funnel", columns=["check", "failed", "remaining"], rows=rows)
