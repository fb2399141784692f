"""What every row must pass, however it was made: language, loops, duplicates and benchmarks."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import regex

from endonym.checks.benchmarks import Benchmarks, contaminated
from endonym.checks.loops import MOSTLY, SHORTEST_LOOP, find_loop, has_varied_loop
from endonym.data.benchmark_items import strings_in
from endonym.pipeline.cache import Cache
from endonym.pipeline.digests import bytes_digest
from endonym.pipeline.job import Job
from endonym.synth.filters.language import Tongue
from endonym.synth.rows import Fields, Rejected
from endonym.synth.steps import Gated
from endonym.synth.translate.placeholders import Masked
from endonym.text.characters import joined
from endonym.text.dedup_normalize import words

_SIGNS = frozenset("+-*/<>=^%!|()[]{}_")
_NO_LETTERS = regex.compile(rf"\P{{L}}{{{SHORTEST_LOOP},}}")
_LETTER = regex.compile(r"[\p{L}\p{M}]")
_ABOUT = {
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


class Gates:
    """They work on batches, since a search of the benchmarks costs as much for one row."""

    def __init__(self, step: Gated, job: Job) -> None:
        self._ngram, self._index = step.ngram, None
        if against := job.sources["against"]:
            self._index = job.place("benchmarks")
            Benchmarks(against, step.ngram, (), self._index)
        for old in (place := job.place("seen")).iterdir():
            old.unlink()
        self._seen = Cache(place / "seen.sqlite")

    def close(self) -> None:
        self._seen.close()

    def verdicts(self, rows: Sequence[Fields], english: bool = False) -> list[Rejected | None]:
        """Of two rows that ask the same, the first stays. `english` is what is to be translated."""
        found: list[Rejected | None] = [None] * len(rows)
        if self._index and rows:
            both = ["\n".join(texts_in([row, row.get("original")])) for row in rows]
            column = pa.chunked_array([both], pa.large_string())
            for at, _, evidence in contaminated(column, self._index, self._ngram)[0]:
                reason = "benchmark_in_english" if english else "benchmark"
                found[at] = Rejected(reason, "It overlaps a benchmark.", **evidence)
        texts = [_asked(row) or "\n".join(texts_in(row)) for row in rows]
        asked = words(joined(texts))
        for at, row in enumerate(rows):
            if found[at]:
                continue
            signs = "".join(sign for sign in texts[at] if sign in _SIGNS)
            key = f"{english} {bytes_digest(asked.row(at))} {bytes_digest(signs.encode())}"
            if (first := self._seen.get(key)) is not None:
                found[at] = Rejected("duplicate", "An earlier row asks the same.", of=first)
            else:
                self._seen.put(key, row["id"])
        return found


def check_replies(row: Fields, tongue: Tongue) -> None:
    """What a model would learn to say is in the row's language, and does not loop."""
    turns = row.get("messages")
    said = [t.get("content") for t in turns if t["role"] == "assistant"] if turns else []
    said += [] if turns else [row.get("question"), row.get("solution")]
    for prose in Masked.of([text for text in said if isinstance(text, str)]).prose():
        tongue.check_prose(prose, row["language"])
        if loop := loop_in(prose):
            raise loop


def loop_in(prose: str, enough: float = MOSTLY) -> Rejected | None:
    """An exact loop, or a varied one that fills the fraction `enough`. A rule of dashes is none."""
    text = _NO_LETTERS.sub(" ", " ".join(prose.split()))
    if loop := find_loop(text):
        return Rejected("loop", "It repeats itself.", text[loop.start :])
    if len(_LETTER.findall(text)) >= SHORTEST_LOOP and has_varied_loop(text, enough):
        return Rejected("loop", "It repeats itself.", text)
    return None


def texts_in(value: Any) -> list[str]:
    """All of a row's text, without what is only about it."""
    return [text for names, text in strings_in(value) if _ABOUT.isdisjoint(names)]


def _asked(row: Fields) -> str:
    """The same request with other tools at hand is another row."""
    if "messages" not in row:
        return row["question"] if row.get("kind") == "problem" else ""
    asking = [turn["content"] for turn in row["messages"] if turn["role"] in ("system", "user")]
    return " ".join([*asking, *sorted(tool["function"]["name"] for tool in row.get("tools", ()))])
