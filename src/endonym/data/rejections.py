"""Writes down what a step drops, and counts it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from endonym.data.records import Rejection
from endonym.pipeline.folder import written_whole
from endonym.pipeline.manifest import Example, Tally, pick_examples
from endonym.pipeline.privacy import mask_private

REJECTED = pa.schema([(name, pa.string()) for name in ("id", "reason", "evidence")])
_BATCH = 2**15


class RejectionLog:
    """One file of `rejected/`, made when the first rejection comes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tally = Tally()
        self._waiting: list[Rejection] = []
        self._writer: pq.ParquetWriter | None = None
        self._open = ExitStack()

    def __enter__(self) -> "RejectionLog":
        return self

    def add(self, rejection: Rejection) -> None:
        """Record one dropped document."""
        self._waiting.append(rejection)
        if len(self._waiting) == _BATCH:
            self._flush()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._open:
            if self._waiting and not error:
                self._flush()

    def files(self) -> list[Path]:
        """The file, if there was anything to write."""
        return [self.path] if self._writer else []

    def _flush(self) -> None:
        if not self._writer:
            file = self._open.enter_context(written_whole(self.path))
            self._writer = self._open.enter_context(
                pq.ParquetWriter(file, REJECTED, compression="zstd")
            )
        ids, _, reasons, evidence = zip(*self._waiting, strict=True)
        self._writer.write_table(
            pa.table([ids, reasons, [orjson.dumps(facts) for facts in evidence]], schema=REJECTED)
        )
        self.tally = Tally.sum([self.tally, tally_of(self._waiting)])
        self._waiting = []


def tally_of(rejections: Sequence[Rejection]) -> Tally:
    sources: dict[str, Counter[str]] = defaultdict(Counter)
    by_reason = defaultdict(list)
    for rejection in rejections:
        sources[rejection.source][rejection.reason] += 1
        by_reason[rejection.reason].append(rejection)
    examples = {
        reason: [
            Example(id=group[at].id, evidence=group[at].evidence).masked(reason)
            for at in pick_examples([rejection.id for rejection in group])
        ]
        for reason, group in by_reason.items()
    }
    return Tally(sources={name: dict(fates) for name, fates in sources.items()}, examples=examples)


def describe(reason: str, example: Example) -> str:
    """One rejection in a line, with its place and remedy if it came from reading a file."""
    evidence = example.evidence
    if "problem" not in evidence:
        facts = ", ".join(f"{k}: {v}" for k, v in evidence.items() if k not in ("text", "shared"))
        told = example.id + (f" ({facts})" if facts else "")
    else:
        line = f", line {evidence['line']}" if "line" in evidence else ""
        told = f"{evidence.get('file', example.id)}{line}: {evidence['problem']}"
    return f"{reason}, such as {mask_private(told)}"
