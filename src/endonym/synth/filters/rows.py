"""Filters for whole rows, however they were made: contamination, duplicates, language and loops."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from endonym.checks.benchmarks import BenchmarkIndex, find_contaminated
from endonym.data.benchmark_items import nested_strings
from endonym.pipeline.cache import Cache
from endonym.pipeline.digests import bytes_digest
from endonym.pipeline.job import Job
from endonym.synth.filters.language import LanguageFilter
from endonym.synth.filters.repetition import loop_rejection
from endonym.synth.rows import Row, RowRejected
from endonym.synth.steps import FilteredStep
from endonym.synth.translate.placeholders import MaskedText
from endonym.text.characters import to_code_points
from endonym.text.dedup_normalize import hash_words

FILTER_BATCH_SIZE = 64

# Deduplication ignores punctuation, but must keep 2+2 apart from 2-2.
_OPERATORS = frozenset("+-*/<>=^%!|()[]{}_")
_METADATA_FIELDS = {
    "id",
    "document",
    "kind",
    "source",
    "license",
    "language",
    "teacher",
    "original",
    "tools",
    "role",
}


class OverlapFilter:
    """Rejects rows that overlap a benchmark (decontamination) or an earlier row (deduplication).

    It works on batches, since searching the benchmarks costs as much for one row as for many.
    """

    def __init__(self, step: FilteredStep, job: Job) -> None:
        self._ngram, self._index_dir = step.ngram, None
        if benchmarks := job.sources["against"]:
            self._index_dir = job.scratch_dir("benchmarks")
            BenchmarkIndex(benchmarks, step.ngram, (), self._index_dir)  # This writes the index.
        seen_dir = job.scratch_dir("seen")
        for stale_file in seen_dir.iterdir():  # A resumed run goes through all rows again.
            stale_file.unlink()
        self._seen = Cache(seen_dir / "seen.sqlite")

    def close(self) -> None:
        """Close the database of rows seen so far."""
        self._seen.close()

    def check_batch(self, rows: Sequence[Row], is_source: bool = False) -> list[RowRejected | None]:
        """Return a rejection or None for each row. Of rows with the same request, the first stays.

        With `is_source`, the rows are English that is yet to be translated. Those are deduplicated
        separately from finished rows.
        """
        rejections: list[RowRejected | None] = [None] * len(rows)
        if self._index_dir and rows:
            full_texts = ["\n".join(content_texts([row, row.get("original")])) for row in rows]
            column = pa.chunked_array([full_texts], pa.large_string())
            reason = "benchmark_in_english" if is_source else "benchmark"
            for index, _, evidence in find_contaminated(column, self._index_dir, self._ngram)[0]:
                rejections[index] = RowRejected(reason, "It overlaps a benchmark.", **evidence)
        requests = [_request_text(row) or "\n".join(content_texts(row)) for row in rows]
        normalized = hash_words(to_code_points(requests))
        for index, row in enumerate(rows):
            if rejections[index]:
                continue
            operators = "".join(char for char in requests[index] if char in _OPERATORS)
            words_digest = bytes_digest(normalized.row(index))
            key = f"{is_source} {words_digest} {bytes_digest(operators.encode())}"
            if (first_id := self._seen.get(key)) is not None:
                problem = "An earlier row asks the same."
                rejections[index] = RowRejected("duplicate", problem, of=first_id)
            else:
                self._seen.put(key, row["id"])
        return rejections


def check_replies(row: Row, language: LanguageFilter) -> None:
    """Reject a row if the text that a model would learn from is in another language, or loops."""
    if turns := row.get("messages"):
        replies = [turn.get("content") for turn in turns if turn["role"] == "assistant"]
    else:
        replies = [row.get("question"), row.get("solution")]
    texts = [reply for reply in replies if isinstance(reply, str)]
    for prose in MaskedText.mask(texts).prose():
        language.check_prose(prose, row["language"])
        if rejection := loop_rejection(prose):
            raise rejection


def content_texts(value: Any) -> list[str]:
    """Return all strings in a row, at any depth, except those in metadata fields."""
    return [text for path, text in nested_strings(value) if _METADATA_FIELDS.isdisjoint(path)]


def _request_text(row: Row) -> str:
    """Return the text by which a row is deduplicated, or "" if that is all of its text.

    It includes the tools' names: the same request with other tools is a different example.
    """
    if "messages" not in row:
        return row["question"] if row.get("kind") == "problem" else ""
    prompts = [turn["content"] for turn in row["messages"] if turn["role"] in ("system", "user")]
    return " ".join([*prompts, *sorted(tool["function"]["name"] for tool in row.get("tools", ()))])
