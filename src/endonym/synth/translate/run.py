"""`translate`: reads the items, has each translated, and reports the funnel."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow as pa

from endonym.client.scheduler import Errand
from endonym.data.benchmark_items import read_rows
from endonym.data.chat_formats import chat_of, is_chat
from endonym.data.documents import SCHEMA
from endonym.data.shards import SHARD_BYTES, store
from endonym.pipeline.errors import UserError, suggest
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import distinct_names
from endonym.synth.filters.language import ENGLISH, Tongue
from endonym.synth.filters.rows import Gates
from endonym.synth.output import BATCH
from endonym.synth.rows import Fields, Item, about, at_hand
from endonym.synth.runner import teach
from endonym.synth.steps import Translate
from endonym.synth.teacher import Teacher
from endonym.synth.translate.math import Problem, translate_problem
from endonym.synth.translate.structured import (
    prose_fields,
    translate_conversation,
    translate_item,
    wordy_fields,
)
from endonym.text.batching import by_size

_FUNNEL = {
    "English clear of benchmarks": ["benchmark_in_english"],
    "not a duplicate": ["duplicate"],
    "answered in full": ["refused_by_server", "cut_off", "empty"],
    "placeholders and layout": ["placeholders", "layout"],
    "language": ["language", "loop"],
    "solved again": ["solving", "unsolved"],
    "same meaning": ["meaning", "unjudged"],
    "translation clear of benchmarks": ["benchmark"],
}
_OF_THE_ENGLISH = "language", "dialect", "license", "source"

_Work = Callable[[Teacher], Errand[Fields]]


def translate(step: Translate, job: Job) -> Outcome:
    reader = _Reader(step, job)
    count = sum(1 for _ in reader.rows())  # a faulty row shows before any is paid for
    kept: Counter[str] = Counter()

    def items(teacher: Teacher, gates: Gates) -> Iterator[Item]:
        for batch in by_size(reader.rows(), lambda _: 1, BATCH):
            faults = gates.verdicts([facts | english for facts, english, _ in batch], True)
            for (facts, _, work), fault in zip(batch, faults, strict=True):
                yield Item(facts, at_hand(fault) if fault else work(teacher))

    def counted(rows: Iterable[Fields]) -> Iterator[Fields]:
        for row in rows:
            kept["repaired"] += row["attempts"] > 1
            kept["solver_limited"] += row.get("solver_limited", False)
            yield row

    def finish(rows: Iterable[Fields]) -> None:
        for number, some in enumerate(by_size(counted(rows), _size, SHARD_BYTES // 8)):
            if step.parts():
                _store_sides(some, job.out, number)

    tongue = Tongue(step.language, job, name=step.language_name)
    outcome = teach(step, job, tongue, items, count, finish)
    if outcome.documents:
        outcome.tables = [_funnel(outcome.documents.read, outcome.documents.dropped, kept)]
        outcome.results |= {**kept, "fields": reader.fields}
        outcome.summary += f"; the fields were {', '.join(reader.fields)}" if reader.fields else ""
        if 3 * kept["solver_limited"] > outcome.documents.kept:
            outcome.warnings.append(
                f"The solver fails {kept['solver_limited']:,} of the rows in English too, so it "
                "says nothing of them. Use a stronger --solver."
            )
        if reader.left:
            outcome.warnings.append(
                f"These hold words, and were left as they are: {', '.join(reader.left)}. If a "
                "score depends on one, name it in --fields or mend the task."
            )
    return outcome


class _Reader:
    """All rows are of the kind that the first is."""

    def __init__(self, step: Translate, job: Job) -> None:
        self._step, self._sources = step, job.sources["items"]
        first = [row.fields for row in islice(read_rows(self._sources[0]), 200)]
        if not first:
            raise UserError(f"{self._sources[0].name} holds no items.")
        self.kind = "conversation" if is_chat(first[0]) else "problem"
        self.fields: list[str] = []
        self.left: list[str] = []
        if step.benchmark:
            self.kind, self.fields = "benchmark", list(step.fields) or prose_fields(first)
            known = sorted({name for row in first for name in row})
            self.left = wordy_fields(first, self.fields)
            for name in set(self.fields or [""]) - set(known):
                raise UserError(f"Name the texts to translate in --fields. {suggest(name, known)}")

    def rows(self) -> Iterator[tuple[Fields, Fields, _Work]]:
        """For each, what is known about it, its English, and what translates it."""
        named = zip(distinct_names(self._sources), self._sources, strict=True)
        rows = ((name, *pair) for name, source in named for pair in enumerate(read_rows(source), 1))
        for name, number, (place, fields) in islice(rows, self._step.limit):
            try:
                english, work = self._parsed(fields)
            except ValueError as error:
                hint = " To keep a test set's layout, pass --benchmark." * (self.kind == "problem")
                raise UserError(f"{place}: {error}.{hint}") from None
            facts = about(fields, name, number, self._step.license) | {"kind": self.kind}
            yield facts, english, work

    def _parsed(self, row: Fields) -> tuple[Fields, _Work]:
        if self.kind == "benchmark":
            own = {name: value for name, value in row.items() if name not in _OF_THE_ENGLISH}
            english = {name: row[name] for name in self.fields if name in row}
            return english, partial(translate_item, row=own, fields=self.fields)
        if self.kind == "conversation":
            chat = chat_of(row)
            return chat, partial(translate_conversation, chat=chat)
        problem = Problem.of(row)
        return problem.fields(), partial(translate_problem, problem=problem, step=self._step)


def _text(row: Fields) -> str:
    if "messages" in row:
        return "\n\n".join(
            t["content"] for t in row["messages"] if t["content"] and t["role"] != "tool"
        )
    return f"{row['question']}\n\n{row['solution']}"


def _size(row: Fields) -> int:
    return len(str(row))


def _store_sides(rows: list[Fields], out: Path, number: int) -> None:
    """Each side as a corpus, for a training mix."""
    for part, is_english in (("translated", False), ("english", True)):
        documents = [
            {name: str(row[name]) for name in ("id", "source", "license")}
            | {"text": _text(row["original"] if is_english else row)}
            | {"language": ENGLISH if is_english else row["language"]}
            for row in rows
        ]
        store(pa.Table.from_pylist(documents, SCHEMA), out / part / f"data/{number:05}.parquet")


def _funnel(left: int, dropped: dict[str, int], kept: Counter[str]) -> Table:
    """An item counts where its last attempt failed."""
    rows: list[list[str | int | float | None]] = [["read", None, left]]
    for check, reasons in _FUNNEL.items():
        lost = sum(dropped.get(reason, 0) for reason in reasons)
        rows.append([check, lost, left := left - lost])
    rows += [[f"of those, {name.replace('_', '-')}", None, count] for name, count in kept.items()]
    return Table(title="Funnel", columns=["check", "failed", "left"], rows=rows)
